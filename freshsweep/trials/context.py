"""What code inside a trial can ask. Importing this is cheap, since scripts do it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from freshsweep.errors import FreshsweepError
from freshsweep.trials.named_numbers import checked_step, named_numbers

if TYPE_CHECKING:
    import optuna

ADDRESS_VARIABLE = "FRESHSWEEP_TRIAL_SOCKET"
TRIAL_VARIABLES = ("FRESHSWEEP_TRIAL", "FRESHSWEEP_TRIAL_DIR")
_LONGEST_REASON = 2000


@dataclass(frozen=True)
class Context:
    trial: optuna.Trial
    dir: Path
    attempt: int
    score: Callable[[tuple[float, ...], int | None], bool]
    """Takes a report, and says whether to prune."""
    log: Callable[[dict[str, float], int | None], None]
    rest: Callable[[], None] = lambda: None
    """Follows a report."""
    copies: dict[object, Any] = field(default_factory=dict)
    """What each cached function has given this trial."""

    @property
    def variables(self) -> dict[str, str]:
        return dict(zip(TRIAL_VARIABLES, (str(self.trial.number), str(self.dir)), strict=True))


_current: Context | None = None
_withheld_from: str | None = None


def enter(context: Context | None) -> None:
    global _current
    _current = context


def entered() -> Context | None:
    return _current


@contextmanager
def withheld(code: str) -> Iterator[None]:
    """Around code that runs for all trials, and so must use none."""
    global _withheld_from
    before, _withheld_from = _withheld_from, code
    try:
        yield
    finally:
        _withheld_from = before


def _find() -> Context | None:
    if _withheld_from:
        raise FreshsweepError(
            f"The trial cannot be used in {_withheld_from}, whose result all trials share."
            " Pass what it needs as an argument."
        )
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
    """The trial's own folder. Each attempt finds what earlier ones have saved there."""
    return _require("trial_dir").dir


def attempt() -> int:
    """Which attempt at the trial this is, counting from 1."""
    return _require("attempt").attempt


def skip(reason: str) -> NoReturn:
    """End the trial as `skipped`: it does not count toward `trials`, and the sampler steers away.

    It raises `optuna.TrialPruned`, also outside a sweep.
    """
    import optuna

    if _find() is not None:
        from freshsweep.trials.link import LINK
        from freshsweep.wire.calls import SkipTrial

        LINK.call(SkipTrial(str(reason)[:_LONGEST_REASON].encode(errors="replace").decode()))
    raise optuna.TrialPruned(reason)


def refuse_mapping(value: object, call: str) -> None:
    """Other tuners take a dict of metrics. `call` has a place for one of its keys."""
    if isinstance(value, Mapping):
        names = list(map(str, value))
        likeliest = max(names, key=lambda name: ("val" in name, "loss" in name), default="loss")
        raise TypeError(
            f"report takes the number that the sweep optimizes, not a dict of metrics"
            f" ({', '.join(names[:8]) or 'empty'}). Choose one, as in {call.format(likeliest)}, or"
            " give freshsweep.report a list with one for each direction. To keep the others, use"
            " freshsweep.log(metrics)."
        )


def report(value: float | Sequence[float], step: int | None = None) -> None:
    """Report a score, and raise `optuna.TrialPruned` if the pruner says so.

    Give a list for several objectives. Steps count from 0 unless given. Outside a sweep this
    does nothing.
    """
    if (context := _find()) is None:
        return
    refuse_mapping(value, "freshsweep.report(metrics[{!r}])")
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if context.score(tuple(map(float, values)), step):
        import optuna

        raise optuna.TrialPruned
    context.rest()


def log(metrics: Mapping[str, Any] | None = None, *, step: int | None = None, **more: Any) -> None:
    """Record named numbers for a step. Without one, each name counts on from its last, or from 0.

    It never prunes. Outside a sweep this does nothing.
    """
    if (context := _find()) is None:
        return
    numbers = (
        named_numbers(more) if metrics is None else named_numbers(metrics) | named_numbers(more)
    )
    if numbers:
        context.log(numbers, None if step is None else checked_step(step))
