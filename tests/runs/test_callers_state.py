"""What the program that calls `optimize` has set up, as its trials see it."""

import json
import os

import pytest

from tests.conftest import ROOT

QUIET = {
    "PYTHONPATH": os.pathsep.join([str(ROOT), "site-packages", os.environ.get("PYTHONPATH", "")]),
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def told_by(cli, script, *arguments):
    done = cli.python(cli.write("main.py", script), *arguments, env=QUIET)
    assert done.returncode == 0, done.stderr
    assert cli.processes() == []
    lines = (cli.folder / "told.jsonl").read_text().splitlines()
    return dict(map(json.loads, lines)) | {"stderr": done.stderr, "folder": cli.folder}


LIBRARY = """
import ctypes

SCALE, MODELS, _MODE = 1, {}, {"fast": False}

def configure(fast):
    _MODE["fast"] = fast

def register(cls):
    MODELS[cls.__name__] = cls
    return cls

def set_native_mask(mask):
    ctypes.CDLL(None).umask(mask)
"""

SETUP = """
import logging, multiprocessing, sys, warnings
import gymnasium as gym, joblib, pandas as pd, sklearn, torch
from absl import app, flags
from loguru import logger
from omegaconf import OmegaConf
import plugin, unheard_of, helper
from tests.support.caller import sweep, tell

RATE = flags.DEFINE_float("rate", 0.1, "")
RESULTS = open("results.txt", "w")
logging.basicConfig(filename="train.log", level=logging.INFO, format="%(message)s", force=True)
logger.remove()
logger.add("loguru.log", format="{message}")
gym.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=20)
OmegaConf.register_new_resolver("double", lambda x: 2 * x)
pd.options.display.max_rows = 7
warnings.filterwarnings("error", "fatal")
unheard_of.SCALE = 10
unheard_of.set_native_mask(0o077)

@unheard_of.register
class Net:
    pass

def set_up():
    sklearn.set_config(transform_output="pandas")
    unheard_of.configure(fast=True)
    multiprocessing.set_start_method("spawn")

def seen():
    return [
        gym.spec("Short-v0").max_episode_steps, OmegaConf.create({"a": "${double:2}"}).a,
        sklearn.get_config()["transform_output"], pd.get_option("display.max_rows"),
        multiprocessing.get_start_method(), joblib.parallel.get_active_backend()[1],
        any(how == "error" and text and text.match("fatal") for how, text, *_ in warnings.filters),
        RATE.value, flags.FLAGS.rate, "plugin" in sys.modules,
        unheard_of.SCALE, unheard_of._MODE, unheard_of.MODELS["Net"] is Net,
    ]

def objective(trial):
    trial.set_user_attr("seen", seen())
    logging.info("trial %d", trial.number)
    logger.info("trial {}", trial.number)
    helper.say("helper")
    print("trial", trial.number, file=RESULTS)
    return 0

def main(arguments):
    set_up()
    print("head", file=RESULTS)
    with joblib.parallel_config(n_jobs=3):
        tell("forked", sweep(objective))
        print("between", file=sys.stderr)
        torch.cuda.is_initialized = lambda: True
        tell("shipped", sweep(objective))
        tell("own", seen())
    pd.set_option("display.width", 200)
    print("tail", file=RESULTS)
    RESULTS.close()

app.run(main)
"""


@pytest.fixture(scope="module")
def setup(shared_cli):
    shared_cli.write("site-packages/unheard_of.py", LIBRARY)
    shared_cli.write("site-packages/plugin.py", "")
    shared_cli.write("helper.py", "from loguru import logger\ndef say(text): logger.info(text)")
    return told_by(shared_cli, SETUP, "--rate=0.5")


@pytest.mark.parametrize("way", ["forked", "shipped"])
def test_a_trial_sees_the_callers_setup_and_none_of_it_is_a_finding(setup, way):
    expected = [20, 4, "pandas", 7, "spawn", 3, True, 0.5, 0.5, True, 10, {"fast": True}, True]
    assert setup["own"] == expected
    assert [record["user_attrs"]["seen"] for record in setup[way]] == [expected] * 2
    assert [record["findings"] for record in setup[way]] == [[], []]


def test_the_callers_logs_get_each_line_once(setup):
    def lines(name):
        return (setup["folder"] / name).read_text().splitlines()

    assert lines("train.log") == ["trial 0", "trial 1"] * 2
    assert lines("loguru.log") == ["trial 0", "helper", "trial 1", "helper"] * 2
    assert lines("results.txt") == ["head", *["trial 0", "trial 1"] * 2, "tail"]


def test_without_a_fork_the_reason_and_what_may_be_lost_are_said_first(setup):
    forked, _, shipped = setup["stderr"].partition("between\n")
    assert "Warning" not in forked and "forks of this program" not in forked
    assert "because it has started CUDA" in shipped
    [warning] = [line for line in shipped.splitlines() if line.startswith("Warning")]
    assert "the effect of `unheard_of.set_native_mask` (main.py:20). Move" in warning


HABITS = """
import atexit, collections, gzip, mmap, multiprocessing, os, signal, socket, sqlite3
import tempfile, threading
from concurrent.futures import ThreadPoolExecutor
import joblib, numpy as np, optuna, psutil, sqlalchemy, torch, tqdm
import freshsweep
from freshsweep.config import make_settings
from freshsweep.workers.snapshot.obstacles import first_obstacle
from tests.support.caller import sweep, tell

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Or backward() would start CUDA.

def obstacle(name, objective=print, **keys):
    freshsweep.system.open_files.flush_files()
    tell(name, first_obstacle(objective, make_settings(**keys)))

with ThreadPoolExecutor(1, "loader") as pool:
    pool.submit(int).result()
    obstacle("thread")
    try:
        sweep(lambda trial: pool.submit(int).result())
    except freshsweep.Refused as refusal:
        tell("refused", str(refusal))
with gzip.open("archive.gz", "wt") as archive:
    obstacle("archive")
with mmap.mmap(-1, 4096):
    obstacle("shared")
obstacle("cap", host_memory="100MiB")
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
served = server.accept()[0]
obstacle("connection", lambda trial: client.send(b"x"))

# All of this is safe to fork.
(torch.ones(300, 300, requires_grad=True) @ torch.ones(300, 300)).sum().backward()
np.ones((300, 300)) @ np.ones((300, 300))
list(tqdm.tqdm([1], file=open(os.devnull, "w")))
joblib.Parallel(2)(joblib.delayed(abs)(n) for n in range(2))
(finished := threading.Thread()).start()
finished.join()
(child := multiprocessing.get_context("fork").Process(target=signal.pause, daemon=True)).start()
scratch = tempfile.TemporaryDirectory()
atexit.register(tell, "exited", os.getpid())
engine = sqlalchemy.create_engine("sqlite:///notes.db")
with engine.begin() as connection:
    connection.exec_driver_sql("create table notes (trial)")
with open("rows.bin", "wb") as file:
    file.write(b"abcdef")
ROWS = open("rows.bin", "rb", buffering=0)
ROWS.read(1)
POOLED = collections.deque([client])
DATA = torch.zeros(3)

@freshsweep.cache
def loaded():
    tell(f"loaded {os.getpid()}", None)
    return torch.rand(1).item()

def objective(trial):
    with engine.begin() as connection:
        connection.exec_driver_sql(f"insert into notes values ({trial.number})")
    list(tqdm.tqdm([1]))
    trial.set_user_attr("seen", [
        ROWS.read(2).decode(), POOLED[0].recv(1).decode(), DATA.add_(1).sum().item(),
        torch.get_num_threads(), (torch.ones(300, 300) @ torch.ones(300, 300))[0, 0].item(),
        joblib.Parallel(2)(joblib.delayed(abs)(-n) for n in range(2)), loaded(),
    ])
    return 0

served.send(b"y")
tell("habits", sweep(objective, cpus=2))
tell("after", [
    child.is_alive(), os.path.isdir(scratch.name), client.recv(1).decode(), ROWS.read(1).decode(),
    DATA.sum().item(), sqlite3.connect("notes.db").execute("select * from notes").fetchall(),
    joblib.Parallel(2)(joblib.delayed(abs)(-n) for n in range(2)),
])
tell("caller", os.getpid())
tell("audited", sweep(lambda trial: 0, isolation="audited"))
tell("ranks", sweep(lambda trial: int(os.environ["WORLD_SIZE"]) + DATA.numel(), 1, ranks=2))

def kills(generations, caller=os.getpid()):
    def objective(trial):
        if freshsweep.attempt() == 1:
            above = [parent.pid for parent in psutil.Process().parents()]
            os.kill(above[: above.index(caller)][generations], signal.SIGKILL)
            signal.pause()
        return len(DATA)
    return objective

tell("template killed", sweep(kills(0), 1))
try:
    sweep(kills(2), 1)
except freshsweep.Halted as halt:
    tell("snapshot killed", str(halt))
"""


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    from tests.conftest import Cli

    cli = Cli(tmp_path_factory.mktemp("habits"))
    yield told_by(cli, HABITS)
    cli.close()


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("thread", 'it runs a thread ("loader_0")'),
        ("archive", "/archive.gz"),
        ("shared", "it has mapped shared memory for writing"),
        ("cap", "would count toward host_memory"),
        ("connection", "`client` is an open connection"),
    ],
)
def test_what_a_fork_would_lose_or_share_is_named(habits, case, reason):
    assert reason in habits[case]


