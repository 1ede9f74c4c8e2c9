import pytest
import torch

from freshsweep.config import Settings
from freshsweep.orchestrator.pool import threads


@pytest.mark.parametrize(
    ("keys", "cards", "cpus"),
    [
        ({"parallel": 1}, 0, 12),
        ({"parallel": 1, "cpus": 1}, 0, 1),
        ({"parallel": 2}, 0, 1),
        ({"parallel": "auto"}, 0, 1),
        ({"parallel": "auto"}, 1, 12),
        ({"parallel": "auto", "per_gpu": 4}, 1, 1),
        ({"parallel": "auto"}, 2, 1),
        ({"parallel": 1, "ray_address": "head:6379"}, 0, 1),
    ],
)
def test_only_a_trial_that_runs_alone_gets_the_callers_threads(monkeypatch, keys, cards, cpus):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 12)
    monkeypatch.setattr(threads, "local_gpus", lambda _: ["card"] * cards)
    assert threads.with_callers_threads(Settings(**keys)).cpus == cpus
