"""What a run tells all its processes once: the objective, and how to run it."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from freshsweep.config import Settings
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Direction
from freshsweep.wire.relocation import Relocation


@dataclass(frozen=True)
class FromCaller:
    """The objective of `optimize`."""

    files: tuple[str, ...]
    """The user's files that the caller has loaded."""
    code: str
    """A hash of the functions that come from no file, as a notebook's do."""
    is_a_librarys: bool
    """A library has made it, and has called `Study.optimize` with it."""


@dataclass(frozen=True)
class Inherited(FromCaller):
    """Templates have it already, since they descend from the caller."""

    address: str
    """That of the snapshot."""


@dataclass(frozen=True)
class Shipped(FromCaller):
    """It is pickled, with the state that it relies on."""

    payload: bytes = field(repr=False)
    sys_path: tuple[str, ...]
    main_file: str | None
    argv: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    patterns: tuple[str, ...]
    result: Literal["last", "best"]
    parameters: tuple[str, ...] = ()
    """The names in `space`."""


@dataclass(frozen=True)
class Plan:
    """What is the same for every trial of a run."""

    objective: str | FromCaller | Command
    settings: Settings
    root: Path
    """Where trials run."""
    dir: Path
    seed: int
    study_name: str
    study_id: int
    directions: tuple[Direction, ...]
    ranks: int | None = None
    """None unless a trial's processes get torchrun's variables."""
    checking: bool = False
    """Keep the worker whatever its audit finds, and give the audit all the time it needs."""
    parts: int = 1
    """How many supervisors an attempt takes."""
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """It names what the supervisors of one node share."""
    home: Path | None = None
    """The config's or the caller's folder, where that is not `root`."""
    python_path: tuple[Path, ...] = field(default=(), repr=False)
    """What the key `env` puts first on PYTHONPATH."""
    has_space: bool = False
    """Whether the driver gives each trial parameters before it starts."""
    moved: Relocation = field(default_factory=Relocation)
    """On a node with its own copy of the project, which the paths above then name."""
    own_code_copy: Path | None = None
    """On a node that cannot use the one in the sweep's folder."""

    @property
    def code_copy(self) -> Path:
        return self.own_code_copy or SweepPaths(self.dir).code_copy(self.run_id)

    @property
    def code_folders(self) -> tuple[Path, ...]:
        """Where the user's modules are looked for by name."""
        return tuple(filter(None, (self.root, self.home, *self.python_path)))

    @property
    def preloads(self) -> bool:
        """Whether templates learn the libraries that trials import late."""
        return bool(self.settings.preload) and not self.checking

    @property
    def runs_a_librarys_objective(self) -> bool:
        return isinstance(self.objective, FromCaller) and self.objective.is_a_librarys

    @property
    def limit(self) -> float:
        """The most trials that may be active at once."""
        return math.inf if self.settings.parallel == "auto" else self.settings.parallel
