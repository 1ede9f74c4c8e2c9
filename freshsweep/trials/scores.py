"""The values that a trial reports through `freshsweep.report` or prints."""

import math

import optuna
from optuna.study import StudyDirection


class Scores:
    def __init__(self, trial: optuna.Trial) -> None:
        self._trial = trial
        self._directions = trial.study.directions
        self._next_step = 0
        self.last: tuple[float, ...] | None = None
        self.best: tuple[float, ...] | None = None
        self.pruned = False

    def add(self, values: tuple[float, ...], step: int | None) -> bool:
        """Take a report, and say whether the trial is to be pruned."""
        if self.pruned:
            return True
        self.last = values
        if self.best is None or self._rank(values) < self._rank(self.best):
            self.best = values
        step = self._next_step if step is None else step
        self._next_step = step + 1
        if len(values) == len(self._directions) == 1:
            self._trial.report(values[0], step)
            self.pruned = self._trial.should_prune()
        return self.pruned

    def _rank(self, values: tuple[float, ...]) -> list[float]:
        """Lower is better. With several objectives, the first one decides."""
        if any(map(math.isnan, values)):
            return [math.inf] * (len(values) + 1)
        signs = [-1 if way == StudyDirection.MAXIMIZE else 1 for way in self._directions]
        return [sign * value for sign, value in zip(signs, values, strict=False)]
