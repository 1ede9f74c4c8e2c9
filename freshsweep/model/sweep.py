"""What the driver and the storage tell the views about a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeVar

from freshsweep.errors import Refused
from freshsweep.model.record import Finding, Frozen, Memory, Outcome, TrialRecord

Direction = Literal["minimize", "maximize"]


class Holder(Frozen):
    """The process that holds a study, or held it last."""

    host: str
    pid: int
    started: float

    def __str__(self) -> str:
        return f"pid {self.pid} on {self.host}"


class AtOnce(NamedTuple):
    """How many trials a run has going. The two differ where only the run will show."""

    least: int
    most: int | None
    nodes: int = 1
    """Of each trial."""

    def __str__(self) -> str:
        return self._count() + f", each on {self.nodes} nodes" * (self.nodes > 1)

    def _count(self) -> str:
        if self.most is None:
            return "as many at once as the cluster has room for"
        if self.least == self.most:
            return f"{self.most:,} at once"
        return f"{self.least:,} to {self.most:,} at once"


class TrialOutline(NamedTuple):
    """The fields of a record that are added up over a sweep."""

    number: int
    state: str
    outcome: Outcome | None
    values: list[float] | None
    feasible: bool
    memory: Memory
    findings: Sequence[Finding]
    retry_of: int | None = None
    generation: int | None = None


Brief = TrialRecord | TrialOutline
AnyBrief = TypeVar("AnyBrief", bound=Brief)


class TrialSource(Protocol):
    """A stored study's trials, read when they are asked for."""

    def count(self) -> int: ...

    def record(self, number: int) -> TrialRecord | None: ...

    def outlines(self) -> Sequence[Brief]:
        """Every trial, by number."""

    def contenders(self, directions: Sequence[Direction]) -> Sequence[Brief]:
        """Trials among which the best are. Only states, values and feasibility are sure."""


@dataclass(frozen=True, kw_only=True)
class SweepFacts:
    """A sweep without its trials."""

    name: str
    dir: Path | None
    """None for a study that was handed in, and has no folder here."""
    storage: str | None
    """With its password hidden; None for a study in memory."""
    directions: list[Direction]
    metric_names: list[str] | None = None
    """One for each direction, where `set_metric_names` gave them."""
    target: int | None = None
    """The number of finished trials that the last run was asked for."""
    driver: Holder | None = None
    driver_alive: bool = False
    resume_command: str | None = None


@dataclass(frozen=True, kw_only=True)
class Sweep(SweepFacts):
    """A sweep as it stood when it was read."""

    records: list[TrialRecord]
    """By number."""
    at_once: AtOnce | None = None
    """Only as a run begins."""

    def in_full(self, trial: Brief) -> TrialRecord:
        return next(record for record in self.records if record.number == trial.number)


@dataclass(frozen=True, kw_only=True)
class SweepOutline(SweepFacts):
    """For a view that counts all trials, and shows only a few in full."""

    records: Sequence[Brief]
    source: TrialSource

    def in_full(self, trial: Brief) -> TrialRecord:
        if (record := self.source.record(trial.number)) is None:
            raise Refused(f"Trial {trial.number} was deleted while the study was being read.")
        return record


AnySweep = Sweep | SweepOutline


@dataclass(frozen=True)
class Progress:
    """A running sweep at this moment."""

    running: tuple[int, ...]
    """Trial numbers."""
    host_bytes: int | None = None
    """What the running trials use together, where it is known."""
    gpu_bytes: int | None = None
    seconds_left: float | None = None
    target: int | None = None
    """As it stands now: `set` and `retry` change it."""


class Observer:
    """Follows a running sweep. Every call comes from the driver's loop and must be quick."""

    def begin(self, sweep: Sweep) -> None:
        """The study is open; `sweep.records` are the trials of earlier runs."""

    def note(self, text: str) -> None:
        """Something the user should know: a retry, a changed range, a lost node."""

    def remark(self, text: str) -> None:
        """At the end: a sentence that belongs in the summary."""

    def hint(self, text: str) -> None:
        """At the end: a setting that would have helped."""

    def tick(self, progress: Progress) -> None:
        """Called up to twenty times a second."""

    def finished(self, record: TrialRecord) -> None:
        """The trial is finished and in the database."""
