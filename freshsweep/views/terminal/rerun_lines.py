"""The progress of `freshsweep confirm`: one line on stderr for each run."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Observer
from freshsweep.views.terminal.printer import Printer
from freshsweep.views.text import (
    counted,
    first_line,
    format_names,
    format_params,
    format_trials,
    format_values,
    one_line,
    shorten,
)


class RerunLines(Observer):
    def __init__(self) -> None:
        self._out = Printer(sys.stderr, styled=False)
        self._planned: Mapping[int, tuple[int, TrialRecord]] = {}
        self._finished = 0
        self._incomplete: set[int] = set()

    def announce(
        self,
        planned: Mapping[int, tuple[int, TrialRecord]],
        folder: Path,
        metric_names: Sequence[str] | None,
    ) -> None:
        """`planned` has each run's seed and candidate, by its number."""
        self._planned, self._folder = planned, folder
        self._label = format_names(metric_names)
        numbers = list(dict.fromkeys(candidate.number for _, candidate in planned.values()))
        trials = format_trials(numbers)
        seeds = counted(len(planned) // len(numbers), "new seed")
        self.note(
            f"Confirming {trials} on {seeds}: {counted(len(planned), 'run')}, numbered from"
            f" {min(planned)}, in {one_line(str(folder))}"
        )

    def note(self, text: str) -> None:
        self._out.line(text)

    def finished(self, record: TrialRecord) -> None:
        seed, candidate = self._planned[record.number]
        self._finished += 1
        result = f"{self._label} {format_values(record.values)}"
        if record.outcome != "complete":
            cause = shorten(first_line(record.error), 500)
            result = " | ".join(filter(None, (record.outcome, cause)))
        self.note(
            f"[{self._finished}/{len(self._planned)}] run {record.number}, of trial"
            f" {candidate.number} on seed {seed}: {result}"
        )
        added = {k: value for k, value in record.params.items() if k not in candidate.params}
        if added and candidate.number not in self._incomplete:
            self._incomplete.add(candidate.number)
            self.note(
                f"Warning: trial {candidate.number} lacks parameters that are now asked for. Its"
                f" runs get {format_params(added)}, drawn at random."
            )

    def stopped(self, reason: str | None) -> None:
        if reason:
            self.note(f"freshsweep: {reason}")
        self.note(
            f"Stopped after {self._finished} of {counted(len(self._planned), 'run')}, with no"
            f" verdict. The study is unchanged, and the logs are in {one_line(str(self._folder))}"
        )
