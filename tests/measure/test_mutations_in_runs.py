"""The `mutation` finding in real processes: in frameworks, and in a population's workers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import freshsweep
from tests.support.local_runs import run_locally

CODE = """\
import sys, torch, freshsweep
from unittest import mock

def train(lr):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    path = freshsweep.trial_dir() / "optimizer.pt"
    load = torch.optim.Optimizer.load_state_dict
    def load_state_dict(self, state):
        load(self, state)
    if path.exists():
        with mock.patch.object(torch.optim.Optimizer, "load_state_dict", load_state_dict):
            optimizer.load_state_dict(torch.load(path))
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    scheduler.step()
    torch.save(optimizer.state_dict(), path)
    return lr

def objective(trial):
    return train(trial.suggest_float("lr", 0.001, 1, log=True))

if __name__ == "__main__":
    freshsweep.report(train(float(sys.argv[1])))
"""
KINDS = {
    "function": {"objective": "train.py:objective", "isolation": "audited", "profile": True},
    "script": {
        "command": ["python", "train.py", "{lr}"],
        "space": {"lr": {"low": 0.001, "high": 1.0, "log": True}},
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_mutated_members_of_a_population_get_the_finding(cli, kind):
    cli.write("train.py", CODE)
    keys = {"population": {"size": 2, "generations": 3}, "gpus": 0, "parallel": 1, "seed": 0}
    keys |= {"dir": "out"}
    config = freshsweep.load_config(cli.write("s.json", json.dumps(keys | KINDS[kind])))
    records = run_locally(config)
    mutated = [r for r in records if r.generation and r.params != records[r.parent].params]
    assert mutated
    for record in records:
        assert record.outcome == "complete"
        assert [one.identity for one in record.findings] == [("mutation", "lr")] * (
            record in mutated
        )
    detail = mutated[0].findings[0].detail
    assert f"to {mutated[0].params['lr']:.6g}, but the checkpoint that train.py:14 loads" in detail
    if kind == "function":
        assert all(record.profile for record in records)
        assert len({record.worker.pid for record in records}) == 1


@pytest.fixture(scope="module")
def frameworks(tmp_path_factory):
    """In a process of their own, since importing them changes the one that `optimize` forks."""
    folder = tmp_path_factory.mktemp("frameworks")
    done = subprocess.run(
        [sys.executable, "-m", "tests.measure.resuming_frameworks", folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("name", "hook"),
    [
        ("with_lightning", "on_train_start"),
        ("with_trainer", "on_train_begin"),
        ("with_accelerate", "are loaded"),
    ],
)
def test_a_framework_undoes_a_mutation_until_the_fix_is_applied(frameworks, name, hook):
    def course(lr, weight_decay):
        return [pytest.approx([lr * share, weight_decay]) for share in (0.7, 0.6, 0.5)]

    seen = frameworks[name]
    assert seen["broken"] == course(0.05, 0.1)
    assert list(seen["details"]) == ["lr", "wd"]
    assert hook in seen["details"]["lr"]
    assert "resuming_frameworks.py:" in seen["details"]["lr"]
    assert (seen["mended"], seen["remaining"]) == (course(0.06, 0.08), 0)
