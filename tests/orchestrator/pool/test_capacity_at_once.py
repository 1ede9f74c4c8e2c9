import math

import pytest

from freshsweep.config import Settings
from freshsweep.orchestrator.pool.capacity import at_once
from freshsweep.orchestrator.pool.ray import embedded
from freshsweep.system import nvml


@pytest.mark.parametrize(
    ("cards", "keys", "trials", "said"),
    [
        (0, {}, math.inf, "64"),
        (0, {}, 3, "3"),
        (0, {"cpus": 5}, 100, "12"),
        (0, {"ranks": 4}, 100, "16"),
        (0, {"parallel": 80}, 100, "80"),
        (4, {}, 100, "4"),
        (4, {"parallel": 8}, 100, "4"),
        (4, {"gpus": 0}, 100, "64"),
        (5, {"gpus": 2}, 100, "2"),
        (4, {"per_gpu": 3}, 100, "12"),
        (4, {"per_gpu": "auto", "cpus": 2}, 100, "4 to 32"),
    ],
)
def test_on_one_machine(monkeypatch, cards, keys, trials, said):
    monkeypatch.setattr(nvml, "visible_devices", lambda: list(map(str, range(cards))))
    monkeypatch.setattr(embedded, "usable_cpus", lambda: 64)
    settings = Settings(**keys)
    assert (
        str(at_once(settings, settings.rank_count, trials, is_cluster=False)) == f"{said} at once"
    )


def test_on_a_cluster_only_the_limit_is_known():
    assert str(at_once(Settings(parallel=8), None, 100, is_cluster=True)) == "1 to 8 at once"
    assert "the cluster has room" in str(at_once(Settings(), None, 100, is_cluster=True))
