"""How long a run will still take."""

import time


class Pace:
    """That of this run's own trials, from the start of the first."""

    def __init__(self) -> None:
        self.first_start: float | None = None
        self._last_finish = 0.0
        self._done = 0

    def started(self) -> None:
        self.first_start = self.first_start or time.monotonic()

    def finished(self) -> None:
        self._done, self._last_finish = self._done + 1, time.monotonic()

    def seconds_for(self, trials: float) -> float | None:
        if not (self._done and self.first_start) or trials == float("inf"):
            return None
        each = (self._last_finish - self.first_start) / self._done
        return each * trials - min(time.monotonic() - self._last_finish, each)
