"""What a trial can ask of the driver. Each travels pickled, inside a `Call`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

    from freshsweep.config.named_code import Origin
    from freshsweep.model.record import MemoryKind

Reading = tuple[float, int | None, int | None]
"""The seconds since the attempt began, and its bytes on the host and on the GPU."""
BYTES_A_REPORT = 256
"""The most that a trial's own record of a step takes of its memory."""


@dataclass(frozen=True)
class Suggest:
    name: str
    distribution: BaseDistribution


@dataclass(frozen=True)
class ReportStep:
    value: float
    step: int
    reading: Reading | None = None
    values: tuple[float, ...] | None = None
    """Those of all objectives, where there are several."""


@dataclass(frozen=True)
class LogMetrics:
    metrics: dict[str, float]
    step: int | None
    reading: Reading | None = None


@dataclass(frozen=True)
class Suspect:
    """The variable that has gained what the trial's memory has."""

    where: str
    name: str
    keeps: str
    kind: Literal["graph", "optimizer", "data"]
    has_gained_objects: bool
    """Otherwise it is only larger, as a longer batch is."""


@dataclass(frozen=True)
class Rising:
    """What only the trial's node can tell of memory that rises. The driver judges if it does."""

    memory: MemoryKind
    room_bytes: int | None
    """How much of it the trial could have in all."""
    suspect: Suspect | None
    is_from_outside: bool = False
    """The readings are of whole processes, with what their allocators have cached."""


@dataclass(frozen=True)
class ShouldPrune:
    pass


@dataclass(frozen=True)
class SetUserAttr:
    key: str
    value: Any


@dataclass(frozen=True)
class SkipTrial:
    """Its answer is always `optuna.TrialPruned`, which ends a trial cleanly in every framework."""

    reason: str


@dataclass(frozen=True)
class StopStudy:
    pass


@dataclass(frozen=True)
class UseStorage:
    """A public method of `BaseStorage`."""

    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class ReadAttribute:
    of: Literal["study", "trial"]
    name: str


@dataclass(frozen=True)
class Packed:
    """The answer for a study's attribute. Its class may be in a module that only the driver has."""

    payload: bytes
    origins: dict[str, Origin]


@dataclass(frozen=True)
class Score:
    """`freshsweep.report` in a command. Its worker answers, with whether to prune."""

    values: tuple[float, ...]
    step: int | None
    reading: Reading | None = None


@dataclass(frozen=True)
class Rest:
    """The trial stands at a report. Its folder may go home, if that takes no longer than this."""

    allowed_s: float


@dataclass(frozen=True)
class Saved:
    """For the supervisor: the state of the trial's folder at a report."""

    state: str


OneWay = ReportStep | LogMetrics | Rising
"""The requests whose caller does not wait."""
Request = (
    Suggest
    | OneWay
    | ShouldPrune
    | SetUserAttr
    | SkipTrial
    | StopStudy
    | UseStorage
    | ReadAttribute
)
