"""Timing how long others keep this process waiting."""

import time
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
_LONGEST_STEP_S = 1.0


class Stopwatch(Generic[K]):
    """The time in which this process was itself suspended, or busy, is nobody else's fault."""

    def __init__(self) -> None:
        self._seconds: dict[K, float] = {}
        self._before: dict[K, float] = {}
        self._last = time.monotonic()

    def advance(self, waits: Iterable[K]) -> None:
        """Call it often, with all that is being waited for. Any other wait is over."""
        last, self._last = self._last, time.monotonic()
        step, self._before = min(self._last - last, _LONGEST_STEP_S), self._seconds
        self._seconds = {wait: self._before.get(wait, -step) + step for wait in waits}

    def restart(self, wait: K) -> None:
        self._seconds.pop(wait, None)

    def just_past(self, seconds: float) -> list[K]:
        """The waits that the last `advance` took past this length."""
        waits = self._seconds.items()
        return [wait for wait, now in waits if self._before.get(wait, 0.0) < seconds <= now]