def test_what_can_be_neither_forked_nor_sent_is_refused_with_both_reasons(habits):
    assert "`pool." in habits["refused"] and "loader_0" in habits["refused"]


def test_each_trial_starts_from_the_same_state_of_a_busy_caller(habits):
    first, second = (record["user_attrs"]["seen"] for record in habits["habits"])
    assert first == second and first[:-1] == ["bc", "", 3.0, 2, 300.0, [0, 1]]
    assert "forks of this program" not in habits["stderr"]
    assert sum(name.startswith("loaded ") for name in habits) == 1


def test_the_trials_leave_all_that_is_the_callers_as_it_was(habits):
    assert habits["after"] == [True, True, "y", "b", 0.0, [[0], [1]], [0, 1]]
    assert habits["exited"] == habits["caller"]
    assert (habits["folder"] / "told.jsonl").read_text().count('"exited"') == 1


def test_a_fork_of_the_caller_can_be_audited_and_be_a_rank(habits):
    assert [record["findings"] for record in habits["audited"]] == [[], []]
    assert [record["worker"]["trials_before"] for record in habits["audited"]] == [0, 1]
    assert habits["ranks"][0]["values"] == [5]


def test_a_dead_template_is_replaced_and_a_dead_snapshot_is_named(habits):
    [record] = habits["template killed"]
    assert (record["values"], record["attempts"]) == ([3], 2)
    assert "the fork of your program that trials start from has died" in habits["snapshot killed"]


