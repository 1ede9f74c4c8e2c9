"""How an attempt ended, as a worker or its supervisor tells it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from freshsweep.model.record import Measurements, Outcome
from freshsweep.system.procfs import Written


@dataclass(frozen=True)
class Failure:
    """Why an attempt did not complete."""

    kind: str
    """An exception's class, a signal's name, or a word such as "Timeout"."""
    message: str
    traceback: str = ""
    names_its_rank: bool = field(default=False, kw_only=True)
    """A launcher such as torchrun has ranks of its own."""
    origin: str = ""
    """The file and line that raised."""
    classes: tuple[str, ...] = ()
    """The qualified names of the exception's class and its bases."""
    pickled: bytes | None = field(default=None, repr=False)

    def __str__(self) -> str:
        headline = f"{self.kind}: {self.message}" if self.message else self.kind
        return f"{headline}\n\n{self.traceback}".rstrip()


@dataclass(frozen=True)
class CudaUse:
    """How a trial used CUDA."""

    uuids: tuple[str, ...] = ()
    cudnn: bool = False
    configured: bool = False
    """It set variables that CUDA reads only as it starts."""
    total_bytes: int | None = None
    """The memory of its GPUs, according to torch."""
    is_integrated: bool = False
    """That memory is the host's."""


@dataclass(frozen=True)
class WandbRun:
    """One that a trial has left open."""

    id: str
    entity: str | None
    project: str | None
    service: str | None = field(repr=False)


@dataclass(frozen=True)
class Result:
    """How one rank's attempt ended. A worker sends it before its audit, and again after."""

    outcome: Outcome
    values: tuple[float, ...] | None = None
    failure: Failure | None = None
    exhausted: Literal["gpu", "host", "gpu_cap", "host_cap"] | None = None
    """A cap is `gpu_memory` or `host_memory`, as the supervisor enforces it."""
    in_import: bool = False
    """The objective could not be started, whatever its parameters."""
    left_something: bool = False
    """Whether the audit saw a change, be it only one that a library made by itself."""
    measured: Measurements = field(default_factory=Measurements)
    cuda: CudaUse = CudaUse()
    doubts: tuple[str, ...] = ()
    """Sentences on what could not be measured or audited here. The driver says each once."""
    files: frozenset[str] = frozenset()
    """The user's code that it has loaded."""
    written: Written = field(default_factory=Written)
    """The worker's count of written bytes. It may be gone before its supervisor can read that."""
    wandb_run: WandbRun | None = None

    @property
    def summary(self) -> str:
        return self.outcome + (f" ({self.failure.kind})" if self.failure else "")

    def measuring(self, **fields: Any) -> Result:
        return replace(self, measured=self.measured.model_copy(update=fields))
