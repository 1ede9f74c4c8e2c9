import itertools
import pickle
import threading

import optuna
import pytest
from optuna.distributions import FloatDistribution

from freshsweep import ConfigError
from freshsweep.orchestrator.opening import open_study
from freshsweep.orchestrator.study.answers import Responder
from freshsweep.storage.optuna_compat import study_id, was_stopped
from freshsweep.trials.forwarding import ForwardingTrial
from freshsweep.trials.link import LINK
from freshsweep.views.terminal.live import LiveDisplay
from freshsweep.wire import calls
from freshsweep.wire.messages import Call

UNIT = FloatDistribution(0, 1)


class Attempt:
    """Asks a responder as a worker would, and unpacks the replies."""

    def __init__(self, run, trial, check=lambda *_: None):
        self._responder = Responder(trial, run.mirror, check)
        self._ids = itertools.count(1)

    def send(self, request, rank=0):
        payload = request if isinstance(request, bytes) else pickle.dumps(request)
        call = Call(
            (0, 1), rank, next(self._ids), payload, not isinstance(request, calls.ReportStep)
        )
        return [(r.rank, r.id, *pickle.loads(r.payload)) for r in self._responder.respond(call)]

    def ask(self, request, rank=0):
        ((*_, value, error),) = self.send(request, rank)
        return error or value


@pytest.fixture
def run(tmp_path):
    pruner = optuna.pruners.ThresholdPruner(upper=1.0)
    study = optuna.create_study(study_name="s", storage=f"sqlite:///{tmp_path}/db", pruner=pruner)
    with open_study(study, tmp_path, LiveDisplay(bar=False), 0) as run:
        yield run


@pytest.fixture
def trial(run):
    return run.study.ask()


def test_a_suggestion_is_in_the_database_before_its_reply_and_the_same_for_every_rank(
    run, trial, tmp_path
):
    attempt = Attempt(run, trial)
    value = attempt.ask(calls.Suggest("x", UNIT), rank=1)
    stored = optuna.load_study(study_name="s", storage=f"sqlite:///{tmp_path}/db")
    assert stored.trials[0].params == {"x": value}
    assert attempt.ask(calls.Suggest("x", UNIT)) == value


def test_only_rank_0_writes(run, trial):
    attempt, study = Attempt(run, trial), study_id(run.study)
    for rank in (0, 1):
        assert attempt.send(calls.ReportStep(0.5, step=rank), rank) == []
        attempt.ask(calls.SetUserAttr("by", rank), rank)
        attempt.ask(calls.UseStorage("set_study_user_attr", (study, "by", rank), {}), rank)
    (stored,) = run.study.trials
    assert (stored.intermediate_values, stored.user_attrs) == ({0: 0.5}, {"by": 0})
    assert attempt.ask(calls.UseStorage("get_study_user_attrs", (study,), {}), 1) == {"by": 0}


def test_each_rank_hears_rank_0s_answers_on_pruning_in_their_order(run, trial):
    attempt = Attempt(run, trial)
    assert attempt.send(calls.ShouldPrune(), rank=1) == []
    assert attempt.send(calls.ShouldPrune()) == [(1, 1, False, None), (0, 2, False, None)]
    attempt.send(calls.ReportStep(2.0, 0))
    assert attempt.ask(calls.ShouldPrune()) is True
    assert [attempt.ask(calls.ShouldPrune(), rank) for rank in (2, 2, 1)] == [False, True, True]


def test_another_attempt_is_not_pruned_before_it_has_passed_the_last_ones_step(run, trial):
    Attempt(run, trial).send(calls.ReportStep(2.0, 1))
    again, verdicts = Attempt(run, trial), []
    for step in range(3):
        again.send(calls.ReportStep(3.0, step))
        verdicts.append(again.ask(calls.ShouldPrune()))
    assert verdicts == [False, False, True]
    assert run.study.trials[0].intermediate_values == {0: 3.0, 1: 2.0, 2: 3.0}


def test_the_study_can_be_read_and_stopped(run, trial):
    attempt = Attempt(run, trial)
    pruner = pickle.loads(attempt.ask(calls.ReadAttribute("study", "pruner")).payload)
    assert isinstance(pruner, optuna.pruners.ThresholdPruner)
    assert attempt.ask(calls.StopStudy()) is None and was_stopped(run.study)


def test_a_step_that_counts_tokens_is_judged(run, trial):
    attempt = Attempt(run, trial)
    attempt.send(calls.ReportStep(2.0, 10**12))
    assert attempt.ask(calls.ShouldPrune()) is True


def test_the_relative_search_space_is_that_of_optunas_trial(run, monkeypatch):
    run.study.sampler = optuna.samplers.TPESampler(multivariate=True)
    run.study.tell(run.study.ask({"x": UNIT}), 0.0)
    attempt = Attempt(run, trial := run.study.ask())
    monkeypatch.setattr(LINK, "call", attempt.ask)
    far = object.__new__(ForwardingTrial)
    assert far.relative_search_space == trial.relative_search_space
    attempt.ask(calls.Suggest("x", UNIT))
    assert far.relative_search_space == {"x": UNIT}


def test_a_trials_mistake_goes_back_to_the_trial(run, trial):
    attempt, run.study.lock = Attempt(run, trial), threading.Lock()
    assert isinstance(attempt.ask(calls.SetUserAttr("k", object())), TypeError)
    assert isinstance(attempt.ask(b"cno_such_module\nThing\n."), ModuleNotFoundError)
    assert "pickle" in str(attempt.ask(calls.ReadAttribute("study", "lock")))


def test_the_sweeps_own_trouble_is_raised_in_the_driver(run, trial):
    def refuse(name, distribution):
        raise ConfigError(f"{name} has changed")

    with pytest.raises(ConfigError, match="x has changed"):
        Attempt(run, trial, refuse).send(calls.Suggest("x", UNIT))
