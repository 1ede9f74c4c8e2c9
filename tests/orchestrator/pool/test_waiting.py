import pytest

from freshsweep.errors import Refused
from freshsweep.orchestrator.pool.ray import waiting
from freshsweep.orchestrator.pool.ray.sizing import Node, Shape

ONE_FITS = [Node("a", 8, 4, 8, 4), Node("b", 8, 2, 8, 2)]
TWO_NODES = Shape(1, 4, nodes=2)


@pytest.fixture
def long_wait(monkeypatch):
    monkeypatch.setattr(waiting, "_NODE_PATIENCE_S", -1)
    return waiting.Waiting()


def test_too_few_nodes_are_refused_where_none_will_join(long_wait):
    with pytest.raises(Refused, match=r"nodes is 2, but the cluster has 1 node\(s\) with 4 GPU"):
        long_wait.explain(TWO_NODES, ONE_FITS, (), can_grow=False)


@pytest.mark.parametrize("can_grow", [True, False])
def test_a_cluster_that_can_grow_or_has_served_is_waited_for(long_wait, can_grow):
    long_wait.was_ever_served = not can_grow
    said = [long_wait.explain(TWO_NODES, ONE_FITS, (), can_grow=can_grow) for _ in range(2)]
    assert said == ["Waiting for 2 nodes, each with 4 GPU(s) and 1 CPU(s) free.", None]


def test_nodes_that_were_ruled_out_are_named_if_too_few_are_left():
    with pytest.raises(Refused, match=r"Node c is not used\.\nThat leaves 1 of the 2 nodes"):
        waiting.Waiting().explain(TWO_NODES, ONE_FITS, ["Node c is not used."], can_grow=True)
