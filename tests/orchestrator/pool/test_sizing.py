import random

import pytest

from freshsweep.orchestrator.pool.ray import sizing
from freshsweep.orchestrator.pool.ray.sizing import Node, Shape


@pytest.mark.parametrize("seed", range(20))
def test_requests_fill_the_free_room_and_never_pass_it(seed):
    draw = random.Random(seed)
    shape, units = Shape(draw.randint(1, 3), draw.choice([0, 0, 1, 2])), draw.randint(0, 200)
    nodes = [Node(str(n), 100, 8, draw.randint(0, 100), draw.randint(0, 8)) for n in range(4)]
    nodes.append(Node("head", 0, 0, 0, 0))
    requests = sizing.requests_for_free_room(nodes, shape, units)
    room = 0
    for node in nodes:
        mine = [request for request in requests if request.node == node.id]
        assert sum(request.cpus for request in mine) <= node.free_cpus
        assert sum(request.gpus for request in mine) <= node.free_gpus
        room += min(
            node.free_cpus // shape.cpus, node.free_gpus // shape.gpus if shape.gpus else 999
        )
    assert sum(request.units for request in requests) == min(units, room)


def test_few_trials_are_spread_over_the_nodes():
    nodes = [Node(name, 8, 0, 8, 0) for name in "abc"]
    assert [r.node for r in sizing.requests_for_free_room(nodes, Shape(1, 0), 3)] == ["a", "b", "c"]
