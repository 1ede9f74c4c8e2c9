"""The values that a trial reports through `freshsweep.report` or prints."""

import math

from optuna.study import StudyDirection

from freshsweep.trials.forwarding import ForwardingTrial
from freshsweep.trials.link import LINK
from freshsweep.trials.named_numbers import checked_step
from freshsweep.wire.calls import Reading, ReportStep


class Scores:
    def __init__(self, trial: ForwardingTrial) -> None:
        self._trial = trial
        self._directions = trial.study.directions
        self._next_step = 0
        self.last: tuple[float, ...] | None = None
        self.best: tuple[float, ...] | None = None
        self.pruned = False

    def add(
        self, values: tuple[float, ...], step: int | None, reading: Reading | None = None
    ) -> bool:
        """Take a report, and say whether the trial is to be pruned. `reading` is a command's."""
        if self.pruned:
            return True
        self.last = values
        if self.best is None or self._rank(values) < self._rank(self.best):
            self.best = values
        step = self._next_step if step is None else checked_step(step)
        self._next_step = step + 1
        if len(values) in (1, len(self._directions)):
            trial, judged = self._trial, self._trial.study.judged
            several = values if len(values) > 1 else None
            value = several[judged or 0] if several else values[0]
            trial.send_report(ReportStep(value, step, reading or LINK.gauge.read(), several))
            self.pruned = judged is not None and trial.should_prune()
        return self.pruned

    def _rank(self, values: tuple[float, ...]) -> list[float]:
        """Lower is better. With several objectives, the first one decides."""
        if any(map(math.isnan, values)):
            return [math.inf] * (len(values) + 1)
        signs = [-1 if way == StudyDirection.MAXIMIZE else 1 for way in self._directions]
        return [sign * value for sign, value in zip(signs, values, strict=False)]
