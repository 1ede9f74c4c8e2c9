import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import freshsweep
from freshsweep.system import procfs
from freshsweep.trials import context
from freshsweep.trials.step_gauge import StepGauge


@pytest.fixture
def logged(monkeypatch):
    calls = []
    monkeypatch.setattr(context, "_current", SimpleNamespace(log=lambda *call: calls.append(call)))
    return calls


def test_outside_a_sweep_it_does_nothing():
    assert freshsweep.log({"loss": "not even a number"}, step=-1) is None


def test_numbers_of_any_kind_become_floats(logged):
    loss = torch.ones(1, requires_grad=True) * 2
    freshsweep.log({"loss": loss, "f1": {0: np.float32(0.5)}}, step=np.int64(3), n=4, lr=None)
    freshsweep.log()
    assert logged == [({"loss": 2.0, "f1.0": 0.5, "n": 4.0}, 3)]


@pytest.mark.parametrize(
    ("metrics", "step", "words"),
    [
        (0.5, None, r"freshsweep.log\(loss=loss\)"),
        ({"note": "1.5"}, None, '"note" is a str'),
        ({"all": torch.ones(3)}, None, r'"all" is a Tensor of shape \(3,\)'),
        ({"all": np.ones(3)}, None, r"of shape \(3,\)"),
        ({1: 1.0}, None, "must be a string"),
        ({"": 1.0}, None, "1 to 200 characters"),
        ({"a": 1.0}, -1, "cannot be negative"),
        ({"a": 1.0}, "first", "must be an int"),
    ],
)
def test_a_mistake_is_named(logged, metrics, step, words):
    with pytest.raises((TypeError, ValueError), match=words):
        freshsweep.log(metrics, step=step)
    assert logged == []


def test_the_gauge_adds_up_the_cards_that_have_a_context(monkeypatch):
    native = SimpleNamespace(
        _cuda_hasPrimaryContext=lambda index: index != 1,
        _cuda_memoryStats=lambda index: {"allocated_bytes": {"all": {"current": 10**index}}},
    )
    cuda = SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 3)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, _C=native))
    gauge = StepGauge(0.0, print)
    assert gauge.read()[2] == 101
    gauge.close()


def test_the_gauges_file_may_be_closed_and_its_number_taken_by_the_trial():
    before, resident = procfs.descriptors(), procfs.OwnResident()
    resident.read()
    [file] = [n for n, path in procfs.descriptors().items() if path.endswith("/statm")]
    with open(__file__) as own:
        os.dup2(own.fileno(), file)
    assert resident.read() > 1 << 20
    resident.close()
    os.close(file)  # It is still the trial's.
    assert procfs.descriptors().keys() == before.keys()
