"""What the driver has its pool do with the folder of an attempt that runs away from it."""

from dataclasses import dataclass
from typing import Literal

from freshsweep.wire.messages import Call, Descent, Down, Ended, Key

Ending = Literal["returned", "raised", "killed", "crashed"]
"""All but the first may come in the middle of a write. After the last, the trial may run again."""


@dataclass(frozen=True)
class SendOut:
    """Give each part a copy to start from."""

    key: Key
    supervisors: tuple[int, ...]
    descent: Descent | None


@dataclass(frozen=True)
class BringCheckpoint:
    """The trial is held at a report until this call is answered."""

    key: Key
    call: Call


@dataclass(frozen=True)
class BringHome:
    """Every part has ended."""

    key: Key
    ending: Ending
    has_reported: bool
    """In any of its attempts. Only then can it be known when its files were whole."""


@dataclass(frozen=True)
class Abandon:
    """Nothing more of this attempt may come home, and its nodes remove their copies."""

    key: Key


Transfer = SendOut | BringCheckpoint | BringHome | Abandon


@dataclass(frozen=True)
class Transferred:
    """The answer to `SendOut` and `BringHome`."""

    key: Key
    failure: Ended | Down | None = None
    remark: str = ""
    """For the trial's log."""
