"""A pool's child is the template's to the kernel. To Python code it is the trial's."""

import os
from contextlib import suppress
from typing import Any

import psutil

from freshsweep.system.processes import ADOPTED
from freshsweep.trials import siblings

_WAITPID, _WAITID, _GETPPID = os.waitpid, os.waitid, os.getppid
_CHILDREN = psutil.Process.children

_is_pool_child = False


def install() -> None:
    os.waitpid, os.waitid = _waitpid, _waitid
    psutil.Process.children = _children  # type: ignore[method-assign]
    os.register_at_fork(after_in_child=ADOPTED.clear)


def adopt(pid: int) -> int:
    ADOPTED.add(pid)
    return pid


def become_child_of(parent: int) -> None:
    """A child often watches `os.getppid()` to learn that its parent has died."""
    global _is_pool_child
    _is_pool_child, own = True, os.getpid()

    def getppid() -> int:
        return parent if os.getpid() == own and psutil.pid_exists(parent) else _GETPPID()

    os.getppid = getppid


def is_pool_child() -> bool:
    return _is_pool_child


def _waitpid(pid: int, options: int, /) -> tuple[int, int]:
    if pid not in ADOPTED:
        return _WAITPID(pid, options)
    status = siblings.wait_status(pid, blocking=not options & os.WNOHANG)
    if status is None:
        return 0, 0
    ADOPTED.discard(pid)
    return pid, status


def _waitid(kind: int, ident: int, options: int, /) -> Any:
    """Only so that asking whether there is any child gets the right answer."""
    try:
        return _WAITID(kind, ident, options)
    except ChildProcessError:
        if kind == os.P_ALL and options & os.WNOHANG and ADOPTED:
            return None
        raise


def _children(self: psutil.Process, recursive: bool = False) -> list[psutil.Process]:
    found = _CHILDREN(self, recursive)
    for pid in list(ADOPTED) if self.pid == os.getpid() else ():
        with suppress(psutil.NoSuchProcess):
            child = psutil.Process(pid)
            found += [child, *(_CHILDREN(child, True) if recursive else ())]
    return found
