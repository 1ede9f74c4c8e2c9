"""Process trees that cannot outlive their parent.

`start_kept` puts a keeper between us and a program. The keeper adopts whatever the program
detaches. When we die, when the program dies, or on SIGTERM, it kills everything below it.
"""

import ctypes
import gc
import importlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from freshsweep.errors import Refused
from freshsweep.system import node_store, procfs

if sys.platform != "linux":
    raise Refused("freshsweep runs trials on Linux only. On Windows, use WSL 2.")

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
FORK_SAFE_THREADS = ("jemalloc_bg_thd",)  # jemalloc restarts it in a child.
_MFD_CLOEXEC = 1
_USUAL_OPEN_FILES = 1024
_KILL_WAIT_S = 10.0
_KEEPER_WAIT_S = 3.0
_OMP_PAUSE_HARD = 2
_OPENMP_RUNTIMES = ("libgomp", "libomp", "libiomp")
_LIBC = ctypes.CDLL(None, use_errno=True)
PACKAGE_PARENT = str(Path(__file__).resolve().parents[2])
_KEEPER = (
    "import sys; sys.path.append(sys.argv[1]); from freshsweep.system.processes import keep;"
    "sys.path.pop(); keep(*sys.argv[2:])"
)

ADOPTED: set[int] = set()
"""Processes that another has started for this one, until this one has waited for them."""


def die_with_parent(parent: int, signum: int = signal.SIGKILL) -> None:
    """The signal comes when the *thread* that forked us ends."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signum, 0, 0, 0)
    if os.getppid() != parent:  # It died before the request was made.
        os._exit(1)


def adopt_orphans() -> None:
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children(pid: int) -> list[int]:
    return [*_kernels_children(pid), *(ADOPTED if ADOPTED and pid == os.getpid() else ())]


def _kernels_children(pid: int) -> list[int]:
    if procfs.LISTS_CHILDREN:
        return procfs.children(pid)
    import psutil

    with suppress(psutil.Error):
        return [child.pid for child in psutil.Process(pid).children() if child.pid not in ADOPTED]
    return []


def descendants(pid: int) -> list[int]:
    found = children(pid)
    for child in found:
        found += children(child)
    return found


def signal_all(pids: Sequence[int], signum: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signum)


def kill_descendants() -> None:
    """Only for a process that adopts orphans and has no child it wants to keep."""
    deadline = time.monotonic() + _KILL_WAIT_S
    while (pids := descendants(os.getpid())) and time.monotonic() < deadline:
        signal_all(pids, signal.SIGKILL)
        time.sleep(0.005)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def stop_openmp_pools() -> None:
    """A fork would hang on an OpenMP pool that this process has used."""
    mapped = {region.name for region in procfs.mapped_regions()}
    for library in {name for name in mapped if Path(name).name.startswith(_OPENMP_RUNTIMES)}:
        with suppress(OSError, AttributeError):
            ctypes.CDLL(library).omp_pause_resource_all(_OMP_PAUSE_HARD)


def fork_despite_threads() -> int:
    """Python 3.12 warns of any fork beside other threads. Whoever calls this has judged them."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def threads_lost_in_a_fork() -> set[int]:
    """This process's threads, once the native pools that can stop for a fork have done so."""
    stop_openmp_pools()
    if (pid := fork_despite_threads()) == 0:  # OpenBLAS stops its own at a fork.
        os._exit(0)
    with suppress(ChildProcessError):  # The program ignores SIGCHLD.
        os.waitpid(pid, 0)
    return {task for task, name in procfs.threads().items() if name not in FORK_SAFE_THREADS}


def memory_file() -> int:
    """The descriptor of a file that has no name. Some builds of Python lack `os.memfd_create`."""
    descriptor: int = _LIBC.memfd_create(b"freshsweep", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def signal_name(signum: int) -> str:
    try:
        return signal.Signals(signum).name
    except ValueError:
        return f"signal {signum}"


def start_kept(
    module: str,
    channel: int,
    *,
    env: Mapping[str, str],
    output: int,
    scratch: str = "",
) -> subprocess.Popen[bytes]:
    """Run `module.main(channel)` below a keeper, which removes the folder `scratch` at its end.

    Call it from a thread that lives as long as the program is needed.
    """
    arguments = [PACKAGE_PARENT, module, str(os.getpid()), str(channel), scratch]
    return subprocess.Popen(
        [sys.executable, "-u", "-P", "-c", _KEEPER, *arguments],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[channel],
        start_new_session=True,
    )


def stop_kept(keeper: subprocess.Popen[bytes]) -> None:
    keeper.terminate()
    keeper.send_signal(signal.SIGCONT)
    with suppress(subprocess.TimeoutExpired):
        keeper.wait(_KEEPER_WAIT_S)


def import_quickly(name: str) -> ModuleType:
    """A large import makes little garbage, yet spends a fifth of its time looking for some."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()  # No later collection has to walk it either.
        gc.enable()


def keep(module: str, parent: str, channel: str, scratch: str) -> NoReturn:
    """The keeper's entry point."""
    _reset_inherited_state()
    wake_ups = {signal.SIGTERM, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_SETMASK, wake_ups)
    die_with_parent(int(parent), signal.SIGTERM)
    adopt_orphans()
    keeper = os.getpid()
    if (program := fork_despite_threads()) == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        die_with_parent(keeper, signal.SIGTERM)
        import_quickly(module).main(int(channel))
        os._exit(0)
    os.close(int(channel))
    status = None
    while status is None and signal.sigwait(wake_ups) == signal.SIGCHLD:
        while status is None and (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == program:
                status = os.waitstatus_to_exitcode(reaped[1])
    kill_descendants()
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    node_store.remove_unheld(os.environ)
    os._exit(128 - status if status is not None and status < 0 else status or 0)


def _reset_inherited_state() -> None:
    """Undo what a Ray actor's children inherit. Without privileges, the priority may stay low."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with suppress(OSError):
        if os.getpriority(os.PRIO_PROCESS, 0) == 15:
            os.setpriority(os.PRIO_PROCESS, 0, 0)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _USUAL_OPEN_FILES)), hard))
