"""The private names of Optuna that freshsweep relies on. A new Optuna must pass these first."""

import inspect

import optuna
from optuna.storages._rdb import models

from freshsweep.storage.optuna_compat import sampler_is_spent
from freshsweep.trials.forwarding import ForwardingTrial


def test_a_trial_has_no_state_or_method_that_the_forwarding_trial_does_not_know():
    trial = optuna.create_study().ask()
    assert set(vars(trial)) == {
        *("study", "storage", "_trial_id", "_cached_frozen_trial"),
        *("relative_search_space", "_relative_params", "_fixed_params"),
    }
    inherited = {name for name in vars(optuna.Trial) if name[0] != "_"} - set(vars(ForwardingTrial))
    assert {name for name in inherited if not name.startswith("suggest_")} == {
        *("params", "distributions", "user_attrs", "datetime_start", "number"),
        *("constraints", "set_constraint"),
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
