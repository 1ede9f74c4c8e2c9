"""One driver at a time holds a study, by a lock that dies with it."""

import fcntl
import hashlib
import os
import socket
import struct
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import psutil
import sqlalchemy
from optuna.storages import BaseStorage, InMemoryStorage
from sqlalchemy.exc import SQLAlchemyError

from freshsweep.storage import backends, optuna_compat

LEASE_KEY = "freshsweep.lease"
LEASE_S = 60.0
_FLOCK = struct.Struct("hhqqi4x")
_HELD_HERE: set[object] = set()
"""A process is never refused by its own `lockf`, and loses it by closing any copy of the file."""


class Lock(Protocol):
    def acquire(self) -> bool: ...

    def release(self) -> None: ...

    def is_taken(self) -> bool:
        """Whether a driver holds it. For a process that only looks."""

    def confirm(self) -> bool:
        """Whether it is still ours. The holder asks before it writes."""


def lock_for(storage: BaseStorage, name: str) -> Lock:
    url, database = backends.url_of(storage), optuna_compat.database_of(storage)
    if url and (file := backends.file_of(url)):
        return FileLock(file, name)
    if database and database.engine.dialect.name == "postgresql":
        return AdvisoryLock(database.engine, name)
    if isinstance(storage, InMemoryStorage):
        return ProcessLock((id(storage), name))
    return Lease(storage, name)


def _digest(name: str) -> bytes:
    return hashlib.sha256(f"freshsweep/{name}".encode(errors="replace")).digest()


class ProcessLock:
    def __init__(self, key: object) -> None:
        self._key = key

    def acquire(self) -> bool:
        free = not self.is_taken()
        _HELD_HERE.add(self._key)
        return free

    def release(self) -> None:
        _HELD_HERE.discard(self._key)

    def is_taken(self) -> bool:
        return self._key in _HELD_HERE

    def confirm(self) -> bool:
        return True


class FileLock:
    """`lockf`, since forked children would keep an `flock` held."""

    def __init__(self, database: Path, name: str) -> None:
        database = database.resolve()
        self._path = database.with_name(f"{database.name}.{_digest(name).hex()[:8]}.driver")
        self._descriptor = -1

    def acquire(self) -> bool:
        if self._path in _HELD_HERE:
            return False
        self._path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o666)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        _HELD_HERE.add(self._path)
        return True

    def release(self) -> None:
        os.close(self._descriptor)
        _HELD_HERE.discard(self._path)

    def is_taken(self) -> bool:
        if self._path in _HELD_HERE:
            return True
        with suppress(OSError), self._path.open("rb") as file:
            found = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
            return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)
        return False

    def confirm(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._path.stat())
        except FileNotFoundError:
            return False


class AdvisoryLock:
    """PostgreSQL's. The driver writes on the lock's connection, so it cannot write without it."""

    def __init__(self, engine: sqlalchemy.Engine, name: str) -> None:
        self._engine = engine
        self._keys = {"a": _digest(name)[0] + 0x66737700, "b": int(_digest(name).hex()[2:9], 16)}
        self.connection: sqlalchemy.Connection | None = None

    def acquire(self) -> bool:
        self.connection = self._engine.connect()
        self.connection.detach()  # Closing it must end the session, not return it to a pool.
        taking = sqlalchemy.text("SELECT pg_try_advisory_lock(:a, :b)")
        with self.connection.begin():
            taken = bool(self.connection.scalar(taking, self._keys))
            # So that the server notices within a minute that the driver's machine has vanished.
            self.connection.exec_driver_sql("SET tcp_keepalives_idle = 30")
            self.connection.exec_driver_sql("SET tcp_keepalives_interval = 3")
        if not taken:
            self.release()
        return taken

    def release(self) -> None:
        if self.connection is not None:
            with suppress(SQLAlchemyError):
                self.connection.close()
        self.connection = None

    def is_taken(self) -> bool:
        holders = sqlalchemy.text(
            "SELECT count(*) FROM pg_locks JOIN pg_database ON database = pg_database.oid"
            " WHERE locktype = 'advisory' AND datname = current_database() AND objsubid = 2"
            " AND classid::bigint = :a AND objid::bigint = :b AND granted"
        )
        with self._engine.connect() as connection:
            return bool(connection.scalar(holders, self._keys))

    def confirm(self) -> bool:
        return self.connection is not None and not self.connection.invalidated


class Lease:
    """For a storage with no locks: an attribute of the study, renewed by its holder."""

    def __init__(self, storage: BaseStorage, name: str) -> None:
        self._storage = storage
        self._name = name
        self._token = uuid.uuid4().hex
        self._renewed = 0.0

    def acquire(self) -> bool:
        if self.is_taken():
            return False
        self._write(time.time() + LEASE_S)
        time.sleep(0.2)  # Of two drivers that wrote at once, the later one stays.
        return bool(self._read().get("token") == self._token)

    def release(self) -> None:
        with suppress(Exception):  # It runs out by itself.
            if self._read().get("token") == self._token:
                self._write(0.0)

    def is_taken(self) -> bool:
        lease = self._read()
        died = lease.get("host") == socket.gethostname() and not psutil.pid_exists(lease["pid"])
        return bool(lease.get("until", 0) > time.time()) and not died

    def confirm(self) -> bool:
        if time.time() - self._renewed < LEASE_S / 6:
            return True
        if self._read().get("token") != self._token:
            return False
        self._write(time.time() + LEASE_S)
        return True

    def _read(self) -> dict[str, Any]:
        study = self._storage.get_study_id_from_name(self._name)
        return dict(self._storage.get_study_system_attrs(study).get(LEASE_KEY, {}))

    def _write(self, until: float) -> None:
        lease: dict[str, Any] = {"token": self._token, "until": until}
        lease |= {"host": socket.gethostname(), "pid": os.getpid()}
        study = self._storage.get_study_id_from_name(self._name)
        self._storage.set_study_system_attr(study, LEASE_KEY, lease)
        self._renewed = time.time()
