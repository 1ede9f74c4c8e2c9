"""A sweep that has no supervisor: saying what it waits for, or refusing to wait."""

import time
from collections.abc import Collection

from freshsweep.errors import Refused
from freshsweep.orchestrator.pool.ray.sizing import Node, Shape

_NODE_PATIENCE_S = 20.0
_QUIET_WAIT_S = 10.0


class Waiting:
    def __init__(self) -> None:
        self.was_ever_served = False
        self._since = time.monotonic()
        self._is_said = False

    def end(self) -> None:
        self._since, self._is_said = time.monotonic(), False

    def explain(
        self, shape: Shape, usable: Collection[Node], objections: Collection[str], *, can_grow: bool
    ) -> str | None:
        """A note, once in each wait. `objections` are to the nodes that are not `usable`."""
        fitting, waited_s = shape.count_fitting(usable), time.monotonic() - self._since
        is_short = fitting < shape.nodes
        if is_short and objections:
            too_few = [f"That leaves {fitting} of the {shape.nodes} nodes that a trial needs."]
            raise Refused("\n".join([*dict.fromkeys(objections), *too_few * (fitting > 0)]))
        if is_short and not (can_grow or self.was_ever_served) and waited_s > _NODE_PATIENCE_S:
            raise Refused(_too_small(shape, fitting))
        if self._is_said or not (is_short or waited_s > _QUIET_WAIT_S):
            return None
        self._is_said = True
        nodes = f"{shape.nodes} nodes, each" if shape.nodes > 1 else "a node"
        return f"Waiting for {nodes} with {shape} free."


def _too_small(shape: Shape, fitting: int) -> str:
    if not fitting:
        return (
            f"No node of the cluster has the {shape} that a trial needs"
            f"{' on each node' * (shape.nodes > 1)}. Lower gpus or cpus, or add such a node."
        )
    return (
        f"nodes is {shape.nodes}, but the cluster has {fitting} node(s) with {shape}. Lower nodes,"
        " gpus or cpus, or add nodes."
    )
