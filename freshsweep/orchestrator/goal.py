"""When a run stops starting trials, and how failures end it."""

import copy
import math
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import optuna
from optuna.trial import FrozenTrial

from freshsweep.errors import Halted, TrialError
from freshsweep.model.record import TrialRecord
from freshsweep.orchestrator.control.early_end import EarlyEnd
from freshsweep.orchestrator.control.pace import Pace
from freshsweep.orchestrator.decide.retry import Streak
from freshsweep.passwords import redact, redact_within
from freshsweep.storage.format import RETRY_OF
from freshsweep.storage.optuna_compat import was_stopped
from freshsweep.wire.attempt_result import Failure, Result

Callback = Callable[[optuna.Study, FrozenTrial], None]


@dataclass
class Goal:
    trials: float = math.inf
    """How many more are to start. Below 0 if more have been taken on than `trials` allows."""
    timeout: float | None = None
    halt_after: int = 0
    catch: tuple[type[BaseException], ...] | None = None
    """As in Optuna. None: no exception of a trial is raised in the driver."""
    caught_errors_halt: bool = True
    callbacks: Sequence[Callback] = ()
    callbacks_log_to_wandb: bool = False
    followers: list[Callable[[TrialRecord], None]] = field(default_factory=list)
    """They hear of each finished trial, after the callbacks."""
    replaces_skipped: bool = True
    requested: set[int] = field(default_factory=set)
    """The waiting trials that `add` and `retry` have made. They run first, whatever `trials` is."""
    is_for_retries: bool = False
    is_drained: bool = False
    early_end: EarlyEnd | None = None
    pace: Pace = field(default_factory=Pace)
    ending: BaseException | None = None
    """To be raised once the running trials have finished."""
    _streak: Streak = field(default_factory=Streak)

    @property
    def seconds_left(self) -> float | None:
        if self.timeout is None or self.pace.first_start is None:
            return self.timeout
        return self.pace.first_start + self.timeout - time.monotonic()

    def is_cut_short(self, study: optuna.Study) -> bool:
        late = self.seconds_left is not None and self.seconds_left <= 0
        return late or self.is_drained or self.ending is not None or was_stopped(study)

    def trials_to_start(self, study: optuna.Study) -> float:
        """Beside the requested ones."""
        has_enough = self.is_for_retries or (self.early_end and self.early_end.reason)
        return 0 if has_enough or self.is_cut_short(study) else max(self.trials, 0)

    def next_requested(self, study: optuna.Study) -> int | None:
        return None if self.is_cut_short(study) else min(self.requested, default=None)

    def started(self, number: int) -> None:
        self.trials -= number not in self.requested
        self.requested.discard(number)
        self.pace.started()

    def end_with(self, error: BaseException) -> None:
        self.ending = self.ending or error

    def finished(self, study: optuna.Study, trial: FrozenTrial, result: Result) -> None:
        failure = result.failure
        raised = failure if failure and result.outcome == "error" else None
        # `sys.exit` cannot be listed in `catch`, and must not end the caller's program.
        exited = raised is not None and raised.kind == "SystemExit"
        if raised and not exited and self.catch is not None and not _is_caught(raised, self.catch):
            self.end_with(_as_exception(raised, trial.number))
            return
        tolerable = result.outcome in ("error", "invalid") and not exited
        counts = (self.caught_errors_halt if tolerable else exited) or result.outcome == "crashed"
        if result.outcome == "skipped":
            self.trials += self.replaces_skipped and RETRY_OF not in trial.system_attrs
        elif self._streak.add(result, counts=counts) >= self.halt_after > 0 and failure:
            cause = str(failure).partition("\n")[0]
            self.end_with(
                Halted(
                    f"The sweep halted: {self.halt_after} trials in a row ended as {result.outcome}"
                    f" ({cause}). Mend that and resume, or set halt_after=0 to go on regardless."
                )
            )
        try:
            for callback in self.callbacks:
                callback(study, copy.deepcopy(trial))
        except Exception as error:
            self.end_with(error)


def _is_caught(failure: Failure, catch: tuple[type[BaseException], ...]) -> bool:
    return any(f"{cls.__module__}.{cls.__name__}" in failure.classes for cls in catch)


def _as_exception(failure: Failure, number: int) -> BaseException:
    with suppress(Exception):
        error = pickle.loads(failure.pickled or b"")
        error.add_note(redact(f"It was raised in trial {number}:\n{failure.traceback}"))
        error.args = redact_within(error.args)
        if isinstance(error, BaseException) and redact(str(error)) == str(error):
            return error
    return TrialError(f"Trial {number} raised {failure}")
