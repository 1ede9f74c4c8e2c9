"""In the snapshot: letting go of all that stays the caller's, and keeping the rest of its state."""

import fcntl
import gc
import io
import multiprocessing.process
import multiprocessing.util
import os
import select
import signal
import socket
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from freshsweep.system import procfs, user_code
from freshsweep.system.ipython import running_shell
from freshsweep.workers.forked import exiting

_KEPT: list[object] = []
"""The finalizer of any of these could reach what the caller still uses."""


def detach(variables: Mapping[str, str], own_descriptor: int) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(signum, signal.SIG_DFL)
    sys.settrace(None)
    sys.setprofile(None)
    exiting.disown_exit_handlers()
    _cut_descriptors(own_descriptor)
    _leave_notebook()
    _renew_standard_streams()
    _disown_processes()
    _drop_pooled_connections()
    for function in _instances(_loaded("freshsweep.trials.caching.decorator", "CachedFunction")):
        function.count_as_imported()
    sys.path[:] = [os.path.abspath(entry) if type(entry) is str else entry for entry in sys.path]
    os.environ.clear()
    os.environ.update(variables)
    gc.freeze()


def _instances(cls: Any) -> Iterator[Any]:
    objects = gc.get_objects() if cls else []
    kinds = {kind for kind in set(map(type, objects)) if cls in type.mro(kind)}
    return (obj for obj in objects if type(obj) in kinds) if kinds else iter(())


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def _cut_descriptors(own: int) -> None:
    """Each number stays taken. A connection then looks as if its other end had closed it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1, 2):
        os.dup2(nothing, number)
    os.close(nothing)
    for number, name in procfs.descriptors().items():
        if name == "anon_inode:[eventpoll]":
            with select.epoll() as empty:
                os.dup2(empty.fileno(), number, inheritable=False)
        elif number != own and is_stream(number):
            ours, theirs = socket.socketpair()
            with ours, theirs:
                fcntl.fcntl(ours, fcntl.F_SETFL, fcntl.fcntl(number, fcntl.F_GETFL))
                os.dup2(ours.fileno(), number, inheritable=False)


def is_stream(number: int) -> bool:
    """A socket that only one process can use. Datagrams, such as syslog's, may come from any."""
    if not stat.S_ISSOCK(os.fstat(number).st_mode):
        return False
    blocking = os.get_blocking(number)
    with socket.socket(fileno=os.dup(number)) as line:
        os.set_blocking(number, blocking)  # A default timeout has changed it.
        return line.type != socket.SOCK_DGRAM


def _leave_notebook() -> None:
    """The kernel's sockets and threads are gone, so nothing here may try to reach its page."""
    if (shell := running_shell()) is None:
        return
    with suppress(AttributeError):
        shell.kernel._restore_input()
    for name, value in shell.user_ns_hidden.items():  # `In`, `Out` and the shell itself.
        is_ipythons = shell.user_ns.get(name) is value and not name.startswith("__")
        if is_ipythons and name in shell.user_ns:
            _KEPT.append(shell.user_ns.pop(name))
    _KEPT.append(shell)
    for single in filter(None, (shell, getattr(shell, "kernel", None))):
        single.clear_instance()


def _renew_standard_streams() -> None:
    """Loggers hold the old ones, which must lead to the trial's log too."""
    for name, number in (("stdout", 1), ("stderr", 2)):
        raw = io.FileIO(number, "w", closefd=False)
        new = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        current, original = getattr(sys, name), getattr(sys, f"__{name}__")
        _KEPT.extend((current, original))
        with suppress(AttributeError, ValueError):
            original.reconfigure(line_buffering=True)
        for stream in _instances(_loaded("ipykernel.iostream", "OutStream")):
            if stream.name == name:
                vars(stream).update(write=new.write, flush=new.flush)
        setattr(sys, f"__{name}__", new)
        if type(current).__module__ not in ("__main__", *user_code.user_modules()):  # A tee stays.
            setattr(sys, name, new)


def _disown_processes() -> None:
    """As a child of `multiprocessing` does. It would otherwise end the caller's at its exit."""
    process: Any = multiprocessing.process
    util: Any = multiprocessing.util
    _KEPT.append([*process._children, *util._finalizer_registry.values()])
    process._children.clear()
    util._finalizer_registry.clear()
    util._run_after_forkers()
    for module in ("joblib.externals.loky", "loky"):
        if executor := _loaded(f"{module}.reusable_executor", "_executor"):
            _KEPT.append(executor)
            vars(sys.modules[f"{module}.reusable_executor"])["_executor"] = None
            _loaded(f"{module}.process_executor", "_threads_wakeups").clear()
    # A trial that is killed while it draws a bar would keep this semaphore from every other.
    if lock := _loaded("tqdm.std", "TqdmDefaultWriteLock"):
        shared, lock.mp_lock = getattr(lock, "mp_lock", None), None
        for instance in _instances(lock):
            instance.locks = [one for one in instance.locks if one is not shared]
        _KEPT.append(shared)


def _drop_pooled_connections() -> None:
    for engine in _instances(_loaded("sqlalchemy.engine", "Engine")):
        if engine.url.database not in (None, "", ":memory:"):
            _KEPT.append(engine.pool)
            engine.dispose(close=False)
