"""The two ways in: a config, or a study and a function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.exceptions import DuplicatedStudyError
from optuna.storages import BaseStorage

from freshsweep.config import Config, Settings, grid_points, make_pruner, make_sampler
from freshsweep.errors import ConfigError, Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.pool.environment import cluster_of
from freshsweep.orchestrator.pool.ray.client import ray_pool
from freshsweep.orchestrator.run import Run, Work
from freshsweep.orchestrator.study import resume
from freshsweep.orchestrator.study.proposals import Grid
from freshsweep.storage import backends, lookup
from freshsweep.storage.format import study_entry
from freshsweep.storage.held import holding
from freshsweep.storage.locks import FileLock, Lock, lock_for
from freshsweep.system import user_code
from freshsweep.system.machine import local_gpus
from freshsweep.trials.function.importing import Objective, refuse_if_importing
from freshsweep.trials.function.shipping import ship
from freshsweep.wire.messages import Command

DEFAULT_TRIALS = 100


@contextmanager
def opened(config: Config, observer: Observer) -> Iterator[Run]:
    """Create or open the config's study, and hold it."""
    refuse_if_importing()
    _check_machine(config)
    url = config.storage_url or backends.sqlite_url(SweepPaths(config.folder).database)
    with ExitStack() as stack:
        lock: Lock | None = None
        if file := backends.file_of(url):  # Locked first: two drivers must not both create it.
            lock = FileLock(file, config.name)
            with backends.refusing(url):
                stack.enter_context(
                    holding(lock, config.name, lambda: backends.open_storage(url, create=False))
                )
                backends.mend_journal(url)
        storage = backends.open_storage(url, create=True)
        with backends.refusing(url):
            study = _load_or_create(config, storage)
            if lock is None:
                lock = lock_for(storage, config.name)
                stack.enter_context(holding(lock, config.name, lambda: storage))
            study = _with_direction(config, study)
        run = Run(study, lock, observer, config.seed)
        study.sampler = make_sampler(config, run.seed, len(run.mirror.trials))
        study.pruner = make_pruner(config)
        with run.entered():
            yield run


def _check_machine(settings: Settings) -> None:
    if cluster_of(settings)[0] is None:
        local_gpus(settings.gpus)


def _load_or_create(config: Config, storage: BaseStorage) -> optuna.Study:
    ways = [optuna.study.StudyDirection[way.upper()] for way in config.direction]
    try:
        storage.get_study_id_from_name(config.name)
    except KeyError:
        with suppress(DuplicatedStudyError), quiet_optuna():
            storage.create_new_study(ways, config.name)
    return optuna.Study(config.name, storage)


def _with_direction(config: Config, study: optuna.Study) -> optuna.Study:
    stored = lookup.directions_of(study)
    if stored == config.direction:
        return study
    storage = study._storage
    ours = study_entry(config.name, storage.get_study_system_attrs(study._study_id))
    if ours and not study.get_trials(deepcopy=False):  # A first try that ran nothing binds nobody.
        storage.delete_study(study._study_id)
        return _load_or_create(config, storage)
    raise ConfigError(
        f'The study "{config.name}" has direction {", ".join(stored)}, and the config says'
        f" {', '.join(config.direction)}. {resume.NEW_STUDY}"
    )


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(level, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def objective_of(config: Config) -> str | Command:
    if config.command is not None:
        return Command(tuple(config.command), tuple(config.metric), config.result)
    assert config.objective is not None
    return config.objective


def run_config(
    run: Run, config: Config, resume_command: str | None = None, head_start: str | None = None
) -> None:
    """Start, resume or extend the sweep, up to `trials` in all."""
    for name, parameter in config.space.items():
        run.space_check(name, parameter.distribution(), fixed=True)
    resume.enqueue_once(run.study, run.mirror, config.enqueue)
    left, grid = max(0, (config.trials or DEFAULT_TRIALS) - run.finished), None
    if (points := grid_points(config)) is not None:
        grid = Grid(points, run.mirror.trials)
        whole = len(grid) + resume.unfinished(run.mirror)
        left = whole if config.trials is None else min(left, whole)
        if left < whole:
            grid.shuffle(run.seed)
    goal = Goal(left, config.timeout, config.halt_after)
    run.do(
        Work(
            objective_of(config),
            config,
            config.root,
            config.folder,
            goal,
            config.space,
            grid,
            config,
            resume_command,
            pool=functools.partial(ray_pool, head_start=head_start),
        )
    )


def run_function(
    study: optuna.Study, objective: Objective, settings: Settings, goal: Goal, observer: Observer
) -> None:
    refuse_if_importing()
    if study._thread_local.in_optimize_loop:
        raise RuntimeError("This study is being optimized already; the calls cannot be nested.")
    _check_machine(settings)
    shipped, storage, name = ship(objective, study), study._storage, study.study_name
    folder = settings.dir or Path.cwd() / "sweeps" / _folder_name(name)
    lock = lock_for(storage, name)
    with holding(lock, name, lambda: storage):
        run = Run(study, lock, observer, settings.seed)
        config = _replayable(objective, settings, study, folder)
        with run.entered():
            run.do(Work(shipped, settings, Path.cwd(), folder, goal, config=config))


def _folder_name(name: str) -> str:
    plain = "".join(c if c.isprintable() and c != "/" else "_" for c in name)[:60]
    return plain if plain.strip(". ") else "sweep"


def _replayable(
    objective: Callable[..., Any], settings: Settings, study: optuna.Study, folder: Path
) -> Config | None:
    """The same sweep as a config, if the objective is a top-level function of the user's."""
    name, namespace = getattr(objective, "__name__", ""), getattr(objective, "__globals__", {})
    file = namespace.get("__file__")
    if namespace.get(name) is not objective or not (file and user_code.is_user_file(file)):
        return None
    keys = settings.model_dump(exclude_unset=True) | {"dir": folder, "objective": f"{file}:{name}"}
    with suppress(Refused):
        return Config.restore(keys | {"direction": lookup.directions_of(study)})
    return None
