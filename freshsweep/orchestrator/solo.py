"""`check`, `compare` and `replay`: a few trials of a study in memory.

They need Ray only for trials of several nodes. `confirm` makes its study in the same way.
"""

import copy
import itertools
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner, NopPruner
from optuna.samplers import RandomSampler
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from freshsweep.config import Config, Parameter
from freshsweep.config.reading.restoring import restore_config
from freshsweep.errors import Refused
from freshsweep.model.lineage import lineage
from freshsweep.model.record import TrialRecord
from freshsweep.model.seeds import derive_seed
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.launch import objective_of
from freshsweep.orchestrator.lost_values import warnings_for
from freshsweep.orchestrator.opening import open_study
from freshsweep.orchestrator.pool.local import LocalPool
from freshsweep.orchestrator.pool.ray.client import RayPool
from freshsweep.orchestrator.pool.threads import with_callers_threads
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.work import Work, carry_out
from freshsweep.storage.format import KEY, SEGMENT, TrialEntry, record_of, records, trial_entry
from freshsweep.storage.lookup import StoredSweep
from freshsweep.storage.optuna_compat import quiet_optuna, storage_of, study_id
from freshsweep.storage.optuna_compat.containers import quiet_about_containers
from freshsweep.system.trial_files import TrialFiles

MOST_SETTINGS = 256
APART_FROM_THE_SEARCH: dict[str, Any] = {
    "duplicates": "run",
    "skip_oom": False,
    "forbid": [],
    "target": None,
    "patience": None,
    "warm_start": None,
    "track": [],
    "keep": None,
    "population": None,
}
"""For trials that are no part of a sweep: nothing skips them, adds to them or hears of them."""


class _SameSampler(RandomSampler):
    """A parameter that is not given has the same value in every trial."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        sampler = RandomSampler(derive_seed(self._seed, param_name, 0))
        return sampler.sample_independent(study, trial, param_name, param_distribution)


class _PruneAt(BasePruner):
    def __init__(self, step: int) -> None:
        self._step = step

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        return trial.last_step is not None and trial.last_step >= self._step


def check(config: Config, observer: Observer) -> list[TrialRecord]:
    """Two trials in one worker, whatever the first leaves behind."""
    if config.command is not None:
        for warning in warnings_for(config.command, config.space, config.root):
            observer.note(f"Warning: {warning}")
        raise Refused("A command gets a new process for every trial, so there is nothing to check.")
    study = _study(config)
    for point in config.enqueue[:1] * 2:
        study.enqueue_trial(point)
    return _run(study, config, 2, observer, checking=True)


def compare(
    config: Config, values: Mapping[str, Sequence[Any]], observer: Observer
) -> list[TrialRecord]:
    """Every combination of the values, each in a fresh process with the same seed."""
    combinations = list(itertools.islice(itertools.product(*values.values()), MOST_SETTINGS + 1))
    if len(combinations) > MOST_SETTINGS:
        raise Refused(f"That is more than {MOST_SETTINGS} settings; run a grid sweep instead.")
    space = dict(config.space)
    for name, given in values.items():
        is_constant = name in space and len(space[name].choices or ()) == 1
        if config.command is not None or is_constant:
            space[name] = Parameter(choices=list(given))
    study = _study(config)
    for combination in combinations:
        point = dict(zip(values, combination, strict=True))
        study.enqueue_trial({name: _as_choice(space, name, v) for name, v in point.items()})
    changes = {"space": space, "profile": True, "trial_seed": "same"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Fixed parameter")  # Out of range, and on purpose.
        records = _run(study, config.model_copy(update=changes), len(combinations), observer)
    unused = values.keys() - {name for record in records for name in record.params}
    if unused and any(record.outcome == "complete" for record in records):
        known = ", ".join(sorted({name for record in records for name in record.params})) or "none"
        raise Refused(f'The objective has no parameter "{min(unused)}". It has: {known}.')
    return records


def _as_choice(space: Mapping[str, Parameter], name: str, value: Any) -> Any:
    choices = space[name].choices if name in space else None
    if choices is None or value in choices:
        return value
    if str(value) not in choices:
        raise Refused(f'{value!r} is not among the choices of "{name}": {choices}.')
    return str(value)


def replay(
    sweep: StoredSweep, number: int, observer: Observer, overrides: Sequence[str] = ()
) -> list[TrialRecord]:
    """The trial again, in a copy of the study as far as that trial, and in an empty folder.

    Its ancestors run first, under their own numbers. The list ends with one that fails.
    """
    trials = sweep.study.get_trials(deepcopy=False)
    line = lineage(record_of(trials[number]), lambda parent: record_of(trials[parent]))
    entries = {one.number: _first_entry(trials[one.number]) for one in line}
    seed = entries[number].sweep_seed
    config = _config_to_replay(sweep, overrides, observer).model_copy(update={"seed": seed})
    study = copy_of(sweep.study, config, [])
    for trial in trials[: number + 1]:
        if trial.number in entries:
            enqueue_again(study, trial, entries[trial.number])
        else:
            _add_copy(study, trial)
    last = max((one.step for one in line[-1].reports), default=None)
    if line[-1].outcome == "pruned" and last is not None:
        study.pruner = _PruneAt(last)
    if line[1:]:
        observer.note(f"Trial {number} continues {len(line) - 1:,} other(s), which run first.")
    ran = _run(study, config.model_copy(update={"space": {}}), len(line), observer)
    return [one for one in ran if one.number in entries and one.outcome]


def _config_to_replay(sweep: StoredSweep, overrides: Sequence[str], observer: Observer) -> Config:
    """A trial of several nodes needs a cluster, which may not be the one that it ran on."""
    places = [one for one in overrides if one.startswith("ray_address=")]
    config = stored_config(sweep, [one for one in overrides if one not in places], observer)
    if places and config.nodes == 1:
        raise Refused("A trial of one node is replayed on this machine; remove ray_address.")
    for place in places:
        named = Config.restore({"objective": "a:b", "ray_address": place.partition("=")[2]})
        config = config.model_copy(update={"ray_address": named.ray_address})
    if config.nodes > 1 and not (config.ray_address or os.environ.get("RAY_ADDRESS")):
        raise Refused(
            f"The trial ran on {config.nodes} nodes. Add ray_address=HOST:PORT for a cluster that"
            " has as many."
        )
    return config


def _first_entry(trial: FrozenTrial) -> TrialEntry:
    if (entry := trial_entry(trial)) is None:
        raise Refused(f"Trial {trial.number} was not run by freshsweep, so its seed is not known.")
    return TrialEntry(seed=entry.seed, sweep_seed=entry.sweep_seed)


def _along_a_lineage(run: Run, record: TrialRecord) -> None:
    """No later trial needs its parent's files, nor can one follow a failure."""
    if record.parent is not None:
        with suppress(OSError):
            list(TrialFiles(run.folder, record.parent).removing())
    if record.generation is not None and record.outcome != "complete":
        run.study.stop()


