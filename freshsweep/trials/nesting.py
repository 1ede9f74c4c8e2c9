"""Refusing a sweep that starts inside a trial, and a trial that runs its own file again."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from freshsweep.errors import Refused

SWEEP_VARIABLE = "FRESHSWEEP_SWEEP"
_USE_RANKS = (
    " For a trial of several processes, set `ranks` to their number, such as ranks=2: freshsweep"
    " then starts them as torchrun does, and Lightning's ddp joins them."
)


class NestedSweep(Refused):
    """No other parameters would mend it, so it ends the sweep that meets it in its first trial."""


def refuse_inside_a_trial() -> None:
    if sweep := os.environ.get(SWEEP_VARIABLE):
        raise NestedSweep(f"A sweep cannot start inside a trial of the sweep {sweep}.{_USE_RANKS}")


def enter_sweep(folder: Path, *, runs_a_function: bool) -> None:
    """In the template. A command is a whole program, and may well run itself again."""
    os.environ[SWEEP_VARIABLE] = str(folder)
    if not runs_a_function:
        return
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def checked(self: subprocess.Popen[Any], args: Any, *more: Any, **options: Any) -> None:
        _refuse_relaunch(args, options.get("env") or {})
        start(self, args, *more, **options)

    subprocess.Popen.__init__ = checked  # type: ignore[method-assign]


def _refuse_relaunch(words: object, env: Mapping[Any, Any]) -> None:
    """That rank would never call the objective, and this one would wait for it."""
    rank = env.get("LOCAL_RANK")
    if rank in (None, os.environ.get("LOCAL_RANK", "0")) or not isinstance(words, list | tuple):
        return
    if len(words) > 1 and sys.argv and os.path.abspath(words[1]) == os.path.abspath(sys.argv[0]):
        raise NestedSweep(
            f"The trial runs {os.path.basename(words[1])} again as rank {rank}, which would not"
            f" get this trial's parameters.{_USE_RANKS}"
        )
