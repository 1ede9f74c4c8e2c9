"""What the user's import did that forked workers would share, or could not use."""

import ctypes
import fcntl
import os
import stat
import threading
from contextlib import suppress
from pathlib import Path

import torch

from freshsweep.model.record import Finding
from freshsweep.system import procfs
from freshsweep.system.processes import children

_STATELESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_OPENMP_RUNTIMES = ("libgomp", "libomp", "libiomp")
_FORK_SAFE_THREADS = ("jemalloc_bg_thd",)  # jemalloc restarts it in a child.
_OMP_PAUSE_HARD = 2


def reopen(descriptor: int, offset: int) -> None:
    """A file that the import opened for reading. Each worker needs an offset of its own."""
    fresh = procfs.open_again(descriptor)
    os.lseek(fresh, offset, os.SEEK_SET)
    os.dup2(fresh, descriptor, inheritable=os.get_inheritable(descriptor))
    os.close(fresh)


class ImportWatch:
    """Made just before the user's import."""

    def __init__(self) -> None:
        # The first such call starts a pool that is safe to fork; the user's must not be blamed.
        torch.set_num_threads(torch.get_num_threads())
        self._descriptors = _descriptors()
        self._mappings = _shared_mappings()
        self._threads = _threads()

    def offsets(self) -> dict[int, int]:
        """Of the files to `reopen`, by their descriptors."""
        files = filter(_is_read_only_file, self._new_descriptors())
        return {descriptor: os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in files}

    def hazards(self) -> list[Finding]:
        if torch.cuda.is_initialized():
            return [_finding("CUDA", "starts CUDA, which does not survive a fork")]
        found = {
            name: f"leaves {name} open, which all workers would share"
            for descriptor, name in self._new_descriptors().items()
            if not (_is_read_only_file(descriptor) or _is_safe_to_share(descriptor, name))
        }
        for address, name in _shared_mappings().items():
            if address not in self._mappings:
                found[name] = f"maps {name} for writing, so one trial would see another's changes"
        _stop_native_pools()
        for thread, name in _threads().items():
            if thread not in self._threads and name not in _FORK_SAFE_THREADS:
                found[f"thread {name}"] = f'starts a thread ("{name}"), which a fork leaves behind'
        if children(os.getpid()):
            found["child process"] = "starts a process, which all workers would share"
        return [_finding(where, what) for where, what in list(found.items())[:3]]

    def _new_descriptors(self) -> dict[int, str]:
        return dict(_descriptors().items() - self._descriptors.items())


def _finding(where: str, what: str) -> Finding:
    detail = (
        f"Importing the objective {what}. Each worker therefore imports it anew, which is slower."
        " Move that step into the objective."
    )
    return Finding(kind="import", where=where, detail=detail)


def _plain(name: str) -> str:
    """Without the parts that differ from run to run."""
    if name.startswith(("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV")):
        return "shared memory"
    kind, colon, _ = name.partition(":[")
    return f"a {kind}" if colon and kind in ("socket", "pipe") else name


def _descriptors() -> dict[int, str]:
    return {number: _plain(name) for number, name in procfs.descriptors().items()}


def _is_read_only_file(descriptor: int) -> bool:
    read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    return read_only and stat.S_ISREG(os.fstat(descriptor).st_mode)


def _is_safe_to_share(descriptor: int, name: str) -> bool:
    """A log opened for appending, or a device with no state."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    appends = flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY
    return bool(appends) or name in _STATELESS_DEVICES


def _shared_mappings() -> dict[str, str]:
    return {
        address: _plain(name) or "shared memory"
        for address, permissions, name in procfs.mapped_regions()
        if permissions[1] == "w" and permissions[3] == "s"
    }


def _threads() -> dict[int, str]:
    named = {thread.native_id: thread.name for thread in threading.enumerate()}
    return {task: named.get(task) or name for task, name in procfs.threads().items()}


def _stop_native_pools() -> None:
    """A child hangs on an OpenMP pool that its parent used. OpenBLAS stops its own at a fork."""
    mapped = {region.name for region in procfs.mapped_regions()}
    for library in {name for name in mapped if Path(name).name.startswith(_OPENMP_RUNTIMES)}:
        with suppress(OSError, AttributeError):
            ctypes.CDLL(library).omp_pause_resource_all(_OMP_PAUSE_HARD)
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
