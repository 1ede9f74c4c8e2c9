"""What freshsweep relies on in Optuna. A release must pass these to be listed as tested."""

import abc
import inspect
import sys
import time
from datetime import datetime

import optuna
import pytest
from optuna.storages._rdb import models

import freshsweep
from freshsweep.storage import backends, optuna_compat
from freshsweep.storage.held import HeldStudy
from freshsweep.storage.locking.local_locks import ProcessLock
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import check_optuna, checks, sampler_is_spent
from freshsweep.trials.forwarding import ForwardingTrial

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::optuna.exceptions.ExperimentalWarning"
)
IS_4 = optuna.__version__.startswith("4.")


def test_the_installed_optuna_passes_the_check_that_an_untested_one_gets(untested, caplog):
    with caplog.at_level("INFO", "optuna"):
        optuna.logging.get_logger("optuna").addHandler(caplog.handler)
        check_optuna()
        optuna.logging.get_logger("optuna").removeHandler(caplog.handler)
    assert caplog.messages == []


def test_a_trial_has_no_state_or_method_that_the_forwarding_trial_does_not_know():
    trial = optuna.create_study().ask()
    assert set(vars(trial)) == {
        *("study", "storage", "_trial_id", "_cached_frozen_trial"),
        *("relative_search_space", "_relative_params", "_fixed_params"),
    }
    inherited = {name for name in vars(optuna.Trial) if name[0] != "_"} - set(vars(ForwardingTrial))
    assert {name for name in inherited if not name.startswith("suggest_")} == {
        *("distributions", "user_attrs", "datetime_start", "number"),
        *(("system_attrs", "set_system_attr") if IS_4 else ("constraints", "set_constraint")),
    }
    assert list(inspect.signature(trial._suggest).parameters) == ["name", "distribution"]


def test_a_study_has_no_state_that_the_forwarding_study_does_not_know():
    study = optuna.create_study()
    assert set(vars(study)) == {
        *("study_name", "_study_id", "_storage", "_directions"),
        *("sampler", "pruner", "_thread_local", "_stop_flag"),
    }
    assert (study._thread_local.in_optimize_loop, study._thread_local.cached_all_trials) == (
        False,
        None,
    )


def test_the_tables_are_those_that_the_sql_writer_was_written_for():
    assert models.SCHEMA_VERSION == 12
    assert optuna.storages.RDBStorage("sqlite://").get_head_version() == "v3.2.0.a"


def test_an_exhaustive_sampler_is_spent_once_its_last_point_is_running():
    for sampler in (
        optuna.samplers.GridSampler({"x": [1, 2]}),
        optuna.samplers.BruteForceSampler(),
    ):
        study, spent = optuna.create_study(sampler=sampler), []
        for _ in range(2):
            spent.append(sampler_is_spent(study, study.trials))
            study.ask().suggest_int("x", 1, 2)
        assert [*spent, sampler_is_spent(study, study.trials)] == [False, False, True]


def test_a_violation_is_stored_and_read_as_on_optuna_5():
    sampler = optuna.samplers.TPESampler(constraints_func=lambda trial: [float(trial.number == 1)])
    study = optuna.create_study(sampler=sampler)
    for number in range(3):
        trial = study.ask()
        if number == 2:
            optuna_compat.violate(trial, "big")
        study.tell(trial, 0.0)
    assert [record.feasible for record in freshsweep.records(study)] == [True, False, False]
    assert study.trials[2].system_attrs["constraints:big"] == 1.0
    assert IS_4 or study.trials[2].constraints == {"0": 0.0, "big": 1.0}


@pytest.fixture
def far_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "FAR-11")
        time.tzset()
        yield
    time.tzset()


def test_optuna_reads_back_the_times_that_were_written(far_east):
    storage = backends.open_storage("sqlite://", create=True)
    study_id = storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], "a")
    mirror = Mirror(HeldStudy(storage, "a", ProcessLock("a"), pytest.fail))
    before, trial_id = datetime.now(), mirror.create_new_trial(study_id)
    mirror.set_trial_state_values(trial_id, optuna.trial.TrialState.FAIL)
    mirror.flush()
    stored = storage.get_trial(trial_id)
    assert before <= stored.datetime_start <= stored.datetime_complete <= datetime.now()


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(optuna, "__version__", "5.99.0")


def test_an_untested_optuna_is_accepted_without_its_private_modules(untested, monkeypatch):
    monkeypatch.setitem(sys.modules, "freshsweep.storage.optuna_compat.sql_writer", None)
    monkeypatch.delattr(optuna.samplers, "_brute_force")
    check_optuna()
    storage = backends.open_storage("sqlite://", create=True)
    study = optuna.create_study(study_name="a", storage=storage)
    mirror = Mirror(HeldStudy(storage, "a", ProcessLock("a"), pytest.fail))
    with optuna_compat.optimizing(study, mirror):
        study.tell(study.ask(), 2.0)
        mirror.flush()
    assert study.best_value == 2.0 and not sampler_is_spent(study, study.trials)
    study.sampler = optuna.samplers.BruteForceSampler()
    with pytest.raises(freshsweep.Refused, match=r"BruteForceSampler.*_brute_force"):
        sampler_is_spent(study, study.trials)


def renamed(cls, old):
    """The class's objects keep this attribute under another name."""
    init = cls.__init__

    def __init__(self, *args, **kwargs):
        init(self, *args, **kwargs)
        vars(self)[f"{old}_new"] = vars(self).pop(old)

    return cls, "__init__", __init__


class LaterMirror(Mirror):
    @abc.abstractmethod
    def set_trial_tags(self): ...


CHANGES = {
    "_study_id": renamed(optuna.Study, "_study_id"),
    "_cached_frozen_trial": renamed(optuna.Trial, "_cached_frozen_trial"),
    "_file_path": renamed(optuna.storages.journal.JournalFileBackend, "_file_path"),
    "Trial._suggest": (optuna.Trial, "suggest_int", lambda self, name, low, high: low),
    "Study._stop_flag": (optuna.Study, "stop", lambda self: None),
    "the database behind": (optuna.storages, "get_storage", lambda url: object()),
    "must now have set_trial_tags": (checks, "Mirror", LaterMirror),
}


@pytest.mark.parametrize("named", CHANGES)
def test_an_untested_optuna_is_refused_for_what_it_lacks(untested, monkeypatch, named):
    monkeypatch.setattr(*CHANGES[named])
    with pytest.raises(freshsweep.Refused, match=rf"5\.99\.0.*{named}.*pip install 'optuna==5"):
        check_optuna()
