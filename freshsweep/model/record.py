"""What is known of a trial: the typed form of `freshsweep export`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

Outcome = Literal[
    "complete", "pruned", "oom", "error", "invalid", "crashed", "timeout", "skipped", "stopped"
]
Skipper = Literal["skip_oom", "forbid", "duplicates", "skip"]
MemoryKind = Literal["gpu", "host"]
State = Literal["COMPLETE", "PRUNED", "FAIL", "RUNNING", "WAITING"]
FindingKind = Literal[
    "memory",
    "amp",
    "torch-flag",
    "module-state",
    "process-state",
    "resource",
    "precision",
    "wrapping",
    "import",
    "file",
    "growth",
    "mutation",
]
ADVICE: frozenset[FindingKind] = frozenset(
    {"precision", "wrapping", "import", "file", "growth", "mutation"}
)
SOME_LIBRARY = "a library"
"""A finding's `library` where it is not known which."""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Finding(Frozen):
    """Something a trial left behind, or a piece of advice. `kind` and `where` identify it."""

    kind: FindingKind
    where: str
    bytes: int | None = None
    detail: str
    """Whole sentences that stand alone: what, where, how much, and what to do."""
    library: str | None = None
    """Set if it is all that this library has left by itself, which only costs the worker."""

    @property
    def is_leak(self) -> bool:
        """Whether the user's code left it behind."""
        return self.kind not in ADVICE and self.library is None

    @property
    def identity(self) -> tuple[str, str]:
        """The same for what is the same finding in another trial."""
        return ("library", self.library) if self.library else (self.kind, self.where)

    def matches(self, patterns: Iterable[str]) -> bool:
        """`*` stands for any text and `?` for one character. Brackets stand for themselves."""
        names = filter(None, (self.where, self.library))
        pairs = itertools.product(names, patterns)
        return any(fnmatchcase(name, pattern.replace("[", "[[]")) for name, pattern in pairs)

    @model_serializer(mode="wrap", return_type=dict)
    def _without_empty_library(self, serialize: SerializerFunctionWrapHandler) -> Any:
        fields = serialize(self)
        if self.library is None:
            fields.pop("library", None)
        return fields


class Memory(Frozen):
    """One trial's memory. A figure that could not be measured is None."""

    host_start_bytes: int | None = None
    host_peak_bytes: int | None = None
    host_retained_bytes: int | None = None
    gpu_peak_allocated_bytes: int | None = None
    gpu_peak_reserved_bytes: int | None = None
    gpu_peak_process_bytes: int | None = None
    gpu_retained_bytes: int | None = None

    @classmethod
    def largest(cls, memories: Iterable[Memory]) -> Memory:
        """The largest known value of each figure."""
        figures: dict[str, int] = {}
        for memory in memories:
            for name, value in memory:
                if value is not None:
                    figures[name] = max(int(value), figures.get(name, 0))
        return cls(**figures)


class Profile(Frozen):
    """Where the peak went. The three tables map a dtype's name to bytes."""

    compute_dtype: str | None = None
    parameters: dict[str, int] = {}
    gradients: dict[str, int] = {}
    optimizer: dict[str, int] = {}
    other_peak_bytes: int | None = None


class Report(Frozen):
    """One reported step, with the trial's memory at that moment."""

    step: int
    value: float
    time_s: float | None = None
    """Since its attempt began."""
    host_bytes: int | None = None
    gpu_bytes: int | None = None
    values: list[float] | None = None
    """With several objectives, all of them. `value` is that of `prune_by`, or else the first."""

    @model_serializer(mode="wrap", return_type=dict)
    def _without_empty_values(self, serialize: SerializerFunctionWrapHandler) -> Any:
        fields = serialize(self)
        if self.values is None:
            fields.pop("values", None)
        return fields


class Measurements(Frozen):
    """What an attempt adds to its trial's record, beside the outcome."""

    duration_s: float | None = None
    memory: Memory = Memory()
    ranks: list[Memory] = []
    profile: Profile | None = None
    findings: list[Finding] = []
    code: str | None = None


class Worker(Frozen):
    """The process that ran an attempt (rank 0, where there are several)."""

    id: str
    node: str
    pid: int
    gpus: list[str] = []
    trials_before: int = 0


class Attempt(Frozen):
    """One run of a trial. Times are seconds since the epoch."""

    started: float
    ended: float | None = None
    end: Outcome | Literal["interrupted", "lost"] | None = None
    worker: Worker | None = None

    def closed(self) -> Attempt:
        """One that was left open counts as interrupted."""
        return self if self.end else self.model_copy(update={"end": "interrupted"})


class TrialRecord(Frozen):
    """One trial. What only freshsweep records is None or empty for a trial of plain Optuna's."""

    number: int
    state: State
    outcome: Outcome | None = None
    values: list[float] | None = None
    params: dict[str, Any] = {}
    user_attrs: dict[str, Any] = {}
    seed: int | None = None
    attempts: int = 0
    duration_s: float | None = None
    error: str | None = None
    """The first line names the cause ("ValueError: ..."); a traceback may follow."""
    log: str | None = None
    """Relative to the sweep's folder."""
    worker: Worker | None = None
    memory: Memory = Memory()
    ranks: list[Memory] = []
    profile: Profile | None = None
    findings: list[Finding] = []
    feasible: bool = True
    """False if the trial violates a constraint. Such a trial is never the best."""
    history: list[Attempt] = []
    code: str | None = None
    """A hash of the user's code that the trial ran."""
    steps: int = 0
    """How many steps it reported."""
    predicted_bytes: int | None = None
    """From the trials before it: its GPU peak allocated, or its host peak where no GPU is used."""
    oom_chance: float | None = None
    """As `skip_oom` judged it."""
    exhausted: MemoryKind | None = None
    """The memory that an `oom` trial ran out of."""
    limit_bytes: int | None = None
    """How much of that memory it could have had."""
    skipped_by: Skipper | None = None
    reports: list[Report] = []
    """In the order of their arrival. Beyond the first thousand, these and `metrics` are thinned."""
    metrics: dict[str, list[tuple[int, float]]] = {}
    """What `log` recorded: the steps and values of each name."""
    retry_of: int | None = None
    """The trial whose parameters it repeats."""
    parent: int | None = None
    """In a population, the trial that it continues."""
    generation: int | None = None
    """From 0. None outside a population."""
    member: int | None = None
    """Its place in the population, from 0. None for a retry that runs beside it."""
