"""What the driver knows: one table of active trials, and the supervisors that run them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

import optuna

from freshsweep.model.record import Skipper
from freshsweep.orchestrator.skipping.points import PointKey
from freshsweep.orchestrator.study.answers import Responder
from freshsweep.prediction.peaks import PeakFit
from freshsweep.storage.format import TrialEntry
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.messages import Descent, Down, Ended, Key, Pulse, Reply, Task
from freshsweep.wire.relocation import SEES_ALL, Sight

Alone = Literal["gpu", "node"]


class Phase(StrEnum):
    """Where a trial is in its life.

    proposed -> queued -> running -> finished
                  ^----------'  (another attempt)

    A run that stops early puts its unfinished trials back, and the next run proposes them again.
    """

    PROPOSED = "proposed"
    """It is in the study, with its seed and the parameters of `space`."""
    QUEUED = "queued"
    """It waits for a slot, and for room in memory."""
    RUNNING = "running"
    """Some part of its attempt has not ended."""
    FINISHED = "finished"
    PUT_BACK = "put back"


_TRANSITIONS = {
    Phase.PROPOSED: {Phase.QUEUED, Phase.FINISHED, Phase.PUT_BACK},
    Phase.QUEUED: {Phase.RUNNING, Phase.FINISHED, Phase.PUT_BACK},
    Phase.RUNNING: {Phase.QUEUED, Phase.FINISHED, Phase.PUT_BACK},
}
"""A trial that reaches a phase with no way on leaves the table."""


@dataclass(eq=False)
class SupervisorState:
    id: int
    node: str
    gpus: tuple[str, ...]
    slots: int
    sight: Sight = SEES_ALL
    group: int | None = None
    ready: bool = False
    last_busy: float = field(default_factory=time.monotonic)
    pulse: Pulse = field(default_factory=Pulse)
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


class Claim(NamedTuple):
    """Bytes to set aside for a trial."""

    gpu: int = 0
    host: int = 0


class Skip(NamedTuple):
    by: Skipper
    reason: str


@dataclass
class Screening:
    """What the gate knows of a trial."""

    number: int
    is_given: bool = False
    """Its point was enqueued, or is a grid's."""
    is_retry: bool = False
    """It repeats a point on purpose, as a member of a population may too."""
    has_started: bool = False
    skip: Skip | None = None
    point: PointKey | None = None
    """Once it has all its parameters."""
    risk: float | None = None
    """Of running out of memory."""
    forecaster: PeakFit | None = None
    """The fit as it stood before the trial ran."""


@dataclass(eq=False)
class Part:
    """One supervisor's share of an attempt. It holds a slot there while it is open."""

    supervisor: SupervisorState
    width: int = 1
    """How many trials the supervisor was meant to run at once."""
    shared_node: bool = False
    end: Ended | Down | None = None
    granted: Claim = field(default_factory=Claim)
    unsent: Task | None = None
    """The other parts start once the first has said where their ranks are to meet."""
    is_sending: bool = False
    """It has ended, and the trial's folder is on its way home."""

    @property
    def is_open(self) -> bool:
        return self.end is None or self.is_sending


@dataclass(eq=False)
class ActiveTrial:
    number: int
    in_study: optuna.Trial
    entry: TrialEntry
    screening: Screening
    phase: Phase = Phase.PROPOSED
    descent: Descent | None = None
    parts: list[Part] = field(default_factory=list)
    """Of its latest attempt in this run."""
    is_away: bool = False
    """That attempt has its folder on its nodes."""
    responder: Responder | None = None
    claim: Claim = field(default_factory=Claim)
    withheld: list[Reply] = field(default_factory=list)
    """Replies that its attempt gets once there is room for its claim."""
    withheld_since: float = 0.0
    waited_s: float = 0.0
    """For room, in its latest attempt."""
    alone: Alone | None = None
    suspect: SupervisorState | None = None
    """Where it failed, while it is tried elsewhere to learn which of the two is at fault."""
    losses: int = 0
    stopped: Result | None = None
    """Its end, once `stop` has named it."""
    is_yielding: bool = False
    """It is being stopped, because somebody else has finished it in the study."""

    @property
    def key(self) -> Key:
        return self.number, len(self.entry.history)

    @property
    def wants_more(self) -> bool:
        """Whether its claim has outgrown what it was given."""
        gpu, host = self.claim
        return any(gpu > part.granted.gpu or host > part.granted.host for part in self.parts)

    @property
    def has_open_parts(self) -> bool:
        return any(part.is_open for part in self.parts)

    def open_part(self, supervisor: SupervisorState) -> Part | None:
        return next((p for p in self.parts if p.supervisor is supervisor and p.is_open), None)


class TrialTable:
    """The trials that this run has taken on and not yet let go. Only `move` changes a phase."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._trials: dict[int, ActiveTrial] = {}
        self._log = log

    def __len__(self) -> int:
        return len(self._trials)

    def __iter__(self) -> Iterator[ActiveTrial]:
        return iter(list(self._trials.values()))

    def add(self, trial: ActiveTrial) -> None:
        self._trials[trial.number] = trial
        self._log(f"Trial {trial.number} {trial.phase}")

    def move(self, trial: ActiveTrial, phase: Phase, detail: str = "") -> None:
        if phase not in _TRANSITIONS.get(trial.phase, ()):
            raise RuntimeError(f"Trial {trial.number} is {trial.phase}, and cannot become {phase}.")
        trial.phase = phase
        if phase not in _TRANSITIONS:
            del self._trials[trial.number]
        self._log(f"Trial {trial.number} {phase}" + (f": {detail}" if detail else ""))

    def drop(self, trial: ActiveTrial, why: str) -> None:
        """For a trial that somebody else has finished, in whatever phase."""
        del self._trials[trial.number]
        self._log(f"Trial {trial.number} dropped: {why}")

    def having(self, phase: Phase) -> list[ActiveTrial]:
        return [trial for trial in self._trials.values() if trial.phase is phase]

    def attempt(self, key: Key) -> ActiveTrial | None:
        """None if it is over."""
        trial = self._trials.get(key[0])
        return trial if trial and trial.key == key and trial.has_open_parts else None

    def find(self, key: Key, supervisor: SupervisorState) -> tuple[ActiveTrial, Part] | None:
        """None if that attempt is over there, so that a late word of it changes nothing."""
        if (trial := self.attempt(key)) and (part := trial.open_part(supervisor)):
            return trial, part
        return None

    def open_parts(self) -> list[Part]:
        return [part for trial in self._trials.values() for part in trial.parts if part.is_open]

    def load(self) -> Counter[SupervisorState]:
        """The slots that are taken on each supervisor."""
        return Counter(part.supervisor for part in self.open_parts())
