"""`freshsweep.optimize` beside `study.optimize`, called as a script calls it."""

import json
import shutil

import pytest

from freshsweep.orchestrator.pool.ray import embedded
from tests.conftest import ROOT, Cli

PARITY = """
import json, warnings
import optuna
from optuna.pruners import MedianPruner
from optuna.samplers import NSGAIISampler, TPESampler
import freshsweep

warnings.simplefilter("ignore")

class Unlucky(Exception):
    pass

def single(trial):
    x = trial.suggest_float("x", -5, 5)
    if trial.suggest_categorical("kind", ["deep", "flat"]) == "deep":
        x += trial.suggest_int("layers", 1, 4) / 10
    trial.set_user_attr("seen", len(trial.study.get_trials(deepcopy=False)))
    trial.set_constraint("small", x - 3)
    if trial.number == 24:
        trial.study.stop()
    if trial.number == 7:
        raise Unlucky
    for step in range(5):
        trial.report(x * x + 1 / (step + 1), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return float("nan") if trial.number == 9 else x * x

def double(trial):
    x, y = trial.suggest_float("x", 0, 5), trial.suggest_float("y", 1e-3, 3, log=True)
    trial.set_user_attr("over", x + y - 4)
    return x * x + y, (x - 2) ** 2 - y

def studies(storage):
    def create(name, **options):
        return optuna.create_study(study_name=name, storage=storage, **options)
    tpe = create("tpe", sampler=TPESampler(seed=1), pruner=MedianPruner(n_startup_trials=2))
    tpe.enqueue_trial({"x": 1.5, "kind": "flat"}, user_attrs={"why": "a hunch"})
    tpe.enqueue_trial({"kind": "deep"})
    yield tpe, single
    over = lambda trial: [trial.user_attrs["over"]]
    sampler = NSGAIISampler(seed=2, population_size=5, constraints_func=over)
    ways = ["minimize", "maximize"]
    yield optuna.create_study(study_name="nsga", directions=ways, sampler=sampler), double

found = {}
for way, optimize in (("optuna", optuna.Study.optimize), ("ours", freshsweep.optimize)):
    for study, objective in studies(f"sqlite:///{way}.db"):
        called = []
        def callback(study, trial):
            called.append((trial.number, trial.state.name, len(study.trials)))
            if trial.number == 27:
                study.stop()
        optimize(study, objective, n_trials=30, catch=Unlucky, callbacks=[callback])
        found.setdefault(study.study_name, {})[way] = [called, [
            [t.number, t.state.name, t.params, t.values, t.intermediate_values, t.constraints,
             {k: v for k, v in t.user_attrs.items() if not k.startswith("freshsweep.")}]
            for t in study.trials
        ]]
print(json.dumps(found))
"""


def test_a_seeded_study_gets_exactly_optunas_trials(cli):
    done = cli.python(cli.write("parity.py", PARITY))
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert {name: len(ways["ours"][1]) for name, ways in found.items()} == {
        "tpe": 25,
        "nsga": 28,
    }
    for ways in found.values():
        assert ways["ours"] == ways["optuna"]
    assert {trial[1] for trial in found["tpe"]["ours"][1]} == {"COMPLETE", "PRUNED", "FAIL"}


