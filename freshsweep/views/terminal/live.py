"""A running sweep on stderr: a progress bar on a terminal or in a notebook, else plain lines."""

from __future__ import annotations

import re
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING, Self, TextIO, cast

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Observer, Progress, Sweep
from freshsweep.views import digest, gauges, schedules
from freshsweep.views.notebook import NotebookBar, in_notebook
from freshsweep.views.tally import Tally
from freshsweep.views.terminal.findings import print_finding
from freshsweep.views.terminal.printer import Printer, is_terminal
from freshsweep.views.terminal.standard_streams import GUARD
from freshsweep.views.terminal.stderr import ProgressStream
from freshsweep.views.text import (
    clean,
    counted,
    first_line,
    format_duration,
    format_names,
    format_params,
    format_values,
    one_line,
    shorten,
)

if TYPE_CHECKING:
    from freshsweep.views.terminal.bar import TerminalBar

REDRAW_S = 0.2
EXIT_PATIENCE_S = 2.0
NOTEBOOK_FAILURES = 10
"""So many lines for each outcome stay in a notebook, which saves all that is printed."""

_FRAME = re.compile(r'File ".*", line \d+')


class LiveDisplay(Observer):
    """It starts no thread: the driver's ticks redraw it."""

    def __init__(
        self, bar: bool | None = True, trial_lines: bool = True, remarks: list[str] | None = None
    ) -> None:
        """With `bar=None`, only a notebook gets one. `remarks` collects them for a summary."""
        self._keep_remark = self.note if remarks is None else remarks.append
        self._notebook = NotebookBar() if (bar or bar is None) and in_notebook() else None
        self._wants_bar = bar and not self._notebook and is_terminal(sys.stderr)
        self._trial_lines = trial_lines and not self._wants_bar
        self._stream = ProgressStream(sys.stderr)
        self._out = Printer(cast(TextIO, self._stream), styled=False)
        self._bar: TerminalBar | None = None
        self._tally = Tally()
        self._findings_seen: set[tuple[str, str]] = set()
        self._errors_seen: set[int] = set()
        self._failures: Counter[str] = Counter()
        self._next_redraw = 0.0
        self._names = "value"

    def __enter__(self) -> Self:
        GUARD.__enter__()
        self._stream.open()
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        try:
            if self._bar:
                self._bar.close()
            if self._notebook:
                self._notebook.close(self._tally, stopped=error is not None)
            self._stream.finish(EXIT_PATIENCE_S)
        finally:
            GUARD.__exit__()

    def begin(self, sweep: Sweep) -> None:
        self._tally = Tally(sweep.directions, sweep.target)
        self._names = format_names(sweep.metric_names)
        for record in filter(digest.has_run, sweep.records):
            self._tally.add(record)
        facts = [] if sweep.target is None else [counted(sweep.target, "trial")]
        if self._tally.finished:
            facts.append(f"{self._tally.finished:,} already finished")
        if sweep.at_once and sweep.at_once.most != 0:
            facts.append(str(sweep.at_once))
        facts.append(f"in {one_line(str(sweep.dir))}")
        self._out.line(f"Sweep {one_line(sweep.name)}: {', '.join(facts)}")

    def note(self, text: str) -> None:
        self._out.line(text)

    def remark(self, text: str) -> None:
        self._keep_remark(text)

    def hint(self, text: str) -> None:
        self.note(f"Hint: {text}")

    def tick(self, progress: Progress) -> None:
        now = time.monotonic()
        self._tally.target = progress.target or self._tally.target
        if self._notebook:
            self._notebook.draw(self._tally, progress)
        if now >= self._next_redraw:
            self._next_redraw = now + REDRAW_S
            self._stream.flush()
            if self._wants_bar and not self._stream.stalled:
                self._bar = self._bar or self._start_bar()
                self._bar.draw(self._tally, progress)

    def finished(self, record: TrialRecord) -> None:
        if digest.has_run(record):
            self._tally.add(record)
        if self._notebook and self._trial_lines:
            self._notebook.add_trial(self._trial_line(record))
        if digest.has_failed(record):
            self._print_failure(record)
        elif self._trial_lines and not self._notebook:
            self._out.line(self._trial_line(record))
        for finding in record.findings:
            if (key := finding.identity) not in self._findings_seen:
                self._findings_seen.add(key)
                print_finding(self._out, finding, f"first in trial {record.number}", indent=0)

    def _trial_line(self, record: TrialRecord) -> str:
        line = f"[{self._tally}] trial {record.number} {digest.outcome_label(record)}"
        if record.duration_s is not None:
            line += f" after {format_duration(record.duration_s)}"
        facts = [schedules.place_in_words(record)]
        if record.values and not digest.has_failed(record):
            remark = "" if record.feasible else " (infeasible)"
            facts.append(f"{self._names} {format_values(record.values)}{remark}")
            if self._tally.best:
                facts.append(f"best {format_values(self._tally.best)}")
        facts.append(gauges.one_peak(record.memory))
        cause = shorten(first_line(record.error), 500)
        return " | ".join(filter(None, [line, *facts, format_params(record.params), cause]))

    def _print_failure(self, record: TrialRecord) -> None:
        outcome, traceback = digest.outcome_label(record), self._new_traceback(record)
        self._failures[outcome] += 1
        if traceback or not self._notebook or self._failures[outcome] <= NOTEBOOK_FAILURES:
            self._out.line(self._trial_line(record), "red")
        if traceback:
            self._out.line(traceback, indent=2)
        if self._notebook and self._failures[outcome] == NOTEBOOK_FAILURES + 1:
            self.note(
                f'Further trials with the outcome "{outcome}" get a line only if their traceback is'
                " new. freshsweep.dataframe(study) lists them all."
            )

    def _new_traceback(self, record: TrialRecord) -> str | None:
        cause, _, traceback = clean(record.error or "").strip().partition("\n")
        if not traceback.strip() or record.outcome == "oom":
            return None
        # The same exception from the same place is the same error, whatever its message holds.
        frames = _FRAME.findall(traceback)
        key = hash((cause.partition(":")[0], *frames) if frames else re.sub(r"\d+", "", cause))
        if key in self._errors_seen:
            return None
        self._errors_seen.add(key)
        return traceback.strip("\n")

    def _start_bar(self) -> TerminalBar:
        """At the first tick, so that importing rich does not hold up the start of the sweep."""
        from freshsweep.views.terminal.bar import TerminalBar

        self._out = Printer(cast(TextIO, self._stream), styled=True)
        return TerminalBar(self._out.console, self._tally.target)