TRACKED = """
import glob, os, warnings
import mlflow, optuna, wandb
from optuna_integration import MLflowCallback, WeightsAndBiasesCallback
from tests.support.caller import sweep, tell

warnings.simplefilter("ignore")
flow = MLflowCallback(tracking_uri=f"file:{os.getcwd()}/mlruns")
tracker = WeightsAndBiasesCallback(wandb_kwargs={"project": "demo"}, as_multirun=True)

@flow.track_in_mlflow()
@tracker.track_in_wandb()
def objective(trial):
    wandb.summary["in the trial"] = trial.number
    mlflow.log_metric("in the trial", trial.number)
    return trial.suggest_float("x", 0, 1)

def peek(study, trial):
    tell(f"summary {trial.number}", wandb.summary["in the trial"])

tell("records", sweep(objective, callbacks=[peek, tracker, flow]))
tell("wandb", [len(glob.glob("wandb/offline-run-*")), wandb.run])
runs = mlflow.search_runs(search_all_experiments=True, output_format="list")
tell("mlflow", [sorted(run.data.metrics) for run in runs])

with wandb.init(project="demo") as run:
    sweep(lambda trial: wandb.log({f"trial {trial.number}": 1}) or 0)
    tell("one run", [key for key in sorted(run.summary.keys()) if key.startswith("trial")])
wandb.teardown()
"""


def test_trackers_get_one_run_for_each_trial_or_share_the_callers(cli):
    told = told_by(cli, TRACKED)
    assert told["wandb"] == [2, None] and [told["summary 0"], told["summary 1"]] == [0, 1]
    assert told["mlflow"] == [["in the trial", "value"]] * 2
    assert [record["findings"] for record in told["records"]] == [[], []]
    assert told["one run"] == ["trial 0", "trial 1"]


