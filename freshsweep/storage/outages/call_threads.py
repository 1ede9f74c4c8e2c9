"""A call to a database on a thread of its own, so that its caller can stop waiting."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_BUSY_SHARE = 0.05


class Abandoned(BaseException):
    """Ends a call that has woken up after its caller went on. No library catches it."""


class CallThread(threading.Thread, Generic[T]):
    def __init__(self, action: Callable[[], T]) -> None:
        super().__init__(name="freshsweep-database", daemon=True)
        self.is_abandoned = False
        self.tags: set[str] = set()
        """Of the connections to a SQL server that it has used."""
        self.last_sign = self._last_look = time.monotonic()
        self._action = action
        self._done = threading.Event()
        self._error: BaseException | None = None
        self._cpu_clock: int | None = None
        self._cpu_s = 0.0

    def run(self) -> None:
        self._cpu_clock = time.pthread_getcpuclockid(threading.get_ident())
        try:
            self._value = self._action()
        except BaseException as error:
            self._error = error
        self._done.set()

    def ends_within(self, seconds: float) -> bool:
        return self._done.wait(seconds)

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    def silent_s(self) -> float:
        """To work through a long answer is a sign of life too."""
        now, cpu_s = time.monotonic(), self._cpu_s
        if self._cpu_clock is not None:
            with suppress(OSError):  # It has just ended.
                cpu_s = time.clock_gettime(self._cpu_clock)
        if cpu_s - self._cpu_s > _BUSY_SHARE * (now - self._last_look):
            self.last_sign = now
        self._last_look, self._cpu_s = now, cpu_s
        return now - self.last_sign


def current_call() -> CallThread[Any] | None:
    thread = threading.current_thread()
    return thread if isinstance(thread, CallThread) else None


def stop_if_abandoned() -> None:
    """Comes before each write. For a call that is still wanted, it counts as a sign of life."""
    if call := current_call():
        if call.is_abandoned:
            raise Abandoned
        call.last_sign = time.monotonic()
