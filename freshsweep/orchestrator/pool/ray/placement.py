"""`nodes`: room on several nodes, which Ray reserves all at once or not at all."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from freshsweep.orchestrator.pool.ray.sizing import Shape


class PlacementGroups:
    """One that is pending holds nothing, so no two wait for each other, and the autoscaler sees it.

    Ray removes them when the dispatcher dies.
    """

    def __init__(self) -> None:
        self._ids = itertools.count()
        self._pending: list[PlacementGroup] = []
        self._placed: dict[int, PlacementGroup] = {}

    def keep_pending(self, count: int, shape: Shape, selector: Mapping[str, str]) -> None:
        bundle = {"CPU": float(shape.cpus)} | ({"GPU": shape.gpus} if shape.gpus else {})
        selectors: Any = [dict(selector)] * shape.nodes if selector else None
        while len(self._pending) < count:
            bundles = [bundle] * shape.nodes
            group = placement_group(bundles, "STRICT_SPREAD", bundle_label_selector=selectors)
            self._pending.append(group)
        self.withdraw(keeping=count)

    def withdraw(self, keeping: int = 0) -> None:
        while len(self._pending) > keeping:
            remove_placement_group(self._pending.pop())

    def take_placed(self) -> Iterator[tuple[int, dict[str, PlacementGroupSchedulingStrategy]]]:
        """Each group that has its nodes by now, and how to put an actor on each of them."""
        for group in list(self._pending):
            facts = placement_group_table(group)
            if facts["state"] == "PENDING":
                continue
            self._pending.remove(group)
            if facts["state"] != "CREATED":  # It has lost a node, and would hold the others.
                remove_placement_group(group)
                continue
            self._placed[number := next(self._ids)] = group
            places = facts["bundles_to_node_id"].items()
            yield number, {node: PlacementGroupSchedulingStrategy(group, i) for i, node in places}

    def release(self, number: int) -> None:
        remove_placement_group(self._placed.pop(number))
