"""The folder that the processes of one run share on one node. It lasts while somebody holds it.

Every keeper loads this, so it imports little. It also runs as a script, without the package.
"""

import fcntl
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress

_LOCK = "held"


def _prefix(env: Mapping[str, str]) -> str:
    """With the node's name, since TMPDIR may be on a shared disk."""
    base = env.get("TMPDIR", "")
    base = base if os.path.isabs(base) and os.access(base, os.W_OK) else "/tmp"
    return os.path.join(base, f"freshsweep-cache-{os.uname().nodename}-{os.getuid()}-")


def folder_of(run_id: str, env: Mapping[str, str]) -> str:
    return _prefix(env) + run_id


def hold(folder: str) -> ExitStack:
    """Create the folder, and keep it until the result is closed. A fork holds it too.

    A folder that cannot be created matters only to those who write there, and they will say so.
    """
    held = ExitStack()
    with suppress(OSError):
        while True:
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
            with suppress(FileNotFoundError):  # A sweeper may take it until we have the lock.
                lock = _open_lock(folder)
                held.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_SH)
                if os.path.samestat(os.fstat(lock), os.stat(os.path.join(folder, _LOCK))):
                    break
            held.close()
    return held


def remove_unheld(env: Mapping[str, str]) -> None:
    """Also those of earlier runs, whose every process was killed at once."""
    base, prefix = os.path.split(_prefix(env))
    with suppress(OSError):
        for folder in [os.path.join(base, n) for n in os.listdir(base) if n.startswith(prefix)]:
            _remove(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)


def hold_in_an_actor(folder: str) -> ExitStack:
    """Ray kills an actor with its children, so a detached process waits to remove the folder."""
    import subprocess

    held = hold(folder)
    program = [sys.executable, "-I", "-S", __file__, folder]
    detached = ["/bin/sh", "-c", '"$@" >/dev/null 2>&1 &', "sh", *program]
    subprocess.run(detached, start_new_session=True)
    return held


def _remove(folder: str, how: int) -> None:
    """Under another name, so that whoever holds it next finds none of it rather than half."""
    with suppress(OSError), open(_open_lock(folder), "rb") as lock:
        fcntl.flock(lock, how)
        if os.path.samestat(os.fstat(lock.fileno()), os.stat(os.path.join(folder, _LOCK))):
            os.rename(folder, doomed := f"{folder}-{os.urandom(2).hex()}")
            shutil.rmtree(doomed, ignore_errors=True)


def check_own(folder: str) -> None:
    """What is read from the folder is unpickled, so it must not be another user's."""
    if os.lstat(folder).st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")


def _open_lock(folder: str) -> int:
    check_own(folder)
    return os.open(os.path.join(folder, _LOCK), os.O_RDWR | os.O_CREAT, 0o600)


if __name__ == "__main__":
    _remove(sys.argv[1], fcntl.LOCK_EX)
