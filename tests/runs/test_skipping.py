"""Skipped trials in real processes."""

import json
import sys

import optuna
import pytest

import freshsweep
from tests.support.local_runs import run_locally

CODE = """
import os, sys, optuna, freshsweep

def work(how):
    if how == "skips":
        freshsweep.skip("not today")
    elif how == "catches":
        try:
            freshsweep.skip("not today")
        except optuna.TrialPruned:
            pass
    elif how == "last rank" and os.environ.get("RANK", "1") == "1":
        freshsweep.skip("not today")
    return 1.0

def objective(trial):
    return work(trial.params["how"])

if __name__ == "__main__":
    freshsweep.report(work(sys.argv[1]))
"""
KINDS = {
    "function": {"objective": "train.py:objective"},
    "ranks": {"objective": "train.py:objective", "ranks": 2},
    "forked": {"command": ["python", "train.py", "{how}"]},
    "executed": {"command": [sys.executable, "-B", "train.py", "{how}"]},
}


@pytest.mark.parametrize("kind", KINDS)
def test_skip_ends_a_trial_whatever_runs_it(cli, kind):
    cli.write("train.py", CODE)
    hows = ["skips", "catches", "last rank", "runs"]
    keys = {"space": {"how": {"choices": hows}}, "enqueue": [{"how": how} for how in hows]}
    keys |= {"trials": 1, "gpus": 0, "parallel": 1, "dir": "out"}
    config = freshsweep.load_config(cli.write("s.json", json.dumps(keys | KINDS[kind])))
    *skipped, last = run_locally(config)
    assert [(r.outcome, r.error, r.attempts) for r in skipped] == [
        ("skipped", "Skipped: not today", 1)
    ] * 3
    assert last.values == [1.0]


def test_outside_a_sweep_skip_prunes():
    study = optuna.create_study()
    study.optimize(lambda trial: freshsweep.skip("no"), 1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED


def test_the_command_line_skips_what_exceeds_a_cap_and_says_so(cli):
    cli.write(
        "train.py",
        "import time\n"
        "def objective(trial):\n"
        "    block = b'x' * (trial.params['mib'] << 20)\n"
        "    time.sleep(0.05 if len(block) < 200 << 20 else 60)\n"
        "    return -len(block)\n",
    )
    sizes = [10, 40, 20, 80, 30, 60, 50, 70, 15, 45, 5000, 13, 40, 90]
    config = {
        "objective": "train.py:objective",
        "space": {"mib": {"low": 10, "high": 5000, "log": True}},
        "enqueue": [{"mib": size} for size in sizes],
        "forbid": [{"mib": 13}],
    }
    path = cli.write("s.json", json.dumps(config))
    keys = ["trials=11", "parallel=1", "host_memory=1GiB", "skip_oom=true", "duplicates=skip"]
    done = cli.without_ray().ok("run", path, *keys)
    assert "11 of 11 trials finished" in done.stdout and "11 complete, 3 skipped" in done.stdout
    assert "skip_oom skipped 1 trial(s)" in done.stdout
    records = cli.records("sweeps/s")
    assert [r["skipped_by"] for r in records[10:]] == ["skip_oom", "forbid", "duplicates", None]
    peak = records[-1]["memory"]["host_peak_bytes"]
    assert records[-1]["predicted_bytes"] == pytest.approx(peak, rel=0.2)
    assert "chance of running out of host memory" in cli.ok("show", "sweeps/s", "10").stdout
    assert "11 of 11 trials finished" in cli.ok("status", "sweeps/s").stdout
