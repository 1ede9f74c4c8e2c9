"""The embedded Ray: it listens on loopback only, asks nothing of anyone, and leaves no files."""

import os
import re
import secrets
import shutil
import site
import tempfile
from contextlib import suppress
from pathlib import Path

from freshsweep.config import Settings
from freshsweep.errors import Refused
from freshsweep.model.units import format_bytes
from freshsweep.orchestrator.pool.ray.sizing import MOST_SLOTS
from freshsweep.system.machine import usable_cpus
from freshsweep.system.visibility import VISIBILITY_VARIABLES
from freshsweep.wire.plan import Plan

CPU_RESOURCE = "freshsweep_cpu"
"""Ray starts a Python process for each CPU that it is told of, so trials count in this instead."""
_AMPLE_CPUS = 10**7  # A running Ray cannot be given more, so the dispatcher keeps the real limit.
_LONGEST_TEMP = 16  # Ray puts its sockets below this folder, and their paths are limited.
_LEAST_FREE = 128 << 20  # Where /dev/shm is small, Ray's object store goes there too.


def make_scratch() -> str:
    with suppress(OSError):  # No folder at all can be written.
        tempfile.gettempdir()
    folders = dict.fromkeys([tempfile.tempdir or "/tmp", "/tmp", "/var/tmp", "/dev/shm"])
    if (base := next(filter(_suits_ray, folders), None)) is None:
        raise Refused(
            f"Ray needs a temporary folder with {format_bytes(_LEAST_FREE)} free, and a path of at"
            f" most {_LONGEST_TEMP} ASCII characters. None of {', '.join(folders)} will do; free"
            " some space, or set TMPDIR."
        )
    scratch = tempfile.mkdtemp(prefix="fsw-", dir=base)
    # Where this file exists, Ray does not ask the cloud metadata services where it runs.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
    return scratch


def _suits_ray(folder: str) -> bool:
    is_plain = len(folder) <= _LONGEST_TEMP and re.fullmatch(r"[\w/.-]+", folder, re.ASCII)
    if not (is_plain and os.access(folder, os.W_OK)):
        return False
    return shutil.disk_usage(folder).free >= _LEAST_FREE


def variables(scratch: str) -> dict[str, str]:
    """The dispatcher's environment. Trials get the user's own.

    Ray only numbers the GPUs. It would refuse ROCR_VISIBLE_DEVICES, and miscount MIG instances.
    """
    own = {k: v for k, v in os.environ.items() if k not in VISIBILITY_VARIABLES}
    return {k: v for k, v in own.items() if not k.startswith("RAY_")} | {
        "HOME": scratch,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": scratch,
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Makes the node's address 127.0.0.1.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_memory_monitor_refresh_ms": "0",  # It would kill every supervisor over one trial.
        "RAY_worker_niceness": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",
        # One machine cannot lose its node, and a trial that takes every core must not seem to.
        "RAY_health_check_failure_threshold": "1000000",
    }


def slots_for(settings: Settings, ranks: int | None, gpus: int) -> int:
    """How many trials' CPUs this machine is taken to have."""
    fitting = usable_cpus() // max(settings.cpus, ranks or 1)
    wanted = 1 if settings.parallel == "auto" else settings.parallel
    return max(fitting, gpus, wanted)


def init_arguments(plan: Plan, gpus: int) -> dict[str, object]:
    slots = slots_for(plan.settings, plan.ranks, gpus)
    return {
        "address": "local",
        "num_cpus": max(1, min(gpus or slots // MOST_SLOTS, usable_cpus())),
        "num_gpus": gpus,
        "resources": {CPU_RESOURCE: _AMPLE_CPUS, "TPU": 0},
        "object_store_memory": 80 << 20,
        "include_dashboard": False,
    }