CALLER = """
import json, os
import optuna, torch
import freshsweep, helper

class Net(torch.nn.Linear):
    pass

class Broken(Exception):
    pass

HISTORY = []
study = optuna.create_study(
    storage="sqlite:///study.db", study_name="caller",
    sampler=optuna.samplers.TPESampler(constraints_func=lambda t: [t.user_attrs["scale"] - 99]),
)

class Objective:
    def __init__(self, offset):
        self.offset, self.calls = offset, 0

    def __call__(self, trial):
        if trial.number == 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        if trial.number == 2:
            os.abort()
        if trial.number == 4:
            raise Broken("on purpose")
        self.calls += 1
        HISTORY.append(trial.number)
        study.set_user_attr("written by", trial.number)
        torch.save(Net(1, 1), freshsweep.trial_dir() / "net.pt")
        trial.set_user_attr("scale", helper.SCALE)
        trial.set_user_attr("seen", [
            str(torch.get_default_dtype()), torch.get_float32_matmul_precision(),
            os.environ["SET_LATE"], self.calls, len(HISTORY), self.offset(),
        ])
        return 0.0

torch.set_default_dtype(torch.float64)
torch.set_float32_matmul_precision("medium")
os.environ["SET_LATE"] = "yes"
helper.SCALE, helper.MODEL = 10, Net(1, 1)
told = {}
try:
    freshsweep.optimize(study, Objective(lambda: 7), 9, retries=0, dir="out", inherit=INHERIT)
except Broken as error:
    told["raised"] = [str(error), *error.__notes__]
batches = (number for number in range(9))
try:
    freshsweep.optimize(study, lambda trial: next(batches), n_trials=1, inherit=False)
except freshsweep.Refused as error:
    told["refused"] = str(error)
told |= {"history": HISTORY, "attrs": study.user_attrs}
told["records"] = [record.model_dump() for record in freshsweep.records(study)]
study.optimize(lambda trial: trial.set_user_attr("scale", 0) or 1.0, n_trials=1)
told["afterwards"] = len(study.trials)
print(json.dumps(told))
"""


@pytest.fixture(scope="module", params=[True, False], ids=["forked", "shipped"])
def caller(request, tmp_path_factory):
    cli, inherit = Cli(tmp_path_factory.mktemp("caller")), request.param
    cli.write("helper.py", "SCALE = 1\nMODEL = None\n")
    script = f"import tests.support.caller; INHERIT = {inherit}\n{CALLER}"
    done = cli.python(cli.write("caller.py", script), env={"PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr, "inherit": inherit}


def test_the_callers_flags_environment_and_plain_globals_reach_the_trials(caller):
    for number in (0, 3):
        attrs = caller["records"][number]["user_attrs"]
        assert attrs == {"scale": 10, "seen": ["torch.float64", "medium", "yes", 1, 1, 7]}
    assert ("helper.MODEL" in caller["stderr"]) != caller["inherit"]


def test_what_a_trial_changes_stays_in_its_worker_and_is_named(caller):
    assert caller["history"] == []
    places = " ".join(finding["where"] for finding in caller["records"][0]["findings"])
    assert "HISTORY" in places and "calls" in places


def test_a_captured_study_writes_through_the_driver(caller):
    assert caller["attrs"] == {"written by": 3}


def test_only_an_exception_ends_the_call_and_it_comes_with_its_traceback(caller):
    outcomes = [record["outcome"] for record in caller["records"]]
    assert outcomes == ["complete", "oom", "crashed", "complete", "error"]
    assert caller["raised"][0] == "on purpose" and "in __call__" in caller["raised"][1]
    assert 'caller.py", line' in caller["raised"][1] and 'raise Broken("on' in caller["raised"][1]


def test_what_cannot_be_pickled_is_refused_by_name(caller):
    assert "`batches`" in caller["refused"]


def test_plain_optuna_can_go_on_with_the_study(caller):
    assert caller["afterwards"] == 6


def test_the_callers_ray_is_used_and_left_running(cli):
    script = """
    import os, ray, optuna, freshsweep
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    ray.init(address="local", num_cpus=2, num_gpus=2, include_dashboard=False, resources={"TPU": 0})
    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": [1, 2, 3]}))
    def objective(trial):
        trial.set_user_attr("devices", os.environ["CUDA_VISIBLE_DEVICES"])
        return trial.suggest_int("x", 1, 3)
    freshsweep.optimize(study, objective, n_trials=9, n_jobs=2)
    assert sorted(trial.value for trial in study.trials) == [1, 2, 3]
    assert {trial.user_attrs["devices"] for trial in study.trials} <= {"0", "1"}
    assert ray.get(ray.remote(lambda: "alive").remote()) == "alive"
    ray.shutdown()
    """
    scratch = embedded.make_scratch()
    try:
        done = cli.python(cli.write("mine.py", script), env=embedded.variables(scratch))
    finally:
        shutil.rmtree(scratch)
    assert done.returncode == 0, done.stderr
