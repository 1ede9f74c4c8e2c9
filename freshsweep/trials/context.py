"""What code inside a trial can ask. Importing this is cheap, since scripts do it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from freshsweep.errors import FreshsweepError

if TYPE_CHECKING:
    import optuna

ADDRESS_VARIABLE = "FRESHSWEEP_TRIAL_SOCKET"


@dataclass(frozen=True)
class Context:
    trial: optuna.Trial
    dir: Path
    attempt: int
    score: Callable[[tuple[float, ...], int | None], bool]
    """Takes a report, and says whether to prune."""


_current: Context | None = None


def enter(context: Context | None) -> None:
    global _current
    _current = context


def _find() -> Context | None:
    if _current is None and (address := os.environ.get(ADDRESS_VARIABLE)):
        # This process descends from a `command`.
        from freshsweep.trials.command.relay import connect

        enter(connect(address)[1])
    return _current


def _require(function: str) -> Context:
    if (context := _find()) is None:
        raise FreshsweepError(f"freshsweep.{function}() works only inside a running trial.")
    return context


def current_trial() -> optuna.Trial:
    """The trial that this code runs in."""
    return _require("current_trial").trial


def trial_dir() -> Path:
    """The trial's own folder. It is the same on every attempt, so checkpoints belong here."""
    return _require("trial_dir").dir


def attempt() -> int:
    """Which attempt at the trial this is, counting from 1."""
    return _require("attempt").attempt


def report(value: float | Sequence[float], step: int | None = None) -> None:
    """Report a score, and raise `optuna.TrialPruned` if the pruner says so.

    Give a list for several objectives. Steps count from 0 unless given. Outside a sweep this
    does nothing.
    """
    if (context := _find()) is None:
        return
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if context.score(tuple(map(float, values)), step):
        import optuna

        raise optuna.TrialPruned
