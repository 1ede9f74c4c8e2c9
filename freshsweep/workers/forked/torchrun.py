"""The variables that torchrun would give a rank, and those that it needs on several nodes."""

import os
import socket

import psutil

from freshsweep.wire.messages import Meeting, Task
from freshsweep.wire.plan import Plan

_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME")


def rank_variables(task: Task, plan: Plan) -> dict[str, str]:
    if not (plan.ranks and task.meeting):
        return {}
    group, local = divmod(task.rank, plan.ranks)
    variables: dict[str, object] = {
        "MASTER_ADDR": task.meeting.address,
        "MASTER_PORT": task.meeting.port,
        "LOCAL_RANK": local,
        "LOCAL_WORLD_SIZE": plan.ranks,
        "GROUP_RANK": group,
        "GROUP_WORLD_SIZE": plan.parts,
        "TORCHELASTIC_RUN_ID": "trial-{}-{}".format(*task.key),
        "TORCHELASTIC_RESTART_COUNT": task.key[1] - 1,
    }
    for prefix in ("", "ROLE_"):
        variables |= {f"{prefix}RANK": task.rank, f"{prefix}WORLD_SIZE": plan.ranks * plan.parts}
    if plan.parts > 1:
        variables |= _for_launchers(task.meeting, group, plan.parts) | _own_place(task.meeting)
    return {name: str(value) for name, value in variables.items()}


def _for_launchers(meeting: Meeting, node: int, nodes: int) -> dict[str, object]:
    """torchrun takes the default of each of its options from a variable that starts with PET_."""
    host = f"[{meeting.address}]" if ":" in meeting.address else meeting.address
    return {
        "NODE_RANK": node,
        "PET_NODE_RANK": node,
        "PET_NNODES": nodes,
        "PET_RDZV_ENDPOINT": f"{host}:{meeting.port}",
    }


def _own_place(meeting: Meeting) -> dict[str, str]:
    """gloo and torchrun would tell the other nodes whatever the host's name resolves to, which is
    often loopback. They get the address by which this node reaches the first, unless the user has
    chosen one."""
    family, *_, first = socket.getaddrinfo(*meeting, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(first)  # It only looks up the route.
        address = probe.getsockname()[0]
    found = {"PET_LOCAL_ADDR": address}
    for interface, addresses in psutil.net_if_addrs().items():
        if any(one.address == address for one in addresses):
            found |= dict.fromkeys(_INTERFACE_VARIABLES, interface)
    return {name: value for name, value in found.items() if not os.environ.get(name)}
