import pickle
import random

import optuna
import pytest
from optuna import pruners

from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.opening import open_study
from freshsweep.orchestrator.study.answers import Responder
from freshsweep.orchestrator.study.one_objective import OneObjective
from freshsweep.wire.calls import ReportStep, ShouldPrune
from freshsweep.wire.messages import Call

PRUNERS = {
    "median": lambda: pruners.MedianPruner(n_startup_trials=2),
    "percentile": lambda: pruners.PercentilePruner(25, n_startup_trials=2, interval_steps=2),
    "halving": lambda: pruners.SuccessiveHalvingPruner(),
    "hyperband": lambda: pruners.HyperbandPruner(),
    "patient": lambda: pruners.PatientPruner(pruners.MedianPruner(2), patience=1),
    "threshold": lambda: pruners.ThresholdPruner(lower=0.3),
    "wilcoxon": lambda: pruners.WilcoxonPruner(p_threshold=0.2),
}
TRIALS = 16


def curve(number):
    rng = random.Random(number)
    level = rng.random()
    return [level + rng.random() / 4 for _ in range(9)]


def plain(trial):
    for step, value in enumerate(curve(trial.number)):
        trial.report(value, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return value


def run_one(run, judge):
    trial = run.study.ask()
    trial.suggest_float("x", 0, 1)  # Past its random start, TPE reads the pruned trials.
    responder = Responder(trial, run.mirror, lambda *_: None, judge=judge)
    for step, value in enumerate(curve(trial.number)):
        report = ReportStep(value, step, values=(-value, value))
        responder.respond(Call((0, 1), 0, 1, pickle.dumps(report), False))
        [reply] = responder.respond(Call((0, 1), 0, 2, pickle.dumps(ShouldPrune()), True))
        is_pruned, error = pickle.loads(reply.payload)
        assert error is None
        if is_pruned:
            break
    responder.series.save(is_last=True)
    state = optuna.trial.TrialState["PRUNED" if is_pruned else "COMPLETE"]
    run.study.tell(trial, None if is_pruned else [-value, value], state)
    return state, step


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("name", PRUNERS)
def test_a_pruner_decides_as_for_that_objective_alone_also_after_a_resume(name, tmp_path):
    alone = optuna.create_study(study_name="s", direction="maximize", pruner=PRUNERS[name]())
    alone.optimize(plain, TRIALS)
    directions = ["minimize", "maximize"]
    both = optuna.create_study(study_name="s", directions=directions, pruner=PRUNERS[name]())
    ends = []
    for _ in range(2):
        with open_study(both, tmp_path, Observer(), 0) as run:
            judge = OneObjective(both, run.mirror, 1)
            ends += [run_one(run, judge) for _ in range(TRIALS // 2)]
    assert ends == [(trial.state, trial.last_step) for trial in alone.trials]
    assert {state.name for state, _ in ends} == {"COMPLETE", "PRUNED"}
