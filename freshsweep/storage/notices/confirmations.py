"""What `confirm` has found. The study keeps the latest, in an attribute of its own."""

from typing import Literal

import optuna
from pydantic import ConfigDict

from freshsweep.model.record import Frozen
from freshsweep.storage.optuna_compat import storage_of, study_id, system_attrs_of

CONFIRMATION = "freshsweep.confirmation"
"""The study's system attribute. Its value is JSON text."""

Interval = tuple[float, float]
Verdict = Literal["ahead", "unclear", "tied"]


class _Kept(Frozen):
    model_config = ConfigDict(ser_json_inf_nan="constants")  # A trial's value may be infinite.


class Rerun(_Kept):
    """One candidate's run on one seed."""

    number: int
    """As the run saw it. It names the run's folder."""
    outcome: str
    """A trial's outcome, or "infeasible", or "not run"."""
    values: list[float] | None = None
    """Only if they can be compared: the run is complete and feasible, and they are finite."""
    cause: str | None = None


class Candidate(_Kept):
    number: int
    """Of the trial whose parameters were run."""
    before: list[float]
    """Its values in the sweep."""
    runs: list[Rerun]
    """One for each seed."""
    means: list[float] | None = None
    """For each objective, over the runs that have values."""
    intervals: list[Interval] | None = None
    """Of those means. They take two runs."""


class Lead(_Kept):
    """The first two candidates, on one objective."""

    leader: int
    runner_up: int
    by: float
    """The mean of their differences, seed by seed, signed so that it is never negative."""
    interval: Interval | None
    """None after a single seed."""
    verdict: Verdict
    ignores_seed: bool = False
    """Both gave their value from the sweep again, on every seed."""


class Confirmation(_Kept):
    seeds: list[int]
    level: float
    candidates: list[Candidate]
    """The leader on the first objective comes first."""
    compared: list[int]
    """The numbers of the candidates that have enough runs to be ranked."""
    shared_seeds: int
    """How many seeds all of those completed. They are ranked on these."""
    leads: list[Lead]
    """One for each objective; none unless two candidates were compared."""
    trials: int
    """How many the study had."""
    folder: str
    """That of the runs' logs, relative to the sweep's."""


def keep_confirmation(study: optuna.Study, confirmation: Confirmation) -> None:
    stored = confirmation.model_dump_json(exclude_defaults=True)
    storage_of(study).set_study_system_attr(study_id(study), CONFIRMATION, stored)


def kept_confirmation(study: optuna.Study) -> Confirmation | None:
    stored = system_attrs_of(study).get(CONFIRMATION)
    return None if stored is None else Confirmation.model_validate_json(stored)
