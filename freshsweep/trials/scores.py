"""The values that a trial reports through `freshsweep.report` or prints."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import optuna
from optuna.study import StudyDirection

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LINE_ENDS = re.compile(rb"[\r\n]")
_LONGEST_LINE = 1 << 16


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


class MetricReader:
    """Finds reports in a program's output. A report is whole once every pattern has matched."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._found: dict[int, float] = {}
        self._partial = b""
        self._is_bar = False

    def settle(self) -> list[tuple[float, ...]]:
        """The output has paused. A progress bar puts its \\r first, so its line is whole now."""
        return self.feed(b"\n") if self._is_bar and self._partial else []

    def feed(self, data: bytes) -> list[tuple[float, ...]]:
        if not self._patterns:
            return []
        *lines, partial = _LINE_ENDS.split(self._partial + data)
        self._partial = partial[-_LONGEST_LINE:]
        if lines:
            self._is_bar = data.rfind(b"\r") > data.rfind(b"\n")
        reports = []
        for line in lines:
            text = _ESCAPES.sub("", line.decode(errors="replace"))
            for index, pattern in enumerate(self._patterns):
                if match := pattern.search(text):
                    with suppress(TypeError, ValueError):  # The group holds no number.
                        self._found[index] = float(match[1])
            if len(self._found) == len(self._patterns):
                reports.append(tuple(value for _, value in sorted(self._found.items())))
                self._found = {}
        return reports
