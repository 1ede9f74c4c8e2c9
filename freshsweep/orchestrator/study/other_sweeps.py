"""What a study takes from another sweep: its best parameters, or all its results."""

import copy
import itertools
import os
import re
import shlex
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.distributions import check_distribution_compatibility as check_compatible
from optuna.trial import FrozenTrial, TrialState

from freshsweep.config import Config, Parameter
from freshsweep.errors import ConfigError, Refused
from freshsweep.model.record import TrialRecord
from freshsweep.model.standings import best_trials, losses
from freshsweep.model.sweep import Direction
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.skipping.points import point_of
from freshsweep.storage import backends, far_steps, lookup, optuna_compat
from freshsweep.storage.format import COPY_OF, RETRY_OF, WARM_START
from freshsweep.system.trial_files import TrialFiles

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
    if room <= 0 or (other := _unless_taken(run, "warm_start", place)) is None:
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
    _mark_taken(run, "warm_start", place)


def extend(run: Run, place: Path, space: Mapping[str, Parameter]) -> None:
    """Copy its finished trials, as trials of this space. Their folders become links."""
    if (other := _unless_taken(run, "extends", place)) is None:
        return
    mirror, directions = run.mirror, lookup.directions_of(other.study)
    if directions != lookup.directions_of(run.study):
        raise ConfigError(f"extends: {place} has another direction: {', '.join(directions)}.")
    numbers = {
        t.system_attrs[COPY_OF]: t.number for t in mirror.trials if COPY_OF in t.system_attrs
    }
    if len(numbers) < len(mirror.trials) or other.folder.resolve() == run.folder.resolve():
        raise ConfigError("extends is for a new sweep. Give this one another name.")
    with backends.refusing(other.url):
        finished = [one for one in other.study.get_trials(False) if one.state.is_finished()]
    distributions = {name: parameter.distribution() for name, parameter in space.items()}
    for original in finished:
        if original.number not in numbers and (trial := _in_space(original, distributions)):
            if (repeated := trial.system_attrs.pop(RETRY_OF, None)) in numbers:
                trial.system_attrs[RETRY_OF] = numbers[repeated]
            made = mirror.create_new_trial(mirror.held.study_id, trial)
            numbers[original.number] = mirror.get_trial(made).number
    for old, new in numbers.items():
        _link(TrialFiles(other.folder, old).folder, TrialFiles(run.folder, new).folder)
    lost = len(finished) - len(numbers)
    left_out = f" {lost:,} more have values that are not in this space." * bool(lost)
    run.note(f"{len(numbers):,} finished trial(s) are copied from {place}.{left_out}")
    _mark_taken(run, "extends", place)


def _in_space(original: FrozenTrial, space: Mapping[str, BaseDistribution]) -> FrozenTrial | None:
    trial = copy.deepcopy(far_steps.restored(original))
    trial.system_attrs[COPY_OF] = original.number
    for name in trial.params.keys() & space.keys():
        new, value = space[name], trial.params[name]
        with suppress(ValueError):
            check_compatible(trial.distributions[name], new)
            if not isinstance(new, CategoricalDistribution):
                continue
        if not optuna_compat.holds(new, value):
            return None
        trial.distributions[name] = new
        trial.params[name] = new.to_external_repr(new.to_internal_repr(value))
    return trial


def _link(original: Path, link: Path) -> None:
    with suppress(OSError):  # Then the trial has no log here.
        if original.is_dir():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(original.resolve(), link.parent.resolve()))


def _unless_taken(run: Run, key: str, place: Path) -> lookup.StoredSweep | None:
    attrs: dict[str, Any] = run.mirror.get_study_system_attrs(run.mirror.held.study_id)
    taken = attrs.get(_TAKEN + key)
    if taken == str(place) or (taken and (key == "extends" or not place.exists())):
        return None
    try:
        return lookup.find_sweep(place)
    except Refused as refusal:
        raise ConfigError(f"{key}: {refusal}") from None


def _mark_taken(run: Run, key: str, place: Path) -> None:
    run.mirror.set_study_system_attr(run.mirror.held.study_id, _TAKEN + key, str(place))


def how_to_extend(config: Config, command: str | None) -> str:
    """For a config whose space its study cannot take. `command` is the one that was refused."""
    stem = re.sub(r"-\d+$", "", config.name) if config.extends else config.name
    name = next(
        name
        for name in (f"{stem}-{count}" for count in itertools.count(2))
        if name != config.name and not (config.folder.parent / name).exists()
    )
    keys = {"name": name, "extends": str(config.folder)}
    if config.dir:
        keys["dir"] = str(config.folder.parent / name)
    is_grid = config.sampler.name == "grid"
    if is_grid and config.trials is not None:
        keys["trials"] = "null"
    words = shlex.join(f"{key}={value}" for key, value in keys.items())
    purpose = "run only the new points" if is_grid else "go on"
    return f"Change it back. Or, to {purpose} in a new sweep that also holds these results," + (
        f" run:\n  {command} {words}" if command else f" add these keys: {words}"
    )
