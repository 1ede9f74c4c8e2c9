"""Calls to a storage that wait out an outage aloud, and replace a connection that is silent."""

import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from optuna.storages import BaseStorage, GrpcStorageProxy, InMemoryStorage
from sqlalchemy import event

from freshsweep.storage import backends, optuna_compat
from freshsweep.storage.outages import abandoned_connections, faults
from freshsweep.storage.outages.call_threads import CallThread, current_call

T = TypeVar("T")
QUIET_S = 2.0
"""A longer silence is named."""
REPLACE_S = 10.0
BRIEF_S = 1.5
_HURRIED_S = 0.75
_LONGEST_CONNECT_S = 60.0
_LOOK_S = 0.25
_INSIDE = threading.local()


class Silence(TimeoutError):
    def __init__(self, *, was_connected: bool) -> None:
        super().__init__("it does not answer")
        self.was_connected = was_connected


class Patience:
    """`pause` is called while the storage is away, with the reason; it may raise to give up.

    An action may run more than once. `place` is a storage, or the URL of one yet to be opened.
    """

    def __init__(self, place: BaseStorage | str, pause: Callable[[str], None]) -> None:
        self._pause = pause
        self.is_stopping = False
        """A signal has ended a wait, so later ones are short."""
        database = None if isinstance(place, str) else optuna_compat.database_of(place)
        self._engine = database.engine if database else None
        self._proxy = place if isinstance(place, GrpcStorageProxy) else None
        url = place if isinstance(place, str) else database.url if database else ""
        # These cannot go silent, and a SQLite in memory belongs to one thread.
        self._is_local = isinstance(place, InMemoryStorage) or url.startswith("sqlite")
        self._is_server = bool(url) and not url.startswith(("sqlite", backends.JOURNAL))
        if self._is_server:
            abandoned_connections.watch_connections()
        elif self._engine and not event.contains(self._engine, "checkout", _shorten_busy_timeout):
            event.listen(self._engine, "checkout", _shorten_busy_timeout)
            event.listen(self._engine, "checkin", _restore_busy_timeout)

    def call(
        self, action: Callable[[], T], passes: Callable[[BaseException], bool] = faults.will_pass
    ) -> T:
        limit_s = REPLACE_S if self._is_server or self._proxy else math.inf
        while True:
            try:
                return self._once(action, limit_s)
            except Silence as silence:
                limit_s *= 2  # The statement may be a slow one.
                if self._is_server and not silence.was_connected:
                    limit_s = min(limit_s, _LONGEST_CONNECT_S)
            except Exception as error:
                if not passes(error):
                    raise
                self._pause(faults.cause_of(error))

    def briefly(self, action: Callable[[], object]) -> None:
        """For what can be left undone. Unless stopping, it is tried again on a new connection."""
        hurried = self.is_stopping
        for _ in range(1 if hurried else 2):
            try:
                self._once(action, _HURRIED_S if hurried else BRIEF_S)
                return
            except Exception as error:
                if not faults.is_of_storage(error):
                    raise
                if isinstance(error, Silence) and not hurried:
                    self._pause(str(error))

    def _once(self, action: Callable[[], T], limit_s: float) -> T:
        if self._is_local or current_call():
            _INSIDE.of_a_call = True
            try:
                return action()
            finally:
                _INSIDE.of_a_call = False
        thread = CallThread(action)
        try:
            thread.start()
            while not thread.ends_within(_LOOK_S):
                silent_s, silence = thread.silent_s(), Silence(was_connected=bool(thread.tags))
                if silent_s >= limit_s:
                    raise silence
                if silent_s >= (_HURRIED_S if self.is_stopping else QUIET_S):
                    self._pause(str(silence))
        except BaseException as error:
            self.is_stopping |= isinstance(error, KeyboardInterrupt)
            self._give_up(thread)
            raise
        try:
            return thread.result()
        except Exception as error:
            if faults.will_pass(error):
                self._give_up(thread)
            raise

    def _give_up(self, thread: CallThread[Any]) -> None:
        thread.is_abandoned = True
        abandoned_connections.give_up(thread.tags)
        if self._engine:
            self._engine.dispose()  # Its idle connections have most likely gone the same way.
        elif self._proxy:
            optuna_compat.reconnect(self._proxy)


def _shorten_busy_timeout(connection: Any, record: Any, _: object) -> None:
    """No signal is handled while SQLite waits for a locked file, so each wait is kept short."""
    if getattr(_INSIDE, "of_a_call", False):
        (before,) = connection.execute("PRAGMA busy_timeout").fetchone()
        if before > QUIET_S * 1000:
            record.info["freshsweep.busy_timeout"] = before
            connection.execute(f"PRAGMA busy_timeout = {int(QUIET_S * 1000)}")


def _restore_busy_timeout(connection: Any, record: Any) -> None:
    if connection is not None and (before := record.info.pop("freshsweep.busy_timeout", None)):
        connection.execute(f"PRAGMA busy_timeout = {before}")
