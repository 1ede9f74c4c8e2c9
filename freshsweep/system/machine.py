"""What this process may use of its own machine."""

import math
import os
import resource
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from freshsweep.errors import Refused
from freshsweep.system import nvml, procfs

_CGROUPS = Path("/sys/fs/cgroup")
_FEWEST_OPEN_FILES = 128


def usable_cpus() -> int:
    """The least of the affinity mask, the cgroup's quota and Slurm's allocation."""
    limits = [len(os.sched_getaffinity(0)), *_cgroup_quotas()]
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        if os.environ.get(name, "").isdigit():
            limits.append(int(os.environ[name]))
            break
    return max(1, min(limits))


def _cgroup_quotas() -> list[int]:
    folders = {_CGROUPS, _CGROUPS / "cpu"}
    for controllers, path in procfs.cgroups():
        if not controllers or "cpu" in controllers.split(","):
            own = _CGROUPS / ("cpu" if controllers else "") / path.lstrip("/")
            folders |= {own, *(up for up in own.parents if up.is_relative_to(_CGROUPS))}
    quotas = []
    for folder in folders:
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # "max" and -1 both mean no quota.
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                quotas += [math.floor(quota / period)] * (quota > 0)
    return quotas


def mount_of(path: Path) -> tuple[str, str]:
    """The type of its file system, and the options that it is mounted with."""
    mounts = reversed(psutil.disk_partitions(all=True))
    above = [mount for mount in mounts if path.is_relative_to(mount.mountpoint)]
    nearest = max(above, key=lambda mount: len(mount.mountpoint), default=None)
    return (nearest.fstype, nearest.opts) if nearest else ("", "")


def check_open_files() -> None:
    """The soft limit is raised for our own processes; the hard one cannot be."""
    if (most := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < _FEWEST_OPEN_FILES:
        raise Refused(
            f"The limit on open files is {most}, and a sweep needs {_FEWEST_OPEN_FILES} at the very"
            " least. Raise it with `ulimit -n 1024`."
        )


def local_gpus(wanted: int | Literal["auto"]) -> list[str]:
    """The GPUs that trials on this machine may use; refuses a trial that needs more."""
    devices = nvml.visible_devices()
    if wanted != "auto" and wanted > len(devices):
        raise Refused(
            f"gpus is {wanted}, but this machine has {len(devices)} GPU(s) in view."
            " Lower it, check CUDA_VISIBLE_DEVICES, or set ray_address to a cluster that has them."
        )
    return [] if wanted == 0 else devices
