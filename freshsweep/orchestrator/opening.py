"""The one way to open a study for a run: take its lock, and put the mirror before its storage."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import optuna
from optuna.exceptions import DuplicatedStudyError
from optuna.storages import BaseStorage

from freshsweep.config import Config, make_pruner, make_sampler
from freshsweep.errors import ConfigError
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.study import resume
from freshsweep.storage import backends, lookup, optuna_compat
from freshsweep.storage.format import study_header
from freshsweep.storage.held import holding
from freshsweep.storage.locks import FileLock, Lock, lock_for
from freshsweep.storage.optuna_compat import storage_of, study_id


@contextmanager
def open_study(
    study: optuna.Study, folder: Path, observer: Observer, seed: int | None
) -> Iterator[Run]:
    optuna_compat.check_optuna()
    if optuna_compat.is_optimizing(study):
        raise RuntimeError("This study is being optimized already; the calls cannot be nested.")
    storage, name = storage_of(study), study.study_name
    lock = lock_for(storage, name)
    with (
        holding(lock, name, lambda: storage),
        _entered(Run(study, lock, folder, observer, seed)) as run,
    ):
        yield run


@contextmanager
def open_config(config: Config, observer: Observer) -> Iterator[Run]:
    """The config's study, which is created if need be."""
    optuna_compat.check_optuna()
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
        run = stack.enter_context(_entered(Run(study, lock, config.folder, observer, config.seed)))
        study.sampler = make_sampler(config, run.seed, len(run.mirror.trials))
        study.pruner = make_pruner(config)
        yield run


@contextmanager
def _entered(run: Run) -> Iterator[Run]:
    with closing(run.log), optuna_compat.optimizing(run.study, run.mirror), run.inbox:
        yield run


def _load_or_create(config: Config, storage: BaseStorage) -> optuna.Study:
    ways = [optuna.study.StudyDirection[way.upper()] for way in config.direction]
    try:
        storage.get_study_id_from_name(config.name)
    except KeyError:
        with suppress(DuplicatedStudyError), optuna_compat.quiet_optuna():
            storage.create_new_study(ways, config.name)
    return optuna.Study(config.name, storage)


def _with_direction(config: Config, study: optuna.Study) -> optuna.Study:
    stored = lookup.directions_of(study)
    if stored == config.direction:
        return study
    # A first try that ran nothing binds nobody.
    if study_header(study) and not study.get_trials(deepcopy=False):
        storage = storage_of(study)
        storage.delete_study(study_id(study))
        return _load_or_create(config, storage)
    raise ConfigError(
        f'The study "{config.name}" has direction {", ".join(stored)}, and the config says'
        f" {', '.join(config.direction)}. {resume.NEW_STUDY}"
    )
