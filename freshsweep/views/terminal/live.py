"""A running sweep on stderr: a progress bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, TextIO, cast

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Direction, Observer, Progress, Sweep
from freshsweep.views import digest, gauges
from freshsweep.views.terminal.check import print_finding
from freshsweep.views.terminal.printer import GAP, Printer, is_terminal
from freshsweep.views.terminal.standard_streams import GUARD
from freshsweep.views.terminal.stderr import ProgressStream
from freshsweep.views.text import (
    clean,
    counted,
    first_line,
    format_duration,
    format_params,
    format_size,
    format_values,
    one_line,
    shorten,
)

if TYPE_CHECKING:
    import rich.progress

REDRAW_S = 0.2
EXIT_PATIENCE_S = 2.0

_FRAME = re.compile(r'File ".*", line \d+')


class Tally:
    """What the bar shows, kept in constant space."""

    def __init__(self, directions: Sequence[Direction] = (), target: int | None = None) -> None:
        self.directions = directions
        self.target = target
        self.finished = 0
        self.failed = 0
        self.best: list[float] = []
        """The best value of each objective."""

    def add(self, record: TrialRecord) -> None:
        self.finished += 1
        self.failed += digest.has_failed(record)
        if record.values and digest.losses(record, self.directions):
            self.best = [
                min(best, value) if direction == "minimize" else max(best, value)
                for best, value, direction in zip(
                    self.best or record.values, record.values, self.directions, strict=True
                )
            ]

    def __str__(self) -> str:
        return str(self.finished) if self.target is None else f"{self.finished}/{self.target}"


class LiveDisplay(Observer):
    """It starts no thread: the driver's ticks redraw it."""

    def __init__(self, bar: bool = True, trial_lines: bool = True) -> None:
        self._wants_bar = bar and is_terminal(sys.stderr)
        self._trial_lines = trial_lines and not self._wants_bar
        self._stream = ProgressStream(sys.stderr)
        self._out = Printer(cast(TextIO, self._stream), styled=False)
        self._bar: rich.progress.Progress | None = None
        self._tally = Tally()
        self._findings_seen: set[tuple[str, str]] = set()
        self._errors_seen: set[int] = set()
        self._finished_before = 0
        self._first_start: float | None = None
        self._last_finish = 0.0
        self._next_redraw = 0.0

    def __enter__(self) -> Self:
        GUARD.__enter__()
        self._stream.open()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._bar:
                self._bar.stop()
            self._stream.finish(EXIT_PATIENCE_S)
        finally:
            GUARD.__exit__()

    def begin(self, sweep: Sweep) -> None:
        self._tally = Tally(sweep.directions, sweep.target)
        for record in filter(digest.is_finished, sweep.records):
            self._tally.add(record)
        self._finished_before = self._tally.finished
        facts = [] if sweep.target is None else [counted(sweep.target, "trial")]
        if self._finished_before:
            facts.append(f"{self._finished_before:,} already finished")
        if sweep.at_once and sweep.at_once.most != 0:
            facts.append(str(sweep.at_once))
        facts.append(f"in {one_line(str(sweep.dir))}")
        self._out.line(f"Sweep {one_line(sweep.name)}: {', '.join(facts)}")

    def note(self, text: str) -> None:
        self._out.line(text)

    def hint(self, text: str) -> None:
        self.note(f"Hint: {text}")

    def tick(self, progress: Progress) -> None:
        now = time.monotonic()
        if self._first_start is None and progress.running:
            self._first_start = now
        if now >= self._next_redraw:
            self._next_redraw = now + REDRAW_S
            self._stream.flush()
            if self._wants_bar and not self._stream.stalled:
                bar = self._bar = self._bar or self._start_bar()
                facts = self._facts(progress)
                bar.update(bar.task_ids[0], completed=self._tally.finished, description=facts)
                bar.refresh()

    def finished(self, record: TrialRecord) -> None:
        self._tally.add(record)
        self._last_finish = time.monotonic()
        failed = digest.has_failed(record)
        if failed or self._trial_lines:
            self._out.line(self._trial_line(record), "red" if failed else "")
        if failed:
            self._print_new_traceback(record)
        for finding in record.findings:
            if (key := finding.identity) not in self._findings_seen:
                self._findings_seen.add(key)
                print_finding(self._out, finding, f"first in trial {record.number}", indent=0)

    def _trial_line(self, record: TrialRecord) -> str:
        line = f"[{self._tally}] trial {record.number} {digest.outcome_label(record)}"
        if record.duration_s is not None:
            line += f" after {format_duration(record.duration_s)}"
        facts = []
        if record.values and not digest.has_failed(record):
            remark = "" if record.feasible else " (infeasible)"
            facts.append(f"value {format_values(record.values)}{remark}")
            if self._tally.best:
                facts.append(f"best {format_values(self._tally.best)}")
        facts.append(gauges.one_peak(record.memory))
        cause = shorten(first_line(record.error), 500)
        return " | ".join(filter(None, [line, *facts, format_params(record.params), cause]))

    def _print_new_traceback(self, record: TrialRecord) -> None:
        cause, _, traceback = clean(record.error or "").strip().partition("\n")
        if not traceback.strip() or record.outcome == "oom":
            return
        # The same exception from the same place is the same error, whatever its message holds.
        frames = _FRAME.findall(traceback)
        key = hash((cause.partition(":")[0], *frames) if frames else re.sub(r"\d+", "", cause))
        if key not in self._errors_seen:
            self._errors_seen.add(key)
            self._out.line(traceback.strip("\n"), indent=2)

    def _start_bar(self) -> rich.progress.Progress:
        """At the first tick, so that importing rich does not hold up the start of the sweep."""
        from rich import progress, table

        self._out = Printer(cast(TextIO, self._stream), styled=True)
        console = self._out.console
        # On a narrow terminal the bar gives way first, and then the last facts.
        facts = table.Column(
            no_wrap=True, overflow="crop" if console.options.ascii_only else "ellipsis"
        )
        bar = progress.Progress(
            progress.BarColumn(30, complete_style="green"),
            progress.TextColumn("{task.description}", markup=False, table_column=facts),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=is_terminal(sys.stdout),  # What a callback prints goes above the bar.
        )
        bar.add_task("", total=self._tally.target)
        bar.start()
        console.show_cursor()  # A driver that is killed could not bring it back.
        return bar

    def _facts(self, progress: Progress) -> str:
        tally = self._tally
        facts = [str(tally) if tally.target is not None else f"{tally} finished"]
        if tally.best:
            facts.append(f"best {format_values(tally.best)}")
        facts.append(f"{len(progress.running)} running")
        if (seconds := self._seconds_left(progress)) is not None:
            facts.append(f"{format_duration(round(seconds))} left")
        if progress.gpu_bytes:
            facts.append(f"GPU {format_size(progress.gpu_bytes)}")
        if progress.host_bytes:
            facts.append(f"host {format_size(progress.host_bytes)}")
        if tally.failed:
            facts.append(f"{tally.failed} failed")
        return GAP.join(facts)

    def _seconds_left(self, progress: Progress) -> float | None:
        tally, estimates = self._tally, []
        done = tally.finished - self._finished_before
        if tally.target is not None and done and self._first_start is not None:
            pace = (self._last_finish - self._first_start) / done
            waited = min(time.monotonic() - self._last_finish, pace)
            estimates.append(pace * (tally.target - tally.finished) - waited)
        if progress.seconds_until_timeout is not None:
            estimates.append(progress.seconds_until_timeout)
        return max(min(estimates), 0) if estimates else None
