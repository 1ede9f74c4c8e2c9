import pytest

from freshsweep.config import Config, Settings
from freshsweep.errors import Refused
from freshsweep.orchestrator.pool.environment import cluster_of


@pytest.mark.parametrize(
    ("keys", "ranks"),
    [
        ({"objective": "a:b"}, 1),
        ({"objective": "a:b", "gpus": 0}, 1),
        ({"objective": "a:b", "gpus": 4}, 4),
        ({"command": ["python", "a.py"], "gpus": 4}, 1),
        ({"command": ["python", "a.py"], "gpus": 4, "ranks": 4}, 4),
        ({"command": ["torchrun", "--nnodes=2", "a.py", "--standalone"]}, 1),
    ],
)
def test_each_node_has_at_least_one_rank(keys, ranks):
    assert Config.restore({"nodes": 2, **keys}).rank_count == ranks


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"per_gpu": 2}, "only trials of one node can share a GPU"),
        ({"env": {"NODE_RANK": "0"}}, "freshsweep sets this"),
        ({"command": ["torchrun", "--standalone", "a.py"]}, "--standalone would keep"),
        (
            {"command": ["python", "-m", "torch.distributed.run", "--nnodes", "1", "a.py"]},
            "nodes 1",
        ),
        ({"command": ["sh", "-c", "torchrun --rdzv-endpoint=localhost:0 a.py"]}, "localhost:0"),
    ],
)
def test_what_suits_only_one_node_is_refused(keys, words):
    keys = {"command": ["python", "a.py"], "ranks": 1} | keys
    assert Config.restore(keys).nodes == 1
    with pytest.raises(Refused, match=words):
        Config.restore(keys | {"nodes": 2})


def test_several_nodes_need_a_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(Refused, match=r"needs a cluster.* nodes=1"):
        cluster_of(Settings(nodes=2))
