"""What the driver asks of a pool of supervisors, and what it hears from one."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from freshsweep.orchestrator.project.absences import ProjectPacked
from freshsweep.wire.messages import Event, Order, Reply
from freshsweep.wire.plan import Plan
from freshsweep.wire.relocation import SEES_ALL, Sight
from freshsweep.wire.transfers import Transfer, Transferred


@dataclass(frozen=True)
class Arrived:
    """It comes again when the supervisor's slots change."""

    node: str
    gpus: tuple[str, ...]
    slots: int
    """The most trials that it may run at once."""
    is_known: bool = False
    sight: Sight = SEES_ALL
    group: int | None = None
    """With `nodes`: the supervisors of one group are reserved together, and run trials together."""


class News(NamedTuple):
    supervisor: int
    event: Event | Arrived | Transferred | Reply | ProjectPacked


class Pool(Protocol):
    is_cluster: bool

    def start(self, plan: Plan) -> None: ...

    def want(self, units: int) -> None: ...

    def reshape(self, plan: Plan) -> None:
        """`parallel` or `per_gpu` has changed."""

    def send(self, supervisor: int, order: Order) -> None:
        """It leaves at the next `wait`."""

    def transfer(self, order: Transfer) -> None:
        """Only for supervisors that have arrived without sight of the sweep's folder."""

    def dismiss(self, supervisor: int, shun: str | None = None) -> None: ...

    def wait(self) -> list[News]:
        """Returns within a fraction of a second."""

    def close(self) -> None:
        """Ends every process of the pool. It may be called twice, and before `start`."""
