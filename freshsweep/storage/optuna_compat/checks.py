"""Trying an untested Optuna, in memory, on what a sweep will ask of it."""

import os

import optuna
from optuna.storages import InMemoryStorage, JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection

from freshsweep.storage import optuna_compat as compat
from freshsweep.storage.mirror import Mirror, running_trial


def check_all() -> None:
    with compat.needed_for("keep a study in the driver's memory"):
        if unknown := ", ".join(sorted(Mirror.__abstractmethods__)):
            raise NotImplementedError(f"a storage must now have {unknown}")
    with compat.needed_for("lock a study"):
        wrapped = optuna.storages.get_storage("sqlite://")
        _expect("the database behind a storage", compat.database_of(wrapped))
        compat.journal_file(JournalStorage(JournalFileBackend(os.devnull)))
    with compat.needed_for("run a trial in another process"):
        _run_a_trial()


def _run_a_trial() -> None:
    storage, ways = InMemoryStorage(), [StudyDirection.MINIMIZE]
    study_id = storage.create_new_study(ways, "check")
    study = optuna.load_study(study_name="check", storage=storage)
    with compat.optimizing(study, compat.storage_of(study)):
        trial = optuna.Trial(study, storage.create_new_trial(study_id, running_trial()))
        far_trials = type("Far", (optuna.Trial,), {})
        compat.redirect_suggestions(far_trials, lambda _, *asked: compat.suggest(trial, *asked))
        far_study = object.__new__(optuna.Study)
        far: optuna.Trial = object.__new__(far_trials)
        compat.set_up_study(far_study, "check", compat.study_id(study), ways, storage)
        compat.set_up_trial(far, far_study, storage.get_trial(compat.trial_id(trial)))
        drawn: list[object] = [far.suggest_float("x", 0, 1), far.suggest_int("n", 0, 9)]
        drawn.append(far.suggest_categorical("c", "ab"))
        _expect("Trial._suggest", drawn == list(trial.params.values()))
        trial.report(0.0, 0)
        _expect(
            "Trial._cached_frozen_trial", far.number in compat.known_of(trial).intermediate_values
        )
        compat.violate(trial, "check")
        study.stop()
        _expect("Study._stop_flag", compat.was_stopped(study))
        _expect("the form of a constraint", getattr(study.tell(trial, 0.0), "constraints", True))
        _expect("Study.trials", far_study.trials == study.trials)


def _expect(what: str, is_as_before: object) -> None:
    if not is_as_before:
        raise NotImplementedError(f"{what} has changed")
