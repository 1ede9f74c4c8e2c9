"""Reading another sweep once, and `warm_start`, which takes its best parameters."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import optuna
from optuna.trial import TrialState

from freshsweep.config import Parameter
from freshsweep.errors import ConfigError, Refused
from freshsweep.model.record import TrialRecord
from freshsweep.model.standings import best_trials, losses
from freshsweep.model.sweep import Direction
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.skipping.points import point_of
from freshsweep.storage import lookup, optuna_compat
from freshsweep.storage.format import WARM_START

MOST_WARM = 5
_TAKEN = "freshsweep.taken."
"""With a key's name: the sweep that the study has finished reading, and need not find again."""


def best_distinct(
    records: Sequence[TrialRecord], directions: Sequence[Direction], top: int
) -> list[TrialRecord]:
    """Each parameter set once. With several objectives, the Pareto front comes before what is
    behind it, and within it the objectives take turns to name their best."""
    loss = {one.number: losses(one, directions) or () for one in records}
    left = [one for one in records if loss[one.number]]
    chosen: list[TrialRecord] = []
    points: dict[int, Hashable] = {one.number: point_of(one.params) for one in left}
    front: list[TrialRecord] = []
    while left and len(chosen) < top:
        front = front or best_trials(left, directions)
        objective = len(chosen) % len(directions)
        chosen.append(best := min(front, key=lambda one: loss[one.number][objective]))
        left = [one for one in left if points[one.number] != points[best.number]]
        front = [one for one in front if points[one.number] != points[best.number]]
    return chosen


def warm_start(run: Run, place: Path, space: Mapping[str, Parameter], room: float) -> None:
    """A value is only offered, so one that this sweep cannot take is sampled instead."""
    if room <= 0 or (other := unless_taken(run, "warm_start", place)) is None:
        return
    if optuna_compat.is_exhaustive(run.study):
        raise ConfigError(
            "warm_start: Optuna's exhaustive samplers keep their own order. Remove it."
        )
    sweep, mirror = other.read(), run.mirror
    chosen = best_distinct(sweep.records, sweep.directions, int(min(MOST_WARM, room)))
    if not chosen:
        raise ConfigError(f"warm_start: {place} has no complete trial to start from.")
    present = [trial.system_attrs.get(WARM_START) for trial in mirror.trials]
    for record in (one for one in chosen if one.params not in present):
        attrs = {WARM_START: record.params}
        waiting = optuna.create_trial(state=TrialState.WAITING, system_attrs=attrs)
        mirror.create_new_trial(mirror.held.study_id, waiting)
    unfit = {
        name
        for record in chosen
        for name, value in record.params.items()
        if name in space and not optuna_compat.holds(space[name].distribution(), value)
    }
    anew = f" Where {', '.join(sorted(unfit))} is out of range, it is sampled anew." * bool(unfit)
    numbers = ", ".join(str(record.number) for record in chosen)
    run.note(f"Starting from the parameters of trial {numbers} of {place}.{anew}")
    mark_taken(run, "warm_start", place)


def unless_taken(run: Run, key: str, place: Path) -> lookup.StoredSweep | None:
    taken = optuna_compat.system_attrs_of(run.study).get(_TAKEN + key)
    if taken == str(place) or (taken and (key == "extends" or not place.exists())):
        return None
    try:
        return lookup.find_sweep(place)
    except Refused as refusal:
        raise ConfigError(f"{key}: {refusal}") from None


def mark_taken(run: Run, key: str, place: Path) -> None:
    run.mirror.set_study_system_attr(run.mirror.held.study_id, _TAKEN + key, str(place))
