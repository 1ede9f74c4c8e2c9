"""What `check` and a sweep say of leaks, of a library's own leftovers, and of ignored findings."""

import json

import pytest

from tests.conftest import ROOT

MIB = 1 << 20
LIBRARY = """
_calls = []

def work():
    _calls.append(1)
"""
TRAIN = """
import os, sys
import torch
sys.path.append("site-packages")
import helper

KEPT = []

def clean(trial):
    helper.work()
    return 0.0

def leaky(trial):
    KEPT.append(torch.ones(1 << 20))
    os.environ["MODE"] = "fast"
    return clean(trial)
"""


@pytest.fixture
def project(cli):
    cli.write("site-packages/helper.py", LIBRARY)
    cli.write("train.py", TRAIN)
    return cli


def test_check_gives_what_one_trial_leaks_and_leaves_out_what_is_ignored(project):
    done = project("check", "train.py:leaky", 'ignore=os.environ["MODE"]', "--format", "json")
    leak, line = json.loads(done.stdout)
    assert done.returncode == 1
    assert sorted(leak) == ["bytes", "detail", "kind", "where"]
    assert (leak["where"], leak["bytes"]) == ("train.KEPT", pytest.approx(4 * MIB, rel=0.01))
    assert (line["library"], line["where"]) == ("helper", "helper._calls")


def test_check_passes_code_whose_library_keeps_state_and_says_so_once(project):
    done = project.ok("check", "train.py:clean")
    assert done.stdout.startswith("No leaks")
    assert done.stdout.count("The worker is not reused, because helper keeps") == 1


def test_an_audited_sweep_says_once_why_and_its_summary_has_only_the_users_findings(project):
    project.without_ray()
    done = project.ok("run", "train.py:leaky", "trials=2", "parallel=1", "isolation=audited")
    assert done.stderr.count("The worker is not reused, because helper") == 1
    assert "train.KEPT" in done.stdout and "helper" not in done.stdout
    for record in project.records("sweeps/leaky"):
        assert record["findings"][-1]["library"] == "helper"
        assert record["worker"]["trials_before"] == 0


def test_what_is_ignored_is_not_recorded_and_still_costs_the_worker(project):
    project.write(
        "sweep.py",
        """
        import json, optuna, freshsweep, train, tests.support.caller
        from freshsweep.storage.format import records

        study = optuna.create_study()
        ignore = ["train.*", 'os.environ["MODE"]', "helper"]
        freshsweep.optimize(study, train.leaky, 2, isolation="audited", ignore=ignore)
        print(json.dumps([[len(r.findings), r.worker.trials_before] for r in records(study)]))
        """,
    )
    done = project.python("sweep.py", env={"PYTHONPATH": str(ROOT)})
    assert json.loads(done.stdout) == [[0, 0], [0, 0]], done.stderr
    assert "KEPT" not in done.stderr
