"""The locks that need no database: within this process, and on a file."""

import errno
import fcntl
import hashlib
import os
import struct
import threading
from contextlib import suppress
from pathlib import Path

from freshsweep.system.machine import mount_of

_FLOCK = struct.Struct("hhqqi4x")
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
_ONE_MACHINE_ONLY = {"nolock", "local_lock=all", "local_lock=posix", "localflock"}
_HOLDERS: dict[object, object] = {}
_OPENING = threading.Lock()
"""A process is never refused by its own `lockf`, and loses it by closing any copy of the file."""


def digest(name: str) -> bytes:
    return hashlib.sha256(f"freshsweep/{name}".encode(errors="replace")).digest()


class ProcessLock:
    def __init__(self, key: object) -> None:
        self._key = key

    def acquire(self) -> bool:
        return _HOLDERS.setdefault(self._key, self) is self

    def release(self) -> None:
        if self.is_ours():
            del _HOLDERS[self._key]

    def is_taken(self) -> bool:
        return self._key in _HOLDERS

    def confirm(self) -> bool:
        return True

    def is_ours(self) -> bool:
        return _HOLDERS.get(self._key) is self


class FileLock:
    """`lockf`, since forked children would keep an `flock` held.

    Unless it is `needed`, a file system that has no `lockf` leaves it a lock within this process.
    """

    def __init__(self, database: Path, name: str, *, needed: bool = True) -> None:
        database = database.resolve()
        self._path = database.with_name(f"{database.name}.{digest(name).hex()[:8]}.driver")
        self._needed = needed
        self._here = ProcessLock(self._path)
        self._descriptor: int | None = None

    def acquire(self) -> bool:
        with _OPENING:
            if self._here.is_taken():
                return self._here.is_ours()
            self._path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o666)
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._descriptor = descriptor
            except OSError as error:
                os.close(descriptor)
                if isinstance(error, BlockingIOError | PermissionError):
                    return False
                if error.errno not in _UNSUPPORTED:
                    raise
                if self._needed:
                    lacks = "its file system has no locks; use a storage of journal:FILE there"
                    raise OSError(lacks) from error
            return self._here.acquire()

    def release(self) -> None:
        with _OPENING:
            if self._descriptor is not None:
                os.close(self._descriptor)
            self._descriptor = None
            self._here.release()

    def is_taken(self) -> bool:
        with _OPENING:
            if self._here.is_taken():
                return True
            with suppress(OSError), self._path.open("rb") as file:
                found = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
                return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)
        return False

    def confirm(self) -> bool:
        if self._descriptor is None:
            return self._here.is_ours()
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._path.stat())
        except FileNotFoundError:
            return False

    def reaches_other_machines(self) -> bool:
        """Of one that is held: whether it is a `lockf` that its mount does not keep to itself."""
        options = set(mount_of(self._path)[1].split(","))
        return self._descriptor is not None and not options & _ONE_MACHINE_ONLY
