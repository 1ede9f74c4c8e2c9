"""The one way to open a study for a run: take its lock, and put the mirror before its storage."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import optuna
from optuna.exceptions import DuplicatedStudyError
from optuna.storages import BaseStorage

from freshsweep.config import Config, make_pruner, make_sampler
from freshsweep.errors import ConfigError
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.folder.full_disk import advising_keep
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.study import network_sqlite, resume
from freshsweep.storage import backends, journals, lookup, optuna_compat
from freshsweep.storage.format import study_header
from freshsweep.storage.held import holding
from freshsweep.storage.locking.locks import file_lock_for, lock_for
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import storage_of, study_id
from freshsweep.storage.outages import faults
from freshsweep.storage.outages.patience import Patience

_PAUSE_S = 0.5
_REMINDER_S = 60.0


@contextmanager
def open_study(
    study: optuna.Study, folder: Path, observer: Observer, seed: int | None
) -> Iterator[Run]:
    optuna_compat.check_optuna()
    if optuna_compat.is_optimizing(study):
        raise RuntimeError("This study is being optimized already; the calls cannot be nested.")
    storage, name = storage_of(study), study.study_name
    while isinstance(storage, Mirror):  # Another thread's run, whose lock will refuse this one.
        storage = storage.held.storage
    lock, patience = lock_for(storage, name), Patience(storage, _pausing(observer))
    with ExitStack() as stack:
        with backends.refusing(backends.url_of(storage) or "of the study"):
            stack.enter_context(holding(lock, name, lambda: storage, patience))
        run = stack.enter_context(_entered(Run(study, lock, folder, observer, seed), patience))
        if warning := network_sqlite.warning_about(backends.url_of(storage), None):
            run.warn_once(warning)
        yield run


@contextmanager
def open_config(config: Config, observer: Observer) -> Iterator[Run]:
    """The config's study, which is created if need be."""
    optuna_compat.check_optuna()
    url = config.storage_url or backends.sqlite_url(SweepPaths(config.folder).database)
    name, pause = config.name, _pausing(observer)
    with ExitStack() as stack:
        with advising_keep(), backends.refusing(url):
            patience = Patience(url, pause)
            if on_file := file_lock_for(url, name):  # First: two drivers must not both create it.
                stack.enter_context(
                    holding(
                        on_file, name, lambda: backends.open_storage(url, create=False), patience
                    )
                )
            if moved := network_sqlite.move_if_asked(config, pause):
                observer.note(moved)
            storage = patience.call(lambda: backends.connect(url, create=True), faults.is_stall)
            patience = Patience(storage, pause)
            patience.call(lambda: journals.mend(storage))
            study = patience.call(lambda: _load_or_create(config, storage))
            lock = lock_for(storage, name, on_file)
            stack.enter_context(holding(lock, name, lambda: storage, patience))
            if lookup.directions_of(study) != config.direction:
                study = patience.call(lambda: _with_other_direction(config, storage))
                patience.call(lock.acquire)  # A lease went with the study that was deleted.
        run = stack.enter_context(
            _entered(Run(study, lock, config.folder, observer, config.seed), patience)
        )
        study.sampler = make_sampler(config, run.seed, len(run.mirror.trials))
        study.pruner = make_pruner(config, run.seed)
        if warning := network_sqlite.warning_about(url, config):
            run.warn_once(warning)
        yield run


@contextmanager
def _entered(run: Run, releasing: Patience) -> Iterator[Run]:
    mirror = run.mirror
    with closing(run.log), optuna_compat.optimizing(run.study, mirror), closing(mirror), run.inbox:
        try:
            yield run
            mirror.flush()  # What other threads wrote while the workers were ended.
        finally:
            releasing.is_stopping = mirror.held.patience.is_stopping


def _pausing(observer: Observer) -> Callable[[str], None]:
    """Before and after the run, when a signal takes its usual course."""
    reminded = -math.inf

    def pause(cause: str) -> None:
        nonlocal reminded
        if time.monotonic() - reminded >= _REMINDER_S:
            reminded = time.monotonic()
            observer.note(f"Waiting for the database ({cause}).")
        time.sleep(_PAUSE_S)

    return pause


def _load_or_create(config: Config, storage: BaseStorage) -> optuna.Study:
    ways = [optuna.study.StudyDirection[way.upper()] for way in config.direction]
    try:
        storage.get_study_id_from_name(config.name)
    except KeyError:
        with suppress(DuplicatedStudyError), optuna_compat.quiet_optuna():
            storage.create_new_study(ways, config.name)
    return optuna.Study(config.name, storage)


def _with_other_direction(config: Config, storage: BaseStorage) -> optuna.Study:
    study = _load_or_create(config, storage)
    stored = lookup.directions_of(study)
    if stored == config.direction:
        return study
    # A first try that ran nothing binds nobody.
    if study_header(study) and not study.get_trials(deepcopy=False):
        storage.delete_study(study_id(study))
        return _load_or_create(config, storage)
    raise ConfigError(
        f'The study "{config.name}" has direction {", ".join(stored)}, and the config says'
        f" {', '.join(config.direction)}. {resume.NEW_STUDY}"
    )
