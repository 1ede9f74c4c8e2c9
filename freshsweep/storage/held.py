"""A study that this driver holds: its lock, and writes that wait out an outage."""

from __future__ import annotations

import errno
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import sqlalchemy
from optuna.exceptions import StorageInternalError
from optuna.storages import BaseStorage
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError, SQLAlchemyError

from freshsweep.errors import Halted, Refused
from freshsweep.model.sweep import Holder
from freshsweep.storage import backends, optuna_compat
from freshsweep.storage.format import header_of
from freshsweep.storage.locks import AdvisoryLock, Lock
from freshsweep.storage.writers import PlainWriter

T = TypeVar("T")
_FULL = ("disk is full", "No space left", "quota exceeded", "File too large", "disk I/O error")
_LOCK_PATIENCE_S = 1.0
_GHOST_PATIENCE_S = 120.0


@contextmanager
def holding(lock: Lock, name: str, storage: Callable[[], BaseStorage]) -> Iterator[None]:
    deadline = time.monotonic() + _LOCK_PATIENCE_S  # A driver that was just killed may be exiting.
    while not lock.acquire():
        if time.monotonic() > deadline:
            raise Refused(
                f'Another driver{_holder(storage, name)} is running the study "{name}".'
                " Stop it first, or follow it with `freshsweep status`."
            )
        time.sleep(0.1)
    try:
        yield
    finally:
        lock.release()


def _holder(open_storage: Callable[[], BaseStorage], name: str) -> str:
    with suppress(Refused, KeyError):
        if driver := _stored_driver(open_storage(), name):
            return f" ({driver})"
    return ""


def _stored_driver(storage: BaseStorage, name: str) -> Holder | None:
    attrs = storage.get_study_system_attrs(storage.get_study_id_from_name(name))
    header = header_of(name, attrs)
    return header.driver if header else None


class HeldStudy:
    """`pause` is called while the database is away, with the reason; it may raise to give up."""

    def __init__(
        self, storage: BaseStorage, name: str, lock: Lock, pause: Callable[[str], None]
    ) -> None:
        self.storage = storage
        self.name = name
        self.study_id = storage.get_study_id_from_name(name)
        self.driver = Holder(host=socket.gethostname(), pid=os.getpid(), started=time.time())
        self._lock = lock
        self._pause = pause
        self._refusal: Halted | None = None
        self._database = optuna_compat.database_of(storage)
        dialect = self._database.engine.dialect.name if self._database else None
        self.writer: SqlWriter | PlainWriter = PlainWriter(storage, self.study_id)
        if dialect in ("sqlite", "postgresql") and optuna_compat.is_tested():
            from freshsweep.storage.optuna_compat.sql_writer import SqlWriter

            self.writer = SqlWriter(self._begin, self.study_id)

    @contextmanager
    def _begin(self) -> Iterator[sqlalchemy.Connection]:
        assert self._database is not None
        if isinstance(self._lock, AdvisoryLock) and self._lock.connection:
            with self._lock.connection.begin():
                yield self._lock.connection
        else:
            with self._database.engine.begin() as connection:
                yield connection

    def check(self) -> None:
        """Notice an outage or a lost lock while there is nothing to write."""
        self.patiently(self._touch_lock)

    def _touch_lock(self) -> None:
        if isinstance(self._lock, AdvisoryLock):
            with self._begin() as connection:
                connection.exec_driver_sql("SELECT 1")

    def patiently(self, action: Callable[[], T]) -> T:
        while self._refusal is None:
            try:
                self._confirm_lock()
                if isinstance(self.writer, PlainWriter):  # It writes on another connection.
                    self._touch_lock()
                return action()
            except Halted as refusal:
                self._refusal = refusal
            except (SQLAlchemyError, StorageInternalError, OSError) as error:
                if self._will_pass(error):
                    self._pause(backends.cause_of(error))
                else:
                    self._refusal = self._halt(error)
        raise self._refusal

    def _confirm_lock(self) -> None:
        if self._lock.confirm():
            return
        if isinstance(self._lock, AdvisoryLock):  # It went with the connection.
            self._lock.release()
            deadline = time.monotonic() + _GHOST_PATIENCE_S
            while time.monotonic() < deadline and self._is_still_ours():
                if self._lock.acquire():
                    return
                self._pause("the server has not noticed yet that our connection broke")
        raise Halted(
            f'This driver has lost its lock on the study "{self.name}", so it stops writing.'
            " Another driver has taken the study, or the lock's file was deleted."
        )

    def _is_still_ours(self) -> bool:
        stored = _stored_driver(self.storage, self.name)
        return stored is None or stored.started <= self.driver.started

    def _will_pass(self, error: BaseException) -> bool:
        cause = backends.cause_of(error)
        if _is_full(error):
            return False
        if self._database and self._database.engine.dialect.name == "sqlite":
            return "locked" in cause or "busy" in cause
        inner = error.__cause__ if isinstance(error, StorageInternalError) else error
        lost = isinstance(inner, DBAPIError) and inner.connection_invalidated
        return lost or isinstance(inner, OperationalError | InterfaceError | ConnectionError)

    def _halt(self, error: BaseException) -> Halted:
        url = backends.url_of(self.storage)
        with suppress(OSError):
            backends.mend_journal(url)
        advice = "The disk may be full: free some space" if _is_full(error) else "Mend that"
        return Halted(
            f"The study cannot be written to {backends.shown(url or 'its storage')}:"
            f" {backends.cause_of(error)}. {advice}, then resume. Finished trials are stored."
        )


def _is_full(error: BaseException) -> bool:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return full or any(words in backends.cause_of(error) for words in _FULL)
