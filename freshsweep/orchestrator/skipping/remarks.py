"""What the end of a run says of trials that were skipped, or that could have been."""

from collections.abc import Iterator

from freshsweep.config import Settings
from freshsweep.orchestrator.skipping.gate import Gate

_MANY_OOMS, _LARGE_SHARE = 3, 0.1


def closing_remarks(gate: Gate, settings: Settings) -> Iterator[str]:
    budget = gate.budget
    if settings.skip_oom and (budget.skipped or budget.ooms):
        surprises = budget.ooms - budget.doubtful_ooms
        yield (
            f"skip_oom skipped {budget.skipped:,} trial(s). Of {budget.doubtful:,} doubtful one(s)"
            f" that it tried, {budget.doubtful_ooms:,} ran out of memory, and of the other"
            f" {budget.ran - budget.doubtful:,}, {surprises:,} did."
        )
    elif budget.ran > budget.ooms >= max(_MANY_OOMS, _LARGE_SHARE * budget.ran):
        yield (
            f"{budget.ooms:,} of {budget.ran:,} trials ran out of memory. With skip_oom=true,"
            " those that are predicted not to fit are skipped."
        )
    if gate.repeats and settings.duplicates == "run":
        yield (
            f"{gate.repeats:,} of {gate.ran:,} trials repeated the parameters of an earlier one."
            " With duplicates=skip, they go to new parameter sets."
        )
