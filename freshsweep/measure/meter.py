"""A trial's own memory, measured from inside its process."""

import ctypes
import gc
import os
from contextlib import suppress
from operator import attrgetter

import torch

from freshsweep.model.record import Memory
from freshsweep.system import nvml, procfs
from freshsweep.system.doubts import Doubts

_LIBC = ctypes.CDLL(None)
_UNMEASURED = "GPU memory cannot be measured"
_GPU_CACHES = ("_C._cuda_clearCublasWorkspaces", "cuda.empty_cache", "_C._host_emptyCache")


def release_caches(doubts: Doubts) -> None:
    """Free garbage and caches, so that what remains is what something still holds."""
    gc.collect()
    for release in _GPU_CACHES if torch.cuda.is_initialized() else ():
        # After a RuntimeError the context is broken, and the audit says so.
        with doubts.on_failure("A cache of torch cannot be emptied"), suppress(RuntimeError):
            attrgetter(release)(torch)()
    with suppress(AttributeError):  # Only glibc has it.
        _LIBC.malloc_trim(0)


class Meter:
    """Made as a trial starts. Child processes are measured from outside, by the supervisor."""

    def __init__(self, doubts: Doubts) -> None:
        self._doubts = doubts
        self._peak_was_reset = procfs.reset_peak()
        self._host = procfs.status()
        with doubts.on_failure(_UNMEASURED):
            for index in _devices():
                torch.cuda.reset_peak_memory_stats(index)
        self._gpu_allocated = self._torch_bytes("allocated_bytes", "current") or 0

    def peaks(self) -> Memory:
        now, cards = procfs.status(), filter(None, map(nvml.card_by_uuid, self.cuda_uuids()))
        return Memory(
            host_start_bytes=self._host.get("VmRSS"),
            host_peak_bytes=now.get("VmHWM" if self._peak_was_reset else "VmRSS", now.get("VmRSS")),
            gpu_peak_allocated_bytes=self._torch_bytes("allocated_bytes", "peak"),
            gpu_peak_reserved_bytes=self._torch_bytes("reserved_bytes", "peak"),
            gpu_peak_process_bytes=sum(c.processes().get(os.getpid(), 0) for c in cards) or None,
        )

    def retained(self) -> Memory:
        """Call `release_caches` first."""
        host, gpu = _held(procfs.status()), self._torch_bytes("allocated_bytes", "current")
        before = _held(self._host)
        return Memory(
            host_retained_bytes=None if host is None or before is None else max(0, host - before),
            gpu_retained_bytes=None if gpu is None else max(0, gpu - self._gpu_allocated),
        )

    def cuda_uuids(self) -> tuple[str, ...]:
        """The cards that this process can use, once it has started CUDA."""
        with self._doubts.on_failure(_UNMEASURED):
            return tuple(str(torch.cuda.get_device_properties(index).uuid) for index in _devices())
        return ()

    def _torch_bytes(self, statistic: str, moment: str) -> int | None:
        with self._doubts.on_failure(_UNMEASURED):
            if stats := [torch.cuda.memory_stats_as_nested_dict(index) for index in _devices()]:
                return sum(int(one[statistic]["all"][moment]) for one in stats if one)
        return None


def _held(status: dict[str, int]) -> int | None:
    """Resident memory without the pages of files, such as a library's code."""
    if "RssAnon" in status:
        return status["RssAnon"] + status.get("RssShmem", 0)
    return status.get("VmRSS")


def _devices() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
