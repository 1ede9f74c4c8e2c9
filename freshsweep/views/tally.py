"""What a progress bar says of a running sweep, kept in constant space."""

from collections.abc import Sequence

from freshsweep.model import standings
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

    def add(self, record: TrialRecord) -> None:
        self.finished += 1
        self.failed += digest.has_failed(record)
        if record.values and standings.losses(record, self.directions):
            self.best = [
                min(best, value) if direction == "minimize" else max(best, value)
                for best, value, direction in zip(
                    self.best or record.values, record.values, self.directions, strict=True
                )
            ]

    def __str__(self) -> str:
        return str(self.finished) if self.target is None else f"{self.finished}/{self.target}"

    def facts(self, progress: Progress | None) -> list[str]:
        """The most important first. A run that has ended has no `progress`."""
        facts = [str(self) if self.target is not None else f"{self} finished"]
        if self.best:
            facts.append(f"best {format_values(self.best)}")
        if progress:
            facts.append(f"{len(progress.running)} running")
            if progress.seconds_left is not None:
                facts.append(f"{format_duration(round(progress.seconds_left))} left")
            if progress.gpu_bytes:
                facts.append(f"GPU {format_size(progress.gpu_bytes)}")
            if progress.host_bytes:
                facts.append(f"host {format_size(progress.host_bytes)}")
        if self.failed:
            facts.append(f"{self.failed} failed")
        return facts