def stored_config(sweep: StoredSweep, variables: Sequence[str], observer: Observer) -> Config:
    """That of the sweep's last run. `variables` are arguments such as env.NAME=value."""
    if (header := sweep.header) is None or header.config is None:
        raise Refused(
            "This sweep's objective is not a top-level function in a file, so only the program"
            " that called freshsweep.optimize can run it."
        )
    return restore_config(header.config, variables, observer.note)


def copy_of(original: optuna.Study, config: Config, trials: Sequence[FrozenTrial]) -> optuna.Study:
    """In memory, with these of its trials and no pruner. None of them is left to run."""
    study = _study(config)
    for key, value in original.user_attrs.items():
        study.set_user_attr(key, value)
    if names := original.metric_names:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            study.set_metric_names(names)
    for earlier in trials:
        _add_copy(study, earlier)
    return study


def _add_copy(study: optuna.Study, original: FrozenTrial) -> None:
    trial = copy.copy(original)
    trial.state = trial.state if trial.state.is_finished() else TrialState.FAIL
    storage_of(study).create_new_trial(study_id(study), trial)


def enqueue_again(study: optuna.Study, original: FrozenTrial, entry: TrialEntry) -> None:
    """With the trial's exact parameters and parent, and the entry's seed."""
    place = {key: value for key, value in original.system_attrs.items() if key == SEGMENT}
    again = optuna.create_trial(
        state=TrialState.WAITING,
        user_attrs=record_of(original).user_attrs,
        system_attrs={KEY: entry.stored(), **place},
    )
    again.datetime_start = datetime.now()  # Only a trial that has started keeps its entry.
    again.params, again.distributions = original.params, original.distributions
    storage_of(study).create_new_trial(study_id(study), again)


def _study(config: Config) -> optuna.Study:
    quiet_about_containers()
    storage = InMemoryStorage()
    with quiet_optuna():
        storage.create_new_study([StudyDirection[w.upper()] for w in config.direction], config.name)
    return optuna.Study(config.name, storage, _SameSampler(config.seed or 0), NopPruner())


def _run(
    study: optuna.Study, config: Config, trials: int, observer: Observer, *, checking: bool = False
) -> list[TrialRecord]:
    """Only `check` chooses its own parameters, so only there does another follow a skipped one."""
    alone = APART_FROM_THE_SEARCH | {"parallel": 1, "per_gpu": 1, "isolation": "fresh"}
    alone["forbid"] = config.forbid if checking else []
    settings = with_callers_threads(config).model_copy(update=alone)  # The sweep's own count.
    objective, goal = objective_of(config), Goal(trials, replaces_skipped=checking)
    work = Work(objective, settings, config.root, goal, config.space, checking=checking)
    with (
        tempfile.TemporaryDirectory(prefix="freshsweep-") as folder,
        open_study(study, Path(folder), observer, config.seed or 0) as run,
    ):
        goal.followers.append(partial(_along_a_lineage, run))
        pool = RayPool(settings, Path(folder)) if settings.nodes > 1 else LocalPool(settings)
        carry_out(work, run, pool)
    kept = (one for one in records(study) if not (checking and one.outcome == "skipped"))
    return [record.model_copy(update={"log": None}) for record in kept]
