"""Connecting to Ray, and what its nodes have."""

import logging
import socket
import sys
from collections import Counter

import ray

from freshsweep.errors import Refused
from freshsweep.orchestrator.pool.ray import embedded
from freshsweep.orchestrator.pool.ray.protocol import Open
from freshsweep.orchestrator.pool.ray.reachability import Reachability
from freshsweep.orchestrator.pool.ray.sizing import Node
from freshsweep.system.user_code import versions

# The autoscaler, the log relay and the dashboard's head. Each costs a second of CPU to start.
_UNNEEDED_DAEMONS = ("start_monitor", "start_log_monitor", "start_api_server")


def connect(request: Open) -> None:
    if request.address is None:
        arguments = embedded.init_arguments(request.plan, len(request.gpus or ()))
        for start in _UNNEEDED_DAEMONS:
            setattr(ray._private.node.Node, start, lambda *_, **__: None)
    else:
        _knock(request.address)
        arguments = {"address": request.address, "runtime_env": request.runtime_env}
    try:
        ray.init(**arguments, log_to_driver=False, logging_level=logging.ERROR)  # type: ignore[arg-type]
    except Exception as error:
        cause = " ".join(str(error).split())[:600]
        if request.address is None:
            sys.exit(f"The embedded Ray did not start: {cause}")  # The driver tries another.
        raise Refused(
            f"Cannot join the Ray cluster at {request.address}: {cause}\nThe driver must run on"
            " one of its nodes, with the cluster's token if it has one (RAY_AUTH_TOKEN)."
        ) from None


def _knock(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    if address == "auto":
        return
    if not port.isdigit() or not 0 < int(port) < 65536:
        raise Refused(f'ray_address is "{address}"; write the head\'s host:port, or auto.')
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise Refused(
            f"No Ray cluster answers at {address} ({error.strerror or error}). Start it, or remove"
            " ray_address and RAY_ADDRESS to run on this machine."
        ) from None


class Nodes:
    def __init__(self, cpu_resource: str) -> None:
        self.alive: dict[str, Node] = {}
        self._names: dict[str, str] = {}
        self.can_grow = False
        """An autoscaler made these nodes, so it may add one that fits."""
        self.most_cpus: float | None = None
        """In place of what an embedded Ray says that it has."""
        self.shunned: dict[str, str] = {}
        """Why each is of no use to this sweep."""
        self.cpu_resource = cpu_resource
        self._versions = versions()
        self._raylets: dict[str, tuple[str, int]] = {}
        self._reachability = Reachability()

    @property
    def usable(self) -> list[Node]:
        return [node for node in self.alive.values() if node.id not in self.shunned]

    @property
    def avoided(self) -> set[str]:
        """Those on which no supervisor is asked for now."""
        return self.shunned.keys() | (self._reachability.cut_off.copy() & self.alive.keys())

    def answers(self, node: str) -> bool:
        return node in self.alive and node not in self._reachability.cut_off

    def check(self, node: str) -> None:
        """Find out whether it is cut off."""
        if node in self.alive:
            self._reachability.check(node, self._raylets[node])

    def name_of(self, node: str) -> str:
        if node not in self._names:
            self.refresh()
        return self._names.get(node, node[:6])

    def address_of(self, node: str) -> str:
        if node not in self._raylets:
            self.refresh()
        return self._raylets.get(node, ("", 0))[0]

    def refresh(self) -> None:
        listed = [node for node in ray.nodes() if node["Alive"]]
        free = ray._private.state.available_resources_per_node()
        hosts = Counter(node["NodeManagerHostname"] for node in listed)
        self.can_grow = any(node.get("Labels", {}).get("ray.io/node-group") for node in listed)
        self.alive = {}
        for node in listed:
            node_id, host, has = node["NodeID"], node["NodeManagerHostname"], node["Resources"]
            self._names.setdefault(node_id, host if hosts[host] == 1 else f"{host}-{node_id[:6]}")
            self._raylets[node_id] = node["NodeManagerAddress"], node["NodeManagerPort"]
            left = free.get(node_id, has)
            taken = has.get(self.cpu_resource, 0) - left.get(self.cpu_resource, 0)
            cpus = self.most_cpus or has.get(self.cpu_resource, 0)
            gpus, free_gpus = has.get("GPU", 0), left.get("GPU", 0)
            self.alive[node_id] = Node(node_id, cpus, gpus, cpus - taken, free_gpus)
        for node_id in self._reachability.cut_off.copy():
            self.check(node_id)

    def objection(self, found: dict[str, str] | str) -> str | None:
        """What a new supervisor found on its node that rules the node out."""
        if isinstance(found, str):
            return found
        differences = [
            f"{name} {found.get(name)} where the driver has {version}"
            for name, version in self._versions.items()
            if found.get(name) != version
        ]
        return f"it has {', '.join(differences)}" if differences else None