SEARCH = """
import os, warnings
import optuna, torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
import freshsweep
from tests.support.caller import tell

def model_init():
    inner = optuna.create_study()
    inner.optimize(lambda trial: os.getpid(), n_trials=1)
    tell(f"model {os.getpid()}", inner.best_value)
    return GPT2LMHeadModel(GPT2Config(vocab_size=20, n_layer=1, n_head=1, n_embd=8))

def space(trial):
    return {"learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-1, log=True)}

def search(name):
    sampler, storage = optuna.samplers.RandomSampler(0), optuna.storages.InMemoryStorage()
    trainer.hyperparameter_search(
        space, n_trials=2, backend="optuna", sampler=sampler, storage=storage, study_name=name
    )
    records = freshsweep.records(optuna.load_study(study_name=name, storage=storage))
    tell(name, [[record.values, len(record.findings), bool(record.worker)] for record in records])

rows = [{"input_ids": torch.arange(5), "labels": torch.arange(5)}] * 4
args = TrainingArguments("out", max_steps=2, report_to=[], save_strategy="no", use_cpu=True)
trainer = Trainer(model_init=model_init, args=args, train_dataset=rows, eval_dataset=rows)
with freshsweep.isolated(trial_timeout="5m"):
    search("isolated")
search("plain")
with warnings.catch_warnings(record=True) as caught, freshsweep.isolated():
    pass
tell("unused", str(caught[0].message))
"""


def test_a_trainers_search_is_isolated_and_finds_what_it_finds_alone(cli):
    told = told_by(cli, SEARCH)
    assert told["isolated"] == [[values, 0, True] for values, _, _ in told["plain"]]
    assert not any(has_worker for *_, has_worker in told["plain"])
    models = {int(name.split()[1]): pid for name, pid in told.items() if name.startswith("model")}
    assert len(models) == 3 and all(map(float.__eq__, models.values(), models))
    assert "no trial was isolated" in told["unused"]


def test_isolated_checks_its_keys_at_once():
    import optuna

    import freshsweep

    before = optuna.Study.optimize
    with pytest.raises(freshsweep.ConfigError, match="trial_timeout"):
        freshsweep.isolated(trial_timout=1).__enter__()
    assert optuna.Study.optimize is before


ON_A_GPU = """
import logging, sys
import optuna, torch
import freshsweep
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from tests.support.caller import sweep, tell

DEVICE = "cuda" if torch.cuda.is_available() and torch.cuda.device_count() else "cpu"
DATA = torch.ones(8, 8)
torch.manual_seed(0)
logging.getLogger().setLevel(7)

def objective(trial):
    return (DATA.to(DEVICE) @ torch.ones(8, 8, device=DEVICE)).sum() + logging.getLogger().level

with torch.device(DEVICE):
    tell("asked", sweep(objective, 3))
tell("started by then", torch.cuda.is_initialized())
print("between", file=sys.stderr)
torch._C._cuda_getDeviceCount()
tell("counted", sweep(objective))
DATA = DATA.cuda()
tell("started", sweep(objective))

def model_init():
    return GPT2LMHeadModel(GPT2Config(vocab_size=20, n_layer=1, n_head=1, n_embd=8))

def search():
    space = lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-1)}
    sampler = optuna.samplers.RandomSampler(0)
    return trainer.hyperparameter_search(space, n_trials=2, backend="optuna", sampler=sampler)

rows = [{"input_ids": torch.arange(5), "labels": torch.arange(5)}] * 4
args = TrainingArguments("out", max_steps=2, report_to=[], save_strategy="no", bf16=True)
trainer = Trainer(model_init=model_init, args=args, train_dataset=rows, eval_dataset=rows)
with freshsweep.isolated():
    isolated = search()
tell("searches", [isolated.objective, search().objective])
"""


@pytest.mark.gpu
def test_a_caller_is_forked_until_it_has_started_cuda(cli):
    told = told_by(cli, ON_A_GPU)
    before, _, after = told["stderr"].partition("between\n")
    assert "forks of this program" not in before and not told["started by then"]
    assert after.count("because it has started CUDA") == 3
    for way in ("asked", "counted", "started"):
        assert {record["values"][0] for record in told[way]} == {519}
        assert all(record["memory"]["gpu_peak_allocated_bytes"] for record in told[way])
    assert told["searches"][0] == pytest.approx(told["searches"][1])
    assert after.count("import: CUDA") == 1 and "Keep them on the CPU" in after
