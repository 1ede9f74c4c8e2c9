"""A trial from its start to its finish, and a supervisor as the driver sees it."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

import optuna

from freshsweep.orchestrator.decide.retry import Alone
from freshsweep.storage.format import TrialEntry
from freshsweep.wire.messages import Key


@dataclass(eq=False)
class Flight:
    trial: optuna.Trial
    entry: TrialEntry
    alone: Alone | None = None
    suspect: SupervisorState | None = None
    """Where it failed, while it is tried elsewhere to learn which of the two is at fault."""
    losses: int = 0
    width: int = 1
    shared_node: bool = False

    @property
    def number(self) -> int:
        return self.trial.number

    @property
    def key(self) -> Key:
        return self.number, len(self.entry.history)


@dataclass(eq=False)
class SupervisorState:
    id: int
    node: str
    gpus: tuple[str, ...]
    slots: int
    ready: bool = False
    running: dict[Key, Flight] = field(default_factory=dict)
    last_busy: float = field(default_factory=time.monotonic)
    room: int | None = None
    host_bytes: int | None = None
    gpu_bytes: int | None = None
    trusted: bool = False
    """Its last trial did not fail."""
    doubts: int = 0
    """Trials that failed here and are being tried elsewhere."""
    strikes: int = 0
    """Trials in a row that failed here and nowhere else."""

    @property
    def units(self) -> int:
        return 1 if self.gpus else self.slots

    def __str__(self) -> str:
        return f"GPU {','.join(self.gpus)} of {self.node}" if self.gpus else f"node {self.node}"
