"""What the driver has its pool do with the folder of an attempt that runs away from it."""

from dataclasses import dataclass

from freshsweep.wire.messages import Call, Descent, Down, Ended, Key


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
    has_failed: bool = False
    """It may have done so in the middle of a write."""
    is_doubted: bool = False
    """It was killed, and its reports tell when its files were whole."""
    runs_again: bool = False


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
