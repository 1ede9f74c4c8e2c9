"""Logs and trial folders on nodes that see neither the project nor the sweep's folder."""

import json
import os
import subprocess

import pytest

from freshsweep.storage.lookup import find_sweep
from tests.support.waiting import until

TRAIN = """
import os, sys, time
from pathlib import Path
import freshsweep

def objective(trial):
    folder, gates = freshsweep.trial_dir(), Path(os.environ["GATES"])
    trial.set_user_attr("saved", str(folder / "state"))
    trial.study.set_user_attr("last", str(folder))
    (folder / "state").write_text("whole " * 100)
    assert Path(trial.params["data"]).read_text() == "data"
    print("trained on", os.environ["NODE"], "from attempt", freshsweep.attempt())
    if trial.number == 0:
        (folder / "deep" / "empty").mkdir(parents=True)
        (folder / "latest").symlink_to(folder / "state")
        (folder / "log.txt").write_text("not the log")
        while not (gates / "open").exists():
            freshsweep.report(1.0)
            time.sleep(0.1)
        (folder / "deep" / "last").write_text("written after the last report")
        (folder / "state").write_text("short")
    if trial.number == 1:
        raise ValueError(f"see {folder / 'state'}")
    return 1.0
"""
TORN = """
import os, time
import freshsweep

def objective(trial):
    state = freshsweep.trial_dir() / "state"
    at = list(os.fsencode(state.resolve()))
    if state.exists():
        return float(state.read_text() == "whole " * 100 and trial.user_attrs["at"] == at)
    trial.set_user_attr("at", at)
    state.write_text("whole " * 100)
    while not os.path.exists(os.environ["GATES"] + "/open"):
        freshsweep.report(0.0)
        time.sleep(0.1)
    with open(state, "w") as file:
        file.write("half")
        file.flush()
        for _ in range(10):
            freshsweep.report(0.0)
            time.sleep(0.1)
        os._exit(1)
"""
SEGMENT = """
import sys
from pathlib import Path

state = Path(sys.argv[1], "steps")
steps = int(state.read_text()) + 1 if state.exists() else 1
state.write_text(str(steps))
print(f"score={steps + float(sys.argv[2])}")
"""
PRINTING = """
import os, sys, time
from pathlib import Path

folder = Path(sys.argv[1])
for epoch in range(10_000):
    if os.path.exists(os.environ["GATES"] + "/open"):
        break
    time.sleep(0.3)
    print(f"loss={epoch}")
    (folder / "model").write_text(str(epoch))
"""


@pytest.fixture
def gates(cli, shared_disk, request):
    (folder := shared_disk / request.node.name).mkdir()
    cli.env["GATES"] = str(folder)
    return folder


def start(cli, *arguments):
    return cli.start("run", *arguments, "gpus=0", "pruner=none", "dir=s")


def test_logs_and_folders_come_home_and_the_nodes_end_clean(cluster, cli, gates):
    cli.write("train.py", TRAIN)
    data = cli.write("data.csv", "data")
    driver, home = (
        start(cli, "train.py:objective", "trials=3", "parallel=2", f"space.data.value={data}"),
        cli.folder / "s/trials",
    )
    until((home / "0/state").exists)
    follower = cli.start("logs", "s", "0", "--follow", stderr=subprocess.DEVNULL)
    assert follower.stdout.readline().startswith("trained on node")
    (gates / "open").touch()
    assert (done := cli.finish(driver)).returncode == 0, done.stderr
    assert cli.finish(follower).returncode == 0
    first, failed, last = cli.records("s")
    assert (home / "0/state").read_text() == "short" and (home / "0/deep/empty").is_dir()
    assert (home / "0/deep/last").exists() and os.readlink(home / "0/latest") == "state"
    assert (home / "0/log.txt").read_text().startswith("trained on node")
    assert failed["error"].startswith(f"ValueError: see {home}/1/state")
    assert f'"{cli.folder}/train.py"' in failed["error"] and (home / "1/state").exists()
    assert last["user_attrs"]["saved"] == str(home / "2/state") and first["code"] == last["code"]
    assert (home / "0/log.trial.txt").read_text() == "not the log"
    assert find_sweep(cli.folder / "s").study.user_attrs["last"].startswith(str(home))
    assert sorted(os.listdir(home)) == ["0", "1", "2"]
    until(lambda: not any(node.stores() for node in cluster.nodes))


def test_a_trial_that_dies_in_a_save_goes_on_from_its_last_whole_one(cluster, cli, gates):
    cli.write("train.py", TORN)
    driver = start(cli, "train.py:objective", "trials=1")
    until((cli.folder / "s/trials/0/state").exists)
    (gates / "open").touch()
    assert (done := cli.finish(driver)).returncode == 0, done.stderr
    (record,) = cli.records("s")
    assert (record["attempts"], record["values"]) == (2, [1.0])
    assert "keeps the last whole files" in (cli.folder / "s/trials/0/log.txt").read_text()


def test_a_command_that_saves_after_it_prints_comes_home_while_it_runs(cluster, cli, gates):
    cli.write("train.py", PRINTING)
    keys = {"command": ["python", "train.py", "{trial_dir}"], "metric": "loss=(.*)", "trials": 1}
    driver = start(cli, cli.write("sweep.json", json.dumps(keys)))
    until((model := cli.folder / "s/trials/0/model").exists)
    (gates / "open").touch()
    assert (done := cli.finish(driver)).returncode == 0, done.stderr
    assert cli.records("s")[0]["values"] == [float(model.read_text())]


def test_a_population_inherits_across_nodes_and_keep_removes_at_home(cluster, cli):
    cli.write("train.py", SEGMENT)
    keys = {
        "command": ["python", "train.py", "{trial_dir}", "{x}"],
        "metric": "score=(.*)",
        "direction": "maximize",
        "space": {"x": {"low": 0.0, "high": 0.9}},
        "population": {"size": 2, "generations": 3},
        "keep": 1,
    }
    assert (
        done := cli.finish(start(cli, cli.write("sweep.json", json.dumps(keys))))
    ).returncode == 0, done.stderr
    records = cli.records("s")
    assert [int(one["values"][0]) for one in records] == [one["generation"] + 1 for one in records]
    assert len({one["worker"]["node"] for one in records}) == 2
    kept = [path.read_text() for path in (cli.folder / "s/trials").glob("*/steps")]
    assert "3" in kept and "1" not in kept
