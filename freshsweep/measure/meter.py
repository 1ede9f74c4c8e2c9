"""A trial's own memory, measured from inside its process."""

from __future__ import annotations

import ctypes
import gc
import os
from contextlib import suppress

import torch

from freshsweep.model.record import Memory
from freshsweep.system import nvml, procfs

_LIBC = ctypes.CDLL(None)


def release_caches() -> None:
    """Free garbage and caches, so that what remains is what something still holds."""
    gc.collect()
    if torch.cuda.is_initialized():
        with suppress(RuntimeError):  # The context is broken; the audit says so.
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()
            torch._C._host_emptyCache()  # Pinned memory.
    with suppress(AttributeError):  # Only glibc has it.
        _LIBC.malloc_trim(0)


def cuda_uuids() -> tuple[str, ...]:
    """The cards that this process can use, once it has started CUDA."""
    return tuple(str(torch.cuda.get_device_properties(index).uuid) for index in _devices())


class Meter:
    """Made as a trial starts. Child processes are measured from outside, by the supervisor."""

    def __init__(self) -> None:
        self._peak_was_reset = procfs.reset_peak()
        self._host = procfs.status()
        for index in _devices():
            torch.cuda.reset_peak_memory_stats(index)
        self._gpu_allocated = _torch_bytes("allocated_bytes", "current") or 0

    def peaks(self) -> Memory:
        now = procfs.status()
        return Memory(
            host_start_bytes=self._host.get("VmRSS"),
            host_peak_bytes=now.get("VmHWM" if self._peak_was_reset else "VmRSS", now.get("VmRSS")),
            gpu_peak_allocated_bytes=_torch_bytes("allocated_bytes", "peak"),
            gpu_peak_reserved_bytes=_torch_bytes("reserved_bytes", "peak"),
            gpu_peak_process_bytes=_process_bytes(),
        )

    def retained(self) -> Memory:
        """Call `release_caches` first."""
        host, gpu = _held(procfs.status()), _torch_bytes("allocated_bytes", "current")
        before = _held(self._host)
        return Memory(
            host_retained_bytes=None if host is None or before is None else max(0, host - before),
            gpu_retained_bytes=None if gpu is None else max(0, gpu - self._gpu_allocated),
        )


def _held(status: dict[str, int]) -> int | None:
    """Resident memory without the pages of files, such as a library's code."""
    if "RssAnon" in status:
        return status["RssAnon"] + status.get("RssShmem", 0)
    return status.get("VmRSS")


def _devices() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)


def _torch_bytes(statistic: str, moment: str) -> int | None:
    stats = [torch.cuda.memory_stats_as_nested_dict(index) for index in _devices()]
    return sum(int(one[statistic]["all"][moment]) for one in stats if one) if stats else None


def _process_bytes() -> int | None:
    cards = filter(None, map(nvml.card_by_uuid, cuda_uuids()))
    return sum(card.processes().get(os.getpid(), 0) for card in cards) or None
