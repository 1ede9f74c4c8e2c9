"""`extends`: a new sweep that begins with another's results."""

import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.distributions import check_distribution_compatibility as check_compatible
from optuna.trial import FrozenTrial

from freshsweep.config import Parameter, Population
from freshsweep.errors import ConfigError
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.study.other_sweeps import mark_taken, unless_taken
from freshsweep.orchestrator.study.segments import create_trial
from freshsweep.storage import backends, far_steps, lookup, optuna_compat
from freshsweep.storage.format import COPY_OF, RETRY_OF, Segment, segment_of
from freshsweep.system.trial_files import TrialFiles


def extend(
    run: Run, place: Path, space: Mapping[str, Parameter], population: Population | None
) -> None:
    """Copy its finished trials, as trials of this space. Their folders become links."""
    if (other := unless_taken(run, "extends", place)) is None:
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
            segment = _new_place(original, numbers, population.size if population else 0)
            numbers[original.number] = create_trial(mirror, trial, segment)
    for old, new in numbers.items():
        _link(TrialFiles(other.folder, old).folder, TrialFiles(run.folder, new).folder)
    lost = len(finished) - len(numbers)
    left_out = f" {lost:,} more have values that are not in this space." * bool(lost)
    run.note(f"{len(numbers):,} finished trial(s) are copied from {place}.{left_out}")
    mark_taken(run, "extends", place)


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
        trial.params[name] = optuna_compat.own_form(new, value)
    return trial


def _new_place(original: FrozenTrial, numbers: Mapping[int, int], size: int) -> Segment | None:
    """A member of a population goes on in the new sweep, if that has room for it."""
    if (segment := segment_of(original)) is None:
        return None
    member = segment.member if segment.member in range(size) else None
    parent = None if segment.parent is None else numbers.get(segment.parent)
    return segment._replace(member=member, parent=parent)


def _link(original: Path, link: Path) -> None:
    with suppress(OSError):  # Then the trial has no log here.
        if original.is_dir():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(original.resolve(), link.parent.resolve()))
