"""What the driver and a sender tell each other, and what a sender asks of a tracker."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

Ending = Literal["finished", "killed", "failed"]


@dataclass(frozen=True)
class Assignment:
    """A sender's first message."""

    tracker: str
    sweep: str
    study_key: str
    """The same in every run of this study, and in no other study."""
    folder: Path
    working_folder: Path
    """The trials', so that a tracker's relative paths and defaults mean what they mean there."""


class Point(NamedTuple):
    step: int
    value: float
    time: float
    """Seconds since the epoch."""


@dataclass(frozen=True)
class TrackedTrial:
    """A finished trial in JSON's types, without passwords."""

    number: int
    ending: Ending
    started: float
    ended: float
    params: dict[str, Any]
    facts: dict[str, Any]
    """Its outcome, seed, error and attributes."""
    results: dict[str, float]
    curves: dict[str, list[Point]]
    """No name is also among `results`."""

    @property
    def name(self) -> str:
        return f"trial-{self.number}"


@dataclass(frozen=True)
class Delivered:
    numbers: frozenset[int]
    """The trial that was sent, and any others that the tracker was found to have."""


@dataclass(frozen=True)
class Undelivered:
    cause: str
    is_unreachable: bool
    """Then no other trial would have fared better."""


class Destination(Protocol):
    """Made from an `Assignment`, and made anew after any failure."""

    def delivered(self) -> set[int]:
        """The trials whose runs are whole."""

    def send(self, trial: TrackedTrial) -> None:
        """It completes or replaces a run that an earlier sender has left half-written."""
