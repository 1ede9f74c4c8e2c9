"""Real populations: a script on a cluster whose driver is killed, and a function."""

import json
import subprocess

import pytest

from freshsweep.config import load_config
from freshsweep.storage.lookup import find_sweep
from tests.conftest import ROOT
from tests.support.cluster import Cluster
from tests.support.local_runs import run_locally
from tests.support.populations import UNIT, assert_descent, assert_whole, line_in, with_files

SCRIPT = """
import json, os, random, sys, time
from pathlib import Path

x, folder, number = float(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
line = json.loads((folder / "line.json").read_text()) if (folder / "line.json").exists() else []
total = float((folder / "total").read_text()) if line else 0.0
assert int(sys.argv[4]) == 3 * (len(line) + 1)
for step in range(3):
    print(f"loss={(total := total - x * random.random())}")
(folder / "total").write_text(repr(total))
(folder / "line.json").write_text(json.dumps([*line, number]))
if number in (1, 4) and not Path(f"crashed-{number}").exists():
    Path(f"crashed-{number}").touch()
    os.abort()
while len(line) == 2 and not Path("open").exists():
    Path("saved-on-" + os.environ["NODE"]).touch()
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def records(shared_cli):
    """Trials crash, and the driver is killed, when a checkpoint is saved but no result stored."""
    cli = shared_cli
    cli.write("train.py", SCRIPT)
    config = {
        "command": ["python", "train.py", "{x}", "{trial_dir}", "{trial}", "{3*segments}"],
        "metric": r"loss=(\S+)",
        "space": {"x": UNIT},
        "pruner": {"name": "threshold", "lower": 0},
        "population": {"size": 3, "generations": 3},
        "keep": 1,
    }
    cli.write("s.json", json.dumps(config))
    with Cluster() as cluster:
        for node in "ab":
            cluster.add(cpus=1, gpus=0, env={"NODE": node})
        driver = cli.start("run", "s.json", env=cluster.client_env)
        cli.until(lambda: all((cli.folder / f"saved-on-{node}").exists() for node in "ab"))
        driver.kill()
        cli.finish(driver)
        cli.until(lambda: not cli.processes(), 15)
        (cli.folder / "open").touch()
        done = cli.ok("run", "s.json", "population.generations=4", env=cluster.client_env)
    assert "12 of 12 trials finished" in done.stdout and "keep freed" in done.stdout
    return find_sweep(cli.folder / "sweeps/s").read().records


def test_each_segment_is_trained_once_whatever_happens_to_its_attempts(shared_cli, records):
    folder = shared_cli.folder / "sweeps/s"
    assert_whole(records, 3, 4)
    assert {one.outcome for one in records} == {"complete"}
    assert sorted(one.attempts for one in records) == [1] * 8 + [2] * 4
    assert_descent(records, folder)
    assert [len(line_in(folder / f"trials/{number}")) for number in with_files(folder)] == [4] * 3


def test_replay_follows_the_lineage_and_confirm_declines(shared_cli, records):
    replayed = shared_cli.ok("replay", "s.json", "best")
    assert "continues 3 other(s)" in replayed.stderr and "same result" in replayed.stdout
    declined = shared_cli("confirm", "s.json")
    assert declined.returncode == 2 and "whole lineage" in declined.stderr


def test_replay_says_where_a_lineage_breaks(shared_cli, records):
    shared_cli.write("train.py", SCRIPT + "assert len(line) != 1")
    replayed = shared_cli("replay", "s.json", "best")
    shared_cli.write("train.py", SCRIPT)
    best = min(records, key=lambda one: one.values)
    broken = records[best.parent].parent
    assert replayed.returncode == 1
    assert f"first differs at trial {broken}: {records[broken].values[0]!r} then" in replayed.stdout
    assert f"Trial {best.number} cannot run, since trial {broken}" in replayed.stdout


@pytest.mark.parametrize(
    "keys", [{"gpus": 0}, pytest.param({"gpus": 1, "per_gpu": 2}, marks=pytest.mark.gpu)]
)
def test_the_example_learns_from_generation_to_generation(tmp_path, keys):
    population, enqueue = {"size": 2, "generations": 3}, [{"lr": 0.003}, {"lr": 0.0001}]
    keys |= {"dir": tmp_path, "seed": 0, "population": population, "enqueue": enqueue}
    records = run_locally(load_config(str(ROOT / "configs/digits_population.yaml"), **keys))
    best = [max(r.values[0] for r in records if r.generation == g) for g in range(3)]
    assert best == sorted(best) and best[2] > best[0] + 0.05
    assert {bool(one.memory.gpu_peak_allocated_bytes) for one in records} == {bool(keys["gpus"])}
    assert [one.findings for one in records] == [[]] * 6


ON_A_SMALL_DISK = """
import os, optuna, freshsweep

def objective(trial):
    x, file = trial.suggest_float("x", 0, 1), freshsweep.trial_dir() / "model.pt"
    steps = file.read_bytes()[0] + 1 if file.exists() else 1
    with open(file, "r+b" if file.exists() else "wb") as checkpoint:
        checkpoint.write(bytes([steps]) * (2 << 20))
    return x - steps

study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
keys = {"dir": "small/sweep", "population": {"size": 2, "generations": 4}}
try:
    freshsweep.optimize(study, objective, **keys)
except freshsweep.Halted as error:
    print(error)
freshsweep.optimize(study, objective, keep=1, **keys)
print([(r.outcome, round(r.params["x"] - r.values[0])) for r in freshsweep.records(study)])
"""


def test_a_full_disk_costs_no_trial_and_the_key_that_it_names_is_the_cure(cli):
    mount = "mount -t tmpfs -o size=13m small small"
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    (cli.folder / "small").mkdir()
    if subprocess.run([*private, "true"], cwd=cli.folder, check=False).returncode:
        pytest.skip("needs the right to mount a small disk")
    done = cli.python(cli.write("sweep.py", ON_A_SMALL_DISK), prefix=private)
    assert done.returncode == 0, done.stderr
    halt, outcomes = done.stdout.splitlines()
    assert halt.startswith("Trial 6 cannot go on") and halt.endswith("keep=3.")
    assert outcomes == str([("complete", 1 + number // 2) for number in range(8)])
