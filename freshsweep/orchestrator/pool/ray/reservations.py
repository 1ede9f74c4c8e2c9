"""What the dispatcher holds of a cluster: asking Ray for supervisors, and giving them back."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray

from freshsweep.orchestrator.pool.interface import Arrived
from freshsweep.orchestrator.pool.ray import sizing
from freshsweep.orchestrator.pool.ray.actor import actor_class
from freshsweep.orchestrator.pool.ray.nodes import Nodes
from freshsweep.orchestrator.pool.ray.placement import PlacementGroups
from freshsweep.orchestrator.pool.ray.protocol import Open

_START_PATIENCE_S = 60.0
_QUIET_S = 5.0
_NODE_LABEL = "ray.io/node-id"


@dataclass
class Reservation:
    """One supervisor's actor, from the moment it is asked for."""

    request: sizing.Request
    handle: Any
    group: int | None
    node: str | None = None
    """Known once the actor has answered."""
    awaits_project: bool = False
    """That may take long."""
    arrival: Arrived | None = None
    is_announced: bool = False
    """The driver hears of a group only once all of it has arrived."""
    asked: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)

    @property
    def place(self) -> str | None:
        """None while it waits for room anywhere."""
        return self.node or self.request.node

    @property
    def has_room(self) -> bool:
        """A group's room is reserved before its actors are asked for."""
        return self.node is not None or self.group is not None


class Reservations:
    def __init__(self, request: Open, nodes: Nodes, start: Callable[[int], None]) -> None:
        """`start` is called with each new supervisor."""
        self.by_id: dict[int, Reservation] = {}
        self._nodes, self._start = nodes, start
        self._is_cluster = request.address is not None
        self._class = actor_class()
        self._ids = itertools.count(request.first_id)
        self._groups = PlacementGroups()
        self._selector: dict[str, str] = {}
        """What was asked of the nodes by the requests that wait for room anywhere."""

    def members(self, supervisor: int) -> dict[int, Reservation]:
        """Those of its group, or only itself."""
        group = self.by_id[supervisor].group
        if group is None:
            return {supervisor: self.by_id[supervisor]}
        return {number: one for number, one in self.by_id.items() if one.group == group}

    def placed(self, supervisor: int, node: str) -> None:
        """One that waited for room anywhere may have taken what was asked for there by name."""
        one = self.by_id[supervisor]
        one.node, one.asked = node, time.monotonic()
        if one.request.node is None:
            for number, other in list(self.by_id.items()):
                if other.node is None and other.request.node == node:
                    self.dismiss(number)

    def review(self) -> list[str]:
        """Give up the supervisors that will not arrive. Returns the nodes on which one was late."""
        now, late = time.monotonic(), []
        for supervisor, one in list(self.by_id.items()):
            if one.place is None or supervisor not in self.by_id:
                continue
            if self._is_cluster and now - one.heard > _QUIET_S:
                self._nodes.check(one.place)
            if one.is_announced:  # The driver watches it.
                continue
            if not self._nodes.answers(one.place):
                self.dismiss(supervisor)
            elif one.awaits_project:
                one.asked = now
            elif not one.arrival and now - one.asked > _START_PATIENCE_S:
                late.append(one.place)
                self.dismiss(supervisor)
        return late

    def resize(self, wanted: int, shape: sizing.Shape) -> None:
        avoided = ",".join(sorted(self._nodes.avoided))
        selector = {_NODE_LABEL: f"!in({avoided})"} if avoided else {}
        if selector != self._selector:
            self._selector = selector
            self._withdraw()
        if shape.nodes > 1:
            self._resize_groups(wanted, shape)
        else:
            self._resize_singles(wanted, shape)

    def dismiss(self, supervisor: int) -> None:
        """The driver gives back the rest of a group that it knows, once their parts have ended."""
        one, members = self.by_id[supervisor], self.members(supervisor)
        leaving = [supervisor] if one.is_announced else list(members)
        for number in leaving:
            ray.kill(self.by_id.pop(number).handle)
        if one.group is not None and len(leaving) == len(members):
            self._groups.release(one.group)

    def close(self) -> None:
        self._withdraw()
        closing = [one.handle.close.remote() for one in self.by_id.values() if one.node]
        ray.wait(closing, num_returns=len(closing), timeout=2)
        while self.by_id:
            self.dismiss(next(iter(self.by_id)))

    def _demand(self) -> list[int]:
        return [supervisor for supervisor, one in self.by_id.items() if one.place is None]

    def _withdraw(self) -> None:
        self._groups.withdraw()
        for supervisor in self._demand():
            self.dismiss(supervisor)

    def _resize_singles(self, wanted: int, shape: sizing.Shape) -> None:
        usable, demand = self._nodes.usable, self._demand()
        held = [one for one in self.by_id.values() if one.place]
        missing = wanted - sum(one.request.units for one in held)
        # Ray's figures for a node lag behind the requests that it is still placing there.
        passed_over = {one.place for one in held if one.node is None} | self._nodes.avoided
        settled = [node for node in usable if node.id not in passed_over]
        for request in sizing.requests_for_free_room(settled, shape, missing):
            self._ask(request, label_selector={_NODE_LABEL: request.node})
            missing -= request.units
        needed = sizing.requests_as_demand(usable, shape, missing) if missing > 0 else []
        for request in needed[len(demand) :] if self._is_cluster else ():
            self._ask(request, label_selector=self._selector or None)
        for supervisor in demand[len(needed) :]:
            self.dismiss(supervisor)

    def _resize_groups(self, wanted: int, shape: sizing.Shape) -> None:
        for group, places in self._groups.take_placed():
            # torchrun's c10d rendezvous numbers nodes in this order, and so must the driver.
            for node in sorted(places, key=self._nodes.address_of):
                request = sizing.Request(node, shape.cpus, shape.gpus, 1)
                self._ask(request, group, scheduling_strategy=places[node])
        missing = max(wanted - len(self.by_id), 0) // shape.nodes
        self._groups.keep_pending(min(missing, sizing.MOST_PENDING), shape, self._selector)

    def _ask(self, request: sizing.Request, group: int | None = None, **where: object) -> None:
        options: dict[str, Any] = {"num_cpus": request.cpus, "num_gpus": request.gpus, **where}
        if not self._is_cluster:
            options |= {"num_cpus": 0, "resources": {self._nodes.cpu_resource: request.cpus}}
        handle = self._class.options(**options).remote()
        self.by_id[supervisor := next(self._ids)] = Reservation(request, handle, group)
        self._start(supervisor)
