"""What the driver and the storage tell the views about a sweep."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from freshsweep.model.record import Frozen, TrialRecord

Direction = Literal["minimize", "maximize"]


class Holder(Frozen):
    """The process that holds a study, or held it last."""

    host: str
    pid: int
    started: float

    def __str__(self) -> str:
        return f"pid {self.pid} on {self.host}"


@dataclass(frozen=True)
class Sweep:
    """A sweep as it stood when it was read."""

    name: str
    dir: Path
    storage: str | None
    """With its password hidden; None for a study in memory."""
    directions: list[Direction]
    records: list[TrialRecord]
    """By number."""
    target: int | None = None
    """The number of finished trials that the last run was asked for."""
    driver: Holder | None = None
    driver_alive: bool = False
    resume_command: str | None = None


@dataclass(frozen=True)
class Progress:
    """A running sweep at this moment."""

    running: tuple[int, ...]
    """Trial numbers."""
    host_bytes: int | None = None
    """What the running trials use together, where it is known."""
    gpu_bytes: int | None = None
    seconds_until_timeout: float | None = None


class Observer:
    """Follows a running sweep. Every call comes from the driver's loop and must be quick."""

    def begin(self, sweep: Sweep) -> None:
        """The study is open; `sweep.records` are the trials of earlier runs."""

    def note(self, text: str) -> None:
        """Something the user should know: a retry, a changed range, a lost node."""

    def hint(self, text: str) -> None:
        """At the end: a setting that would have helped."""

    def tick(self, progress: Progress) -> None:
        """Called up to twenty times a second."""

    def finished(self, record: TrialRecord) -> None:
        """The trial is finished and in the database."""
