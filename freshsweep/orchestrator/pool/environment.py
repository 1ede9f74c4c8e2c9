"""Where trials run, and the environment variables that they get."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from freshsweep.config import Settings
from freshsweep.errors import Refused
from freshsweep.system import procfs
from freshsweep.trials.context import ADDRESS_VARIABLE

_OF_THE_MACHINE = re.compile(
    r"(PATH|HOME|USER|LOGNAME|HOSTNAME|SHELL|PWD|OLDPWD|TMPDIR|DISPLAY|VIRTUAL_ENV|PYTHONHOME"
    r"|CUDA_(HOME|PATH|VISIBLE_DEVICES)|\w+_SOCKET_IFNAME|WANDB_SERVICE"
    r"|(LD|CONDA|NVIDIA|SLURM|SSH|XDG|KUBERNETES|RAY)_\w+)"
)


@dataclass(frozen=True)
class TrialEnvironment:
    """The driver's variables, in the layers that a node puts around its own."""

    below: dict[str, str] = field(repr=False)
    above: dict[str, str] = field(repr=False)
    complete: bool
    """The trials run on the driver's machine, so the node's own variables add nothing."""

    @classmethod
    def of_driver(cls, settings: Settings, ranks: int | None, *, local: bool) -> TrialEnvironment:
        own = {k: v for k, v in os.environ.items() if k != ADDRESS_VARIABLE}
        threads = str(max(1, settings.cpus // (ranks or 1)))
        needed = {
            "PYTHONHASHSEED": own.get("PYTHONHASHSEED", "").replace("random", "") or "0",
            "PYTHONUNBUFFERED": "1",
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # The default check would spoil later forks.
            "OMP_NUM_THREADS": threads,
            "MKL_NUM_THREADS": threads,
        }
        if local:
            return cls(own, needed, complete=True)
        portable = {k: v for k, v in own.items() if not _OF_THE_MACHINE.fullmatch(k)}
        set_by_program = dict(portable.items() - procfs.variables_at_start().items())
        return cls(portable, set_by_program | needed, complete=False)

    def on_node(self, node: Mapping[str, str]) -> dict[str, str]:
        return {**self.below, **({} if self.complete else node), **self.above}


def cluster_of(settings: Settings) -> tuple[str | None, dict[str, Any] | None]:
    """The address to join, and the runtime environment of a caller that has joined it already."""
    ray = sys.modules.get("ray")
    if settings.ray_address is None and ray is not None and ray.is_initialized():
        context = ray.get_runtime_context()
        return context.gcs_address, dict(context.runtime_env) or None
    address = settings.ray_address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise Refused(f"RAY_ADDRESS is {address}; write the head's host:port, or auto.")
    return (None if address == "local" else address or None), None
