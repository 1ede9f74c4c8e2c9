"""How many trials are still to start. Retries come on top of `trials`, and skips do not count."""

from collections.abc import Container, Iterable, Sized
from dataclasses import dataclass

from optuna.trial import FrozenTrial, TrialState

from freshsweep.orchestrator.goal import Goal
from freshsweep.storage.format import KEY, RETRY_OF, skipper_of
from freshsweep.storage.requests import MADE_FOR


@dataclass
class Quota:
    trials: list[FrozenTrial]
    """The study's own list, which grows."""
    goal: Goal
    total: float
    grid: Sized | None = None
    target: float = 0
    """How many trials will have run in the end, with the retries."""

    def recount(self, active: Container[int] = ()) -> None:
        """Bring the goal up to date with the study."""
        counted = list(filter(_counts, self.trials))
        waiting = [t for t in counted if not (t.state.is_finished() or t.number in active)]
        self.goal.requested = {t.number for t in waiting if MADE_FOR in t.system_attrs}
        in_line = len(waiting) - len(self.goal.requested)
        settled = len(counted) - in_line
        left = self.total + retries_in(counted) - settled
        self.goal.trials = left if self.grid is None else min(left, len(self.grid) + in_line)
        self.target = settled + max(self.goal.trials, 0)


def finished_in(trials: Iterable[FrozenTrial]) -> int:
    """The finished trials that count toward `trials`."""
    ended = (trial for trial in trials if trial.state.is_finished() and _counts(trial))
    return sum(RETRY_OF not in trial.system_attrs for trial in ended)


def retries_in(trials: Iterable[FrozenTrial]) -> int:
    return sum(RETRY_OF in trial.system_attrs and _counts(trial) for trial in trials)


def _counts(trial: FrozenTrial) -> bool:
    """Not one that was skipped, or that another program is running."""
    if trial.state == TrialState.RUNNING:
        return KEY in trial.system_attrs
    return skipper_of(trial) is None
