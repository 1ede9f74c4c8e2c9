"""Where trials run, and the environment variables that they get."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from freshsweep.config import Settings
from freshsweep.config.variables import ALWAYS_SET, THREAD_VARIABLES, Variables
from freshsweep.errors import Refused
from freshsweep.system import procfs
from freshsweep.trials.context import ADDRESS_VARIABLE

_OF_THE_MACHINE = re.compile(
    r"(PATH|HOME|USER|LOGNAME|HOSTNAME|SHELL|PWD|OLDPWD|TMPDIR|DISPLAY|VIRTUAL_ENV|PYTHONHOME"
    r"|(CUDA|ROCM)_(HOME|PATH)|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|\w+_SOCKET_IFNAME|WANDB_SERVICE"
    r"|(LD|CONDA|NVIDIA|SLURM|SSH|XDG|KUBERNETES|RAY)_\w+)"
)
_OF_A_SLURM_TASK = re.compile(
    r"SLURM_(NTASKS|NTASKS_PER_NODE|NPROCS|PROCID|LOCALID|NODEID)|PMI_(RANK|SIZE)"
)
"""On a node they describe `ray start`, which Lightning would take for the trial's ranks."""


@dataclass(frozen=True)
class TrialEnvironment:
    """The driver's variables, in the layers that a node puts around its own."""

    below: dict[str, str] = field(repr=False)
    above: dict[str, str] = field(repr=False)
    chosen: Variables = field(repr=False)
    """The key `env`."""
    complete: bool
    """The trials run on the driver's machine, so the node's own variables add nothing."""

    @classmethod
    def of_driver(cls, settings: Settings, ranks: int | None, *, local: bool) -> TrialEnvironment:
        own = {k: v for k, v in os.environ.items() if k != ADDRESS_VARIABLE}
        threads = str(max(1, settings.cpus // (ranks or 1)))
        needed = {
            "PYTHONHASHSEED": own.get("PYTHONHASHSEED", "").replace("random", "") or "0",
            **ALWAYS_SET,
            **dict.fromkeys(THREAD_VARIABLES, threads),
        }
        chosen = settings.trial_variables()
        if local:
            return cls(own, needed, chosen, complete=True)
        portable = {k: v for k, v in own.items() if not _OF_THE_MACHINE.fullmatch(k)}
        set_by_program = dict(portable.items() - procfs.variables_at_start().items())
        return cls(portable, set_by_program | needed, chosen, complete=False)

    def on_node(self, node: Mapping[str, str]) -> dict[str, str]:
        usual = {**self.below, **({} if self.complete else node), **self.above}
        if not self.complete:
            usual = {k: v for k, v in usual.items() if not _OF_A_SLURM_TASK.fullmatch(k)}
        variables = usual | self.chosen
        if (first := self.chosen.get("PYTHONPATH")) and (rest := usual.get("PYTHONPATH")):
            variables["PYTHONPATH"] = first + os.pathsep + rest  # freshsweep itself may be there.
        return {name: value for name, value in variables.items() if value is not None}


def cluster_of(settings: Settings) -> tuple[str | None, dict[str, Any] | None]:
    """The address to join, and the runtime environment of a caller that has joined it already.

    Refuses settings that need a cluster and name none.
    """
    ray = sys.modules.get("ray")
    if settings.ray_address is None and ray is not None and ray.is_initialized():
        context = ray.get_runtime_context()
        return context.gcs_address, dict(context.runtime_env) or None
    address = settings.ray_address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise Refused(f"RAY_ADDRESS is {address}; write the head's host:port, or auto.")
    if address and address != "local":
        return address, None
    if settings.nodes > 1:
        raise Refused(
            f"nodes is {settings.nodes}, which needs a cluster: set ray_address or RAY_ADDRESS. To"
            " run on this machine instead, set nodes=1."
        )
    return None, None
