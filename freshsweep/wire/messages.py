"""The messages between a driver and its supervisors.

Whatever may hold Optuna's or the user's objects travels as bytes, so a supervisor relays it
without importing either.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from freshsweep.model.record import Finding, Worker
from freshsweep.passwords import Spellings
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.plan import Plan
from freshsweep.wire.relocation import Relocation

Key = tuple[int, int]
"""An attempt: the trial's number, and the attempt's."""
QUIET_WAIT_S = 20.0
"""A longer wait is named in a `Note`."""


# Driver to supervisor. `Task` and `Reply` go on to a worker.


@dataclass(frozen=True)
class EarlyTemplate:
    """One that was started ahead, and is waiting for a supervisor."""

    address: str
    keeper_pid: int


@dataclass(frozen=True)
class Launch:
    """All that a supervisor needs to start."""

    plan: Plan
    env: dict[str, str] = field(repr=False)
    """The whole environment of its template."""
    node: str
    gpus: tuple[str, ...] = ()
    early_template: EarlyTemplate | None = None
    passwords: Spellings = field(default_factory=dict, repr=False)
    """To be kept out of the logs."""
    address: str = "127.0.0.1"
    """Where the ranks on other nodes reach this one."""
    mails_output: bool = False
    """It cannot see import.log."""


@dataclass(frozen=True)
class Descent:
    """What every attempt at a population's trial starts from."""

    parent: int | None = None
    """Without one, it starts in an empty folder."""
    has_files: bool = False
    """Whether it is a fault if the parent has none."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The parent's parameters, as far as they are numbers."""
    generation: int = 0

    @property
    def source(self) -> int | None:
        """The trial whose files are copied."""
        return self.parent if self.has_files else None


class Meeting(NamedTuple):
    """Where the ranks of an attempt find each other."""

    address: str
    port: int


@dataclass(frozen=True)
class Task:
    key: Key
    seed: int
    trial: bytes = field(repr=False)
    """The pickled FrozenTrial."""
    alone: bool = False
    """Run in a new process, with no other worker on the card."""
    width: int = 1
    """How many trials the supervisor is meant to run at once; 0 if this is the only one."""
    rank: int = 0
    """To a supervisor, that of its first worker."""
    meeting: Meeting | None = None
    """The first part's supervisor chooses it."""
    descent: Descent | None = None
    mails_output: bool = False
    """The driver writes its log."""
    is_away: bool = False
    """It runs in a folder on its node, which the supervisor then names."""
    folder: Path | None = None
    moved: Relocation = field(default_factory=Relocation)


@dataclass(frozen=True)
class Reply:
    key: Key
    rank: int
    id: int
    """That of its call."""
    payload: bytes


@dataclass(frozen=True)
class Stop:
    """End the attempt with this result, unless it has one of its own by now."""

    key: Key
    result: Result


@dataclass(frozen=True)
class Retime:
    """A new `trial_timeout`, also for the attempts that are running."""

    limit_s: float | None


# Supervisor to driver. The first few come from a worker or a template.


@dataclass(frozen=True)
class Call:
    key: Key
    rank: int
    id: int
    payload: bytes
    """One of `wire.calls`."""
    wants_reply: bool
    mark: Literal["report", "rest", "saved"] | None = None
    """For those who do not open the payload."""

    def reply(self, payload: bytes) -> Reply:
        return Reply(self.key, self.rank, self.id, payload)


@dataclass(frozen=True)
class Exclusive:
    """The GPU takes one process at a time. A spare may find that out; the pool is told once."""


@dataclass(frozen=True)
class Imported:
    code: dict[str, str | None]
    """The hash of each of the user's files that was loaded."""
    hazards: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    is_shared: bool = True
    """False if the import has spoilt the template for forking."""
    may_be_ahead: bool = True
    """Whether a spare may repeat the import while a trial runs."""
    seconds: float | None = None
    """None if the template has left the import to the workers."""


@dataclass(frozen=True)
class Unlisted:
    """To the pool: with `gpus: auto` the supervisor was given no GPU, but torch finds these."""

    gpus: tuple[str, ...]


@dataclass(frozen=True)
class Down:
    """The supervisor can run nothing more; its running attempts are lost."""

    reason: str
    for_good: bool = False
    """Another supervisor on this node would fail in the same way."""
    is_planned: bool = False
    """The pool has replaced it before its first trial, and nothing has failed."""


@dataclass(frozen=True)
class Note:
    """For the user. A worker or the pool may send one too."""

    text: str
    topic: str | None = None
    """Makes it a warning, which is said for only the first note of a run that has this topic."""


@dataclass(frozen=True)
class Assigned:
    key: Key
    worker: Worker
    meeting: Meeting | None = None
    """Set if the attempt's other parts wait for it."""


@dataclass(frozen=True)
class Output:
    key: Key | None
    """None for what the user's import has printed."""
    data: bytes = field(repr=False)
    left_out: int = 0
    """The bytes before it that were dropped."""


class Burst(NamedTuple):
    since: float
    until: float
    size: int
    """In whole pages, where the kernel counts those."""
    in_calls: int


@dataclass(frozen=True)
class Writes:
    """When an attempt wrote to files, and how many bytes. Times are seconds since the epoch."""

    began: float = 0.0
    ended: float = 0.0
    bursts: tuple[Burst, ...] = ()
    in_calls: int = 0
    """All that it has given to `write` and its like."""


@dataclass(frozen=True)
class Ended:
    key: Key
    result: Result
    shared: bool = False
    """Another of our processes held GPU memory that this attempt could have used."""
    void: bool = False
    """It needed a worker that had done less ahead, or the GPU to itself, and must not count."""
    clashed: bool = False
    """What made it void was a preloaded library, and not CUDA."""
    overhead_s: float = 0.0
    """Time spent starting and ending processes."""
    writes: Writes = Writes()
    is_blocked: bool = False
    """It could not begin, for a cause that would stop other trials too."""
    follows: bool = False
    """The driver sets it if another part had failed, or was pruned, before this one ended."""


@dataclass(frozen=True)
class Pulse:
    """What the supervisor's trials use at this moment, and what its cards have to offer."""

    host_bytes: int | None = None
    gpu_bytes: int | None = None
    gpu_room_bytes: int | None = None
    """The cards' memory less what other people's processes hold, or torch's total where NVML has
    no figure. None if the memory is the host's, or nothing is known yet."""
    gpu_utilization: float | None = None
    host_added_bytes: int = 0
    """The part of `host_bytes` that the trials have added since they began."""
    host_free_bytes: int | None = None
    """What the node could still give them."""
    by_trial: dict[int, tuple[int | None, int | None]] = field(default_factory=dict)
    """Each trial's share of `host_bytes` and `gpu_bytes`."""


Order = Task | Reply | Stop | Retime
Event = Imported | Down | Note | Assigned | Call | Output | Ended | Pulse | Exclusive | Unlisted
