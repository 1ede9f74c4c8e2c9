"""A run's folders on a node: one for all its processes, and its trials'. Each lasts while held.

Every keeper loads this, so it imports little. It also runs as a script, without the package.
"""

import fcntl
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress

_LOCK, _DOOMED = "held", ".removing-"


def _base(env: Mapping[str, str]) -> str:
    base = env.get("TMPDIR", "")
    return base if os.path.isabs(base) and os.access(base, os.W_OK) else "/tmp"


def folder_of(run_id: str, env: Mapping[str, str]) -> str:
    """With the node's name, since TMPDIR may be on a shared disk."""
    return os.path.join(
        _base(env), f"freshsweep-cache-{os.uname().nodename}-{os.getuid()}-{run_id}"
    )


def same_on_every_node(name: str, env: Mapping[str, str]) -> str:
    """For `claim`."""
    return os.path.join(_base(env), f"freshsweep-trial-{os.getuid()}-{name}")


def hold(folder: str) -> ExitStack:
    """Create the folder, and keep it until the result is closed. A fork holds it too.

    A folder that cannot be created matters only to those who write there, and they will say so.
    """
    with suppress(OSError):
        return _locked(folder, fcntl.LOCK_SH)
    return ExitStack()


def claim(folder: str) -> ExitStack:
    """Hold it alone, or raise OSError: BlockingIOError while another holds it."""
    with _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as held:
        open(_mark_in(folder), "wb").close()
        return held.pop_all()


def _mark_in(folder: str) -> str:
    return os.path.join(folder, f"of-{os.uname().nodename}")


def _locked(folder: str, how: int) -> ExitStack:
    while True:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        with suppress(FileNotFoundError), ExitStack() as held:  # It may be removed meanwhile.
            held.callback(os.close, lock := _open_lock(folder))
            fcntl.flock(lock, how)
            if _is_its_lock(folder, lock):
                return held.pop_all()


def _is_its_lock(folder: str, lock: int) -> bool:
    return os.path.samestat(os.fstat(lock), os.stat(os.path.join(folder, _LOCK)))


def remove_unheld(env: Mapping[str, str]) -> None:
    """Also those of earlier runs, whose every process was killed at once."""
    stores, claimed = folder_of("", env), same_on_every_node("", env)
    with suppress(OSError):
        for folder in [os.path.join(_base(env), name) for name in os.listdir(_base(env))]:
            is_this_nodes = folder.startswith(claimed) and os.path.exists(_mark_in(folder))
            if is_this_nodes or folder.startswith(stores):
                _remove(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)


def remove_once_unheld(folder: str) -> None:
    """Ray kills an actor with its children, so a detached process waits for that."""
    import subprocess

    program = [sys.executable, "-I", "-S", __file__, folder]
    detached = ["/bin/sh", "-c", '"$@" >/dev/null 2>&1 &', "sh", *program]
    subprocess.run(detached, start_new_session=True)


def _remove(folder: str, how: int) -> None:
    """Under another name, so that whoever holds it next finds none of it rather than half."""
    with suppress(OSError), open(_open_lock(folder), "rb") as lock:
        fcntl.flock(lock, how)
        if _is_its_lock(folder, lock.fileno()):
            os.rename(folder, doomed := folder + _DOOMED + os.urandom(2).hex())
            shutil.rmtree(doomed, ignore_errors=True)


def check_own(folder: str) -> None:
    """What is read from the folder is unpickled, so it must not be another user's."""
    if os.lstat(folder).st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")


def _open_lock(folder: str) -> int:
    check_own(folder)
    return os.open(os.path.join(folder, _LOCK), os.O_RDWR | os.O_CREAT, 0o600)


def _wait_and_remove(folder: str) -> None:
    import glob

    _remove(folder, fcntl.LOCK_EX)
    for rest in glob.glob(f"{glob.escape(folder + _DOOMED)}*"):  # Its remover was killed.
        with suppress(OSError):
            check_own(rest)
            shutil.rmtree(rest)


if __name__ == "__main__":
    _wait_and_remove(sys.argv[1])
