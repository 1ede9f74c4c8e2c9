"""What the driver and its dispatcher say to each other."""

from dataclasses import dataclass, field

from freshsweep.orchestrator.pool.environment import TrialEnvironment
from freshsweep.passwords import Spellings
from freshsweep.wire.messages import EarlyTemplate
from freshsweep.wire.plan import Plan

# Driver to dispatcher.


@dataclass(frozen=True)
class Open:
    plan: Plan
    env: TrialEnvironment = field(repr=False)
    passwords: Spellings = field(repr=False)
    address: str | None
    """None for an embedded Ray."""
    scratch: str = ""
    gpus: tuple[str, ...] | None = None
    """Those of an embedded Ray."""
    early_template: EarlyTemplate | None = None
    runtime_env: dict[str, object] | None = field(default=None, repr=False)
    first_id: int = 0
    """Of its supervisors. An earlier dispatcher has used those below."""


@dataclass(frozen=True)
class Want:
    units: int
    """In all. A supervisor with GPUs is one unit; one without is a unit for each of its slots."""


@dataclass(frozen=True)
class Reshape:
    """The run's settings have changed."""

    plan: Plan


@dataclass(frozen=True)
class Mail:
    """Pickled orders for a supervisor, or its pickled events."""

    supervisor: int
    payload: bytes = field(repr=False)
    poll: bool = False


@dataclass(frozen=True)
class Dismiss:
    supervisor: int
    shun: str | None = None
    """Why its node is of no use to this sweep."""


@dataclass(frozen=True)
class Close:
    pass


# Dispatcher to driver, beside the pool's `News`.


@dataclass(frozen=True)
class Impossible:
    reason: str


@dataclass(frozen=True)
class Heartbeat:
    """Ray's head has just answered."""
