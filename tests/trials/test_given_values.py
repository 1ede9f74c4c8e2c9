"""What an objective gets when it suggests a parameter that `space` has given it."""

import pickle
import warnings

import optuna
import pytest

from freshsweep.trials.forwarding import ForwardingStudy, ForwardingTrial
from freshsweep.wire.messages import Task
from tests.support.messages import plan

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")


def trial_with(*choices):
    """Its parameter x is the first choice."""
    with warnings.catch_warnings(action="ignore"):
        distributions = {"x": optuna.distributions.CategoricalDistribution(choices)}
    frozen = optuna.create_trial(value=0, params={"x": choices[0]}, distributions=distributions)
    return ForwardingTrial(ForwardingStudy(plan()), Task((0, 1), 0, pickle.dumps(frozen)))


def test_a_constant_pins_any_kind_of_suggestion():
    assert trial_with(3).suggest_int("x", 10, 100) == 3
    assert trial_with(0.5).suggest_float("x", 1e-5, 1, log=True) == 0.5
    assert trial_with("b").suggest_categorical("x", ["a", "b"]) == "b"
    assert trial_with([1, 2]).suggest_categorical("x", [(3,), (1, 2)]) == (1, 2)


@pytest.mark.parametrize("value", [2.5, "2", True, [2]])
def test_a_constant_is_never_turned_into_another_value(value):
    with pytest.raises(ValueError, match='The space fixes "x"'):
        trial_with(value).suggest_int("x", 1, 3)


def test_changing_a_value_changes_nothing_else():
    choices = [{"sizes": [1]}, {"sizes": [2]}]
    trial = trial_with(*choices)
    trial.suggest_categorical("x", choices)["sizes"].append(9)
    trial.params["x"]["sizes"].append(9)
    assert trial.suggest_categorical("x", choices) == trial.params["x"] == {"sizes": [1]}
    assert choices == [{"sizes": [1]}, {"sizes": [2]}]
