"""Counting torch's GPUs without starting their runtime, which would spoil later forks.

torch counts through NVML or AMD SMI. Where that fails, as for any MIG instance, it asks the
runtime. Here a short-lived fork asks in its place.
"""

import functools
import os
from collections.abc import Callable
from contextlib import suppress

import torch

from freshsweep.system import processes, visibility

_COUNTERS = ("_device_count_nvml", "_device_count_amdsmi")
_FAILED = -1
_guarded: set[object] = set()
_counts: dict[tuple[str | None, ...], int] = {}


def keep_counting_safe() -> None:
    """From now on, `torch.cuda.is_available` and `device_count` leave this process fit to fork."""
    for name in _COUNTERS if hasattr(torch._C, "_cuda_getDeviceCount") else ():
        if (counter := getattr(torch.cuda, name, None)) and counter not in _guarded:
            _guarded.add(guarded := _with_fallback(counter))
            setattr(torch.cuda, name, guarded)


def gpus_in_view() -> tuple[str, ...]:
    """Those that the runtime has too: AMD SMI also counts cards that a container may not use."""
    keep_counting_safe()
    count = torch.cuda.device_count()
    if count and (usable := _runtimes_count()) != _FAILED:
        count = min(count, usable)
    return visibility.first_in_view(count, is_rocm=bool(torch.version.hip))


def shortfall(given: tuple[str, ...]) -> tuple[str, ...]:
    """A warning, if torch was built for GPUs and cannot use all that this process was given."""
    count = torch.cuda.device_count()
    if count >= len(given) or not (torch.version.cuda or torch.version.hip):
        return ()
    return (f"Trials are given GPU {','.join(given)}, but torch finds {count} GPU(s) there.",)


def _with_fallback(counter: Callable[[], int]) -> Callable[[], int]:
    @functools.wraps(counter)
    def guarded() -> int:
        count = counter()
        return count if count >= 0 else _runtimes_count()

    return guarded


def _runtimes_count() -> int:
    view = tuple(map(os.environ.get, visibility.VISIBILITY_VARIABLES))
    if view not in _counts:
        _counts[view] = _count_in_a_fork()
    return _counts[view]


def _count_in_a_fork() -> int:
    read_end, write_end = os.pipe()
    if (pid := processes.fork_despite_threads()) == 0:
        try:
            os.write(write_end, b"%d" % vars(torch._C)["_cuda_getDeviceCount"]())
        finally:
            os._exit(0)
    os.close(write_end)
    answer = os.read(read_end, 16)
    os.close(read_end)
    with suppress(ChildProcessError):  # The program ignores SIGCHLD.
        os.waitpid(pid, 0)
    return int(answer or _FAILED)
