import optuna
import pytest

import freshsweep
from freshsweep.config import Settings
from freshsweep.model.record import TrialRecord
from freshsweep.orchestrator.control.early_end import EarlyEnd
from tests.support.steered import Steered, leave

VALUES = [5, 4, 4, 6, 3, 7, 7, 7, 1, 9]


def listed(trial):
    return VALUES[trial.number]


@pytest.mark.parametrize(
    ("keys", "count", "words"),
    [
        ({"target": 3}, 5, "Trial 4 has reached the target, with 3."),
        ({"target": 6, "direction": "maximize"}, 4, "Trial 3 has reached"),
        ({"patience": 2}, 4, "2 trial(s) since trial 1"),
        ({"patience": 3}, 8, "3 trial(s) since trial 4"),
    ],
)
def test_the_sweep_ends_says_why_and_stays_ended(tmp_path, keys, count, words):
    for _ in range(2):
        sweep = Steered(listed, tmp_path)
        assert len(sweep.sweep_with(trials=10, **keys)) == sweep.sweep.target == count
        assert words in sweep.said[-1]
    assert (
        len(Steered(listed, tmp_path).sweep_with(trials=10, direction=sweep.sweep.directions)) == 10
    )


def test_a_request_still_runs_after_the_target(tmp_path):
    Steered(listed, tmp_path).sweep_with(trials=10, target=4)
    leave(tmp_path, action="retry", numbers=[0])
    assert len(Steered(listed, tmp_path).sweep_with(trials=10, target=4)) == 3


def test_with_several_objectives_one_trial_must_meet_all_and_the_front_is_the_best():
    end = EarlyEnd(Settings(target=[1, 9], patience=2), ["minimize", "maximize"])
    reasons = []
    for number, values in enumerate([None, None, [1, 5], [2, 9], [2, 9], [3, 1], [1, 9]]):
        end.add(TrialRecord(number=number, state="COMPLETE" if values else "FAIL", values=values))
        reasons.append(end.reason)
    assert reasons[:5] == [None] * 5
    assert "since trial 3" in reasons[5] and "Trial 6 has reached" in reasons[6]


def test_an_infeasible_trial_reaches_no_target():
    end = EarlyEnd(Settings(target=0), ["minimize"])
    end.add(TrialRecord(number=0, state="COMPLETE", values=[-1], feasible=False))
    assert end.reason is None
    end.add(TrialRecord(number=1, state="COMPLETE", values=[0]))
    assert end.reason


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"target": [1, 2]}, "target: has 2 value"),
        ({"target": "low"}, "target"),
        ({"patience": 0}, "patience"),
        ({"prune_by": 1}, "prune_by: is 1"),
    ],
)
def test_a_key_that_does_not_fit_is_refused_before_any_trial(keys, words):
    with pytest.raises(freshsweep.ConfigError, match=words):
        freshsweep.Config(objective="a:b", **keys)
    with pytest.raises(freshsweep.ConfigError, match=words):
        freshsweep.optimize(optuna.create_study(), listed, 1, **keys)


def test_target_names_the_file_only_where_nothing_else_does(tmp_path):
    (file := tmp_path / "a.yaml").write_text("objective: os:getcwd")
    assert freshsweep.load_config(target=file, overrides=["trials=3"]).trials == 3
    assert freshsweep.load_config(file, target=0.5).target == 0.5
