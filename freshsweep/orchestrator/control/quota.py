"""How many trials are still to start. Retries come on top of `trials`, and skips do not count."""

from collections.abc import Container, Iterable, Sized

from optuna.trial import FrozenTrial, TrialState

from freshsweep.orchestrator.goal import Goal
from freshsweep.storage.format import KEY, RETRY_OF, skipper_of
from freshsweep.storage.notices.requests import MADE_FOR


class Quota:
    def __init__(
        self, trials: list[FrozenTrial], goal: Goal, supply: Sized | None, *, is_in_all: bool
    ) -> None:
        """`trials` is the study's own list. Unless the goal's count `is_in_all`, it is this run's
        alone, whatever other programs finish meanwhile. `supply` is what a grid or a population
        has left to propose."""
        self.goal = goal
        self.target: float = 0
        """How many trials will have run in the end, with the retries."""
        self._trials, self._supply, self._is_in_all = trials, supply, is_in_all
        self._total = goal.trials
        if not is_in_all:
            self._total += finished_in(trials) - _finished_by_others(trials)

    def recount(self, active: Container[int], total: float | None) -> None:
        """Bring the goal up to date with the study. `total` is the one that `set` has given."""
        if total is None:
            total = self._total + (0 if self._is_in_all else _finished_by_others(self._trials))
        counted = list(filter(_counts, self._trials))
        waiting = [t for t in counted if not (t.state.is_finished() or t.number in active)]
        self.goal.requested = {t.number for t in waiting if MADE_FOR in t.system_attrs}
        in_line = len(waiting) - len(self.goal.requested)
        settled = len(counted) - in_line
        left = total + retries_in(counted) - settled
        supply = left if self._supply is None else len(self._supply) + in_line
        self.goal.trials = min(left, supply)
        self.target = settled + max(self.goal.trials, 0)


def _finished_by_others(trials: Iterable[FrozenTrial]) -> int:
    return finished_in(trial for trial in trials if KEY not in trial.system_attrs)


def finished_in(trials: Iterable[FrozenTrial]) -> int:
    """The finished trials that count toward `trials`."""
    ended = (trial for trial in trials if trial.state.is_finished() and _counts(trial))
    return sum(RETRY_OF not in trial.system_attrs for trial in ended)


def retries_in(trials: Iterable[FrozenTrial]) -> int:
    return sum(RETRY_OF in trial.system_attrs and _counts(trial) for trial in trials)


def _counts(trial: FrozenTrial) -> bool:
    """Not one that was skipped, or that another program is running."""
    if trial.state == TrialState.RUNNING:
        return KEY in trial.system_attrs
    return skipper_of(trial) is None
