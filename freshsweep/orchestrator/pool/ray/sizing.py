"""Which supervisors to ask Ray for. Pure functions of what the nodes have."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

MOST_SLOTS = 32
"""For one supervisor without GPUs."""
MOST_PENDING = 16


@dataclass(frozen=True)
class Shape:
    """What one trial needs on each of its nodes."""

    cpus: int
    gpus: int
    per_gpu: int | Literal["auto"] = 1
    nodes: int = 1

    def count_fitting(self, nodes: Iterable["Node"]) -> int:
        return sum(node.fits(self) for node in nodes)

    def __str__(self) -> str:
        return f"{self.gpus} GPU(s) and " * bool(self.gpus) + f"{self.cpus} CPU(s)"


@dataclass(frozen=True)
class Node:
    id: str
    cpus: float
    gpus: float
    free_cpus: float
    free_gpus: float

    def fits(self, shape: Shape) -> bool:
        return self.cpus >= shape.cpus and self.gpus >= shape.gpus


@dataclass(frozen=True)
class Request:
    node: str | None
    """None: wherever room appears. Ray's autoscaler sees such a request as demand."""
    cpus: int
    gpus: int
    units: int


def requests_for_free_room(nodes: Sequence[Node], shape: Shape, units: int) -> list[Request]:
    """Up to `units`, dealt out to the nodes in turn."""
    room = {node.id: _room(node, shape) for node in nodes}
    dealt = dict.fromkeys(room, 0)
    while units > 0 and (open_nodes := [node for node in room if dealt[node] < room[node]]):
        for node_id in open_nodes[:units]:
            dealt[node_id] += 1
        units -= len(open_nodes)
    requests = []
    for node in (node for node in nodes if dealt[node.id]):
        if shape.gpus:
            requests += [Request(node.id, _gpu_cpus(node, shape), shape.gpus, 1)] * dealt[node.id]
        else:
            parts = math.ceil(dealt[node.id] / MOST_SLOTS)
            sizes = [(dealt[node.id] + part) // parts for part in range(parts)]
            requests += [Request(node.id, size * shape.cpus, 0, size) for size in sizes]
    return requests


def requests_as_demand(nodes: Sequence[Node], shape: Shape, units: int) -> list[Request]:
    if shape.gpus:
        count = math.ceil(units / (1 if shape.per_gpu == "auto" else shape.per_gpu))
        return [Request(None, shape.cpus, shape.gpus, 1)] * min(count, MOST_PENDING)
    smallest = min((int(node.cpus // shape.cpus) for node in nodes if node.fits(shape)), default=1)
    size = max(1, min(units, smallest, MOST_SLOTS))
    return [Request(None, size * shape.cpus, 0, size)] * min(units // size, MOST_PENDING)


def slots(request: Request, node: Node | None, shape: Shape) -> int:
    if not shape.gpus:
        return request.units
    if shape.per_gpu != "auto":
        return shape.per_gpu
    return _trials_by_cpu_share(node, shape) if node else 1


def _room(node: Node, shape: Shape) -> int:
    if not shape.gpus:
        return int(node.free_cpus // shape.cpus)
    if not node.fits(shape):
        return 0
    return int(min(node.free_gpus // shape.gpus, node.free_cpus // _gpu_cpus(node, shape)))


def _trials_by_cpu_share(node: Node, shape: Shape) -> int:
    return max(1, int(node.cpus * shape.gpus / node.gpus // shape.cpus))


def _gpu_cpus(node: Node, shape: Shape) -> int:
    sharing = 1 if shape.per_gpu == "auto" else shape.per_gpu
    return shape.cpus * min(sharing, _trials_by_cpu_share(node, shape))
