"""Every snippet of docs/migrating.md runs, with fewer trials than the page has."""

import re
import shutil
from pathlib import Path

import optuna
import pytest

from freshsweep import load_config
from freshsweep.orchestrator.pool.ray import embedded
from tests.support.local_runs import run_locally

PAGE = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
(
    OPTUNA,
    OPTUNA_AFTER,
    TUNE,
    TUNE_OBJECTIVE,
    TUNE_CONFIG,
    WANDB_FILE,
    WANDB_CONFIG,
    WANDB_SCRIPT,
    HYDRA_FILE,
    HYDRA_CONFIG,
    HYDRA_SCRIPT,
) = re.findall(r"```\w*\n(.*?)```", PAGE, re.DOTALL)
TRAIN = """
def train(lr, width):
    yield 0.0
    yield lr + width
"""


def check(trials):
    """For each trial, its parameters and its value."""
    assert trials
    assert all(value == params["lr"] + params["width"] for params, value in trials)


def check_run(cli, name):
    config = load_config(cli.folder / name, trials=2, gpus=0, dir=cli.folder / "sweep")
    records = run_locally(config)
    assert len(records) == 2 and {record.outcome for record in records} <= {"complete", "pruned"}
    check([(record.params, *record.values) for record in records if record.outcome == "complete"])


def printed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return eval(done.stdout.rpartition("Trials: ")[2].partition("\n")[0])


def test_optuna():
    names = {"optuna": optuna}
    exec(TRAIN + OPTUNA, names)
    trials = names["study"].trials
    assert len(trials) == 50
    check([(trial.params, trial.value) for trial in trials[:5]])


def test_optuna_with_the_last_line_changed(cli):
    before = "".join(OPTUNA.splitlines(keepends=True)[:-1])
    show = "print('Trials:', [(trial.params, trial.value) for trial in study.trials])"
    script = f"import optuna, freshsweep\n{TRAIN}{before}{OPTUNA_AFTER.replace('50', '2')}{show}"
    check(printed(cli.python(cli.write("tune.py", script))))


def test_ray_tune(cli):
    """On a Ray that is set up as the embedded one is, which asks nothing of the network."""
    start = (
        "import ray\nray.init(address='local', num_cpus=2, num_gpus=2, resources={'TPU': 0},"
        " include_dashboard=False, object_store_memory=80 << 20)\n"
    )
    sweep = TUNE.replace("=50", "=2").replace("tune.Tuner(", "results = tune.Tuner(")
    show = "print('Trials:', [(one.config, one.metrics['training_iteration']) for one in results])"
    scratch = embedded.make_scratch()
    try:
        script = cli.write("before.py", start + TRAIN + sweep + show)
        trials = printed(cli.python(script, env=embedded.variables(scratch)))
    finally:
        cli.close()
        shutil.rmtree(scratch, ignore_errors=True)
    assert [(sorted(config), reports) for config, reports in trials] == [(["lr", "width"], 2)] * 2


def test_in_place_of_ray_tune(cli):
    cli.write("train.py", f"import freshsweep\n{TRAIN}{TUNE_OBJECTIVE}")
    cli.write("sweep.yaml", TUNE_CONFIG)
    check_run(cli, "sweep.yaml")


@pytest.mark.parametrize(
    ("library", "file", "config", "script"),
    [
        ("wandb", WANDB_FILE, WANDB_CONFIG, WANDB_SCRIPT),
        ("hydra", HYDRA_FILE, HYDRA_CONFIG, HYDRA_SCRIPT),
    ],
    ids=["wandb", "hydra"],
)
def test_a_sweep_file_is_converted_and_runs(cli, monkeypatch, library, file, config, script):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    cli.write("train.py", f"import freshsweep, {library}\n{TRAIN}{script}")
    cli.write("config.yaml", "{lr: 0, width: 0}")
    done = cli.ok("convert", cli.write("theirs.yaml", file))
    assert re.sub(r"(?m)^#.*\n", "", done.stdout) == config
    assert done.stderr.startswith("To fill in:\n  metric: ")
    cli.write("converted.yaml", done.stdout)
    check_run(cli, "converted.yaml")
