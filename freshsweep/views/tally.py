"""What a progress bar says of a running sweep, kept in constant space."""

import time
from collections.abc import Sequence

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Direction, Progress
from freshsweep.views import digest
from freshsweep.views.text import format_duration, format_size, format_values


class Tally:
    def __init__(self, directions: Sequence[Direction] = (), target: int | None = None) -> None:
        self.directions = directions
        self.target = target
        self.finished = 0
        self.failed = 0
        self.best: list[float] = []
        """The best value of each objective."""
        self._finished_before = 0
        self._first_start: float | None = None
        self._last_finish = 0.0

    def add(self, record: TrialRecord) -> None:
        self.finished += 1
        self.failed += digest.has_failed(record)
        self._last_finish = time.monotonic()
        if record.values and digest.losses(record, self.directions):
            self.best = [
                min(best, value) if direction == "minimize" else max(best, value)
                for best, value, direction in zip(
                    self.best or record.values, record.values, self.directions, strict=True
                )
            ]

    def start_clock(self) -> None:
        """The pace is that of the trials that finish after the first call."""
        if self._first_start is None:
            self._first_start, self._finished_before = time.monotonic(), self.finished

    def __str__(self) -> str:
        return str(self.finished) if self.target is None else f"{self.finished}/{self.target}"

    def facts(self, progress: Progress | None) -> list[str]:
        """The most important first. A run that has ended has no `progress`."""
        facts = [str(self) if self.target is not None else f"{self} finished"]
        if self.best:
            facts.append(f"best {format_values(self.best)}")
        if progress:
            facts.append(f"{len(progress.running)} running")
            if (seconds := self._seconds_left(progress)) is not None:
                facts.append(f"{format_duration(round(seconds))} left")
            if progress.gpu_bytes:
                facts.append(f"GPU {format_size(progress.gpu_bytes)}")
            if progress.host_bytes:
                facts.append(f"host {format_size(progress.host_bytes)}")
        if self.failed:
            facts.append(f"{self.failed} failed")
        return facts

    def _seconds_left(self, progress: Progress) -> float | None:
        estimates = []
        done = self.finished - self._finished_before
        if self.target is not None and done and self._first_start is not None:
            pace = (self._last_finish - self._first_start) / done
            waited = min(time.monotonic() - self._last_finish, pace)
            estimates.append(pace * (self.target - self.finished) - waited)
        if progress.seconds_until_timeout is not None:
            estimates.append(progress.seconds_until_timeout)
        return max(min(estimates), 0) if estimates else None
