"""A study that this driver holds: its lock, and writes that wait out an outage."""

from __future__ import annotations

import itertools
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import sqlalchemy
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from freshsweep.errors import Halted, Refused
from freshsweep.model.sweep import Holder
from freshsweep.storage import backends, far_steps, journals, optuna_compat
from freshsweep.storage.capacity import capacity_of
from freshsweep.storage.format import header_of
from freshsweep.storage.locking.advisory import AdvisoryLock
from freshsweep.storage.locking.locks import Lock
from freshsweep.storage.outages import faults
from freshsweep.storage.outages.patience import Patience
from freshsweep.storage.writers import PlainWriter

T = TypeVar("T")
_LOCK_PATIENCE_S = 1.0


@contextmanager
def holding(
    lock: Lock, name: str, storage: Callable[[], BaseStorage], patience: Patience
) -> Iterator[None]:
    deadline = time.monotonic() + _LOCK_PATIENCE_S  # A driver that was just killed may be exiting.
    try:
        while not patience.call(lock.acquire, faults.is_stall):
            if time.monotonic() > deadline:
                holder = _holder(storage, name, patience)
                raise Refused(
                    f'Another driver{holder} is running the study "{name}".'
                    " Stop it first, or follow it with `freshsweep status`."
                )
            time.sleep(0.1)
        yield
    finally:
        patience.briefly(lock.release)  # If the storage is away, the lock ends by itself.


def _holder(open_storage: Callable[[], BaseStorage], name: str, patience: Patience) -> str:
    found: list[Holder | None] = []
    with suppress(Refused, KeyError):
        patience.briefly(lambda: found.append(_stored_driver(open_storage(), name)))
    return f" ({found[0]})" if found and found[0] else ""


def _stored_driver(storage: BaseStorage, name: str) -> Holder | None:
    attrs = storage.get_study_system_attrs(storage.get_study_id_from_name(name))
    header = header_of(name, attrs)
    return header.driver if header else None


class HeldStudy:
    """`pause` is called while the database is away, with the reason; it may raise to give up."""

    def __init__(
        self, storage: BaseStorage, name: str, lock: Lock, pause: Callable[[str], None]
    ) -> None:
        self._database = optuna_compat.database_of(storage)
        dialect = self._database.engine.dialect.name if self._database else None
        self.storage = self._database or storage
        # Optuna's cache spares a second load, but a call that hangs in it locks it for good.
        self._loader = storage if dialect == "sqlite" else self.storage
        self.name = name
        self.driver = Holder(host=socket.gethostname(), pid=os.getpid(), started=time.time())
        self._lock = lock
        self.patience = Patience(storage, pause)
        self._refusal: Halted | None = None
        self.study_id = self.patience.call(lambda: storage.get_study_id_from_name(name))
        self.capacity = self.patience.call(lambda: capacity_of(storage))
        self.writer: SqlWriter | PlainWriter = PlainWriter(self.storage, self.study_id)
        if dialect in ("sqlite", "postgresql", "mysql", "mariadb") and optuna_compat.is_tested():
            from freshsweep.storage.optuna_compat.sql_writer import SqlWriter

            self.writer = SqlWriter(self._begin, self.study_id)

    @contextmanager
    def _begin(self) -> Iterator[sqlalchemy.Connection]:
        assert self._database is not None
        if isinstance(self._lock, AdvisoryLock) and (connection := self._lock.connection):
            with connection.begin():
                yield connection
        else:
            with self._database.engine.begin() as connection:
                yield connection

    def check(self) -> None:
        """Notice an outage or a lost lock while there is nothing to write."""
        self.patiently(self._touch_lock)

    def create(self, trial: FrozenTrial) -> tuple[int, int]:
        """The new trial's id and number. `trial.number` is the lowest that it can get."""
        stored, tries = far_steps.for_storing(trial, self.capacity.last_step), itertools.count()

        def create_once() -> tuple[int, int]:
            for found in self.stored_from(trial.number) if next(tries) else ():
                if _is_same(found, trial):  # It was stored, and only the answer was lost.
                    return optuna_compat.trial_id(found), found.number
            return self.writer.create(stored)

        return self.patiently(create_once)

    def stored(self, trial_id: int) -> FrozenTrial:
        return far_steps.restored(self.storage.get_trial(trial_id))

    def stored_from(self, first: int) -> list[FrozenTrial]:
        trials: list[FrozenTrial] = []
        if first == 0:
            trials = self._loader.get_all_trials(self.study_id, False)
        else:
            find = self.storage.get_trial_id_from_study_id_trial_number
            with suppress(KeyError):
                for number in itertools.count(first):
                    trials.append(self.storage.get_trial(find(self.study_id, number)))
        return [far_steps.restored(trial) for trial in trials]

    def patiently(self, action: Callable[[], T], *, may_be_refused: bool = False) -> T:
        """An error that will not pass halts the run, unless the action `may_be_refused`."""

        def while_held() -> T:
            self._confirm_lock()
            if isinstance(self.writer, PlainWriter):  # It writes on another connection.
                self._touch_lock()
            return action()

        if self._refusal is None:
            try:
                return self.patience.call(while_held)
            except Halted as refusal:
                self._refusal = refusal
            except Exception as error:
                if not faults.is_of_storage(error):
                    raise
                if may_be_refused and not faults.is_full(error):
                    raise ValueError(f"The storage refuses it: {faults.cause_of(error)}") from None
                self._refusal = self._halt(error)
        raise self._refusal

    def briefly(self, read: Callable[[], object]) -> None:
        """For a run that is ending, and may have lost its lock."""
        with suppress(KeyboardInterrupt):
            self.patience.briefly(read)

    def _touch_lock(self) -> None:
        if isinstance(self._lock, AdvisoryLock):
            with self._begin() as connection:
                connection.exec_driver_sql("SELECT 1")

    def _confirm_lock(self) -> None:
        if self._lock.confirm():
            return
        if isinstance(self._lock, AdvisoryLock):  # It went with the connection.
            taken = self._lock.acquire()
            if self._is_still_ours():
                if taken:
                    return
                raise ConnectionError("the server has not noticed yet that our connection broke")
            self._lock.release()
        raise Halted(
            f'This driver has lost its lock on the study "{self.name}", so it stops writing.'
            " Another driver has taken the study, or the lock's file was deleted."
        )

    def _is_still_ours(self) -> bool:
        stored = _stored_driver(self.storage, self.name)
        return stored is None or stored.started <= self.driver.started

    def _halt(self, error: BaseException) -> Halted:
        url = backends.url_of(self.storage)
        self.briefly(lambda: journals.mend(self.storage))
        advice = "The disk may be full: free some space" if faults.is_full(error) else "Mend that"
        return Halted(
            f"The study cannot be written to {backends.shown(url or 'its storage')}:"
            f" {faults.cause_of(error)}. {advice}, then resume. Finished trials are stored."
        )


def _is_same(stored: FrozenTrial, ours: FrozenTrial) -> bool:
    """Not by their times, which some databases round."""
    names = ("state", "values", "distributions", "user_attrs", "system_attrs")
    return all(getattr(stored, name) == getattr(ours, name) for name in names)
