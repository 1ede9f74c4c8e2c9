"""A running sweep on stderr: a progress bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Sequence
from typing import Self

from rich.cells import cell_len

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Direction, Progress, Sweep
from freshsweep.views import digest, gauges
from freshsweep.views.terminal.check import print_finding
from freshsweep.views.terminal.printer import GAP, Printer, encodable, is_terminal
from freshsweep.views.terminal.stderr import ProgressStream
from freshsweep.views.text import (
    counted,
    first_line,
    format_duration,
    format_params,
    format_size,
    format_values,
    one_line,
    shorten,
)

REDRAW_S = 0.1
EXIT_PATIENCE_S = 2.0
BAR_CELLS = range(8, 31)

_ERASE_BELOW = "\r\x1b[J"
_LINE_UP = "\x1b[A\r"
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
        self.failed += digest.outcome_label(record) in digest.FAILURES
        if record.values and digest.losses(record, self.directions):
            self.best = [
                min(best, value) if direction == "minimize" else max(best, value)
                for best, value, direction in zip(
                    self.best or record.values, record.values, self.directions, strict=True
                )
            ]

    def __str__(self) -> str:
        return str(self.finished) if self.target is None else f"{self.finished}/{self.target}"


class LiveDisplay:
    """A `progress.Observer`. It starts no thread: the driver's calls redraw it."""

    def __init__(self, bar: bool = True, trial_lines: bool = True) -> None:
        self._trial_lines = trial_lines
        self._bar = bar and is_terminal(sys.stderr)
        self._stream = ProgressStream(sys.stderr)
        self._out = Printer(sys.stderr, self._write_above_bar, styled=self._bar)
        self._glyphs = ("━", "─") if encodable("━─", sys.stderr) == "━─" else ("#", "-")
        self._tally = Tally()
        self._progress = Progress(running=())
        self._findings_seen: set[tuple[str, str]] = set()
        self._errors_seen: set[int] = set()
        self._finished_before = 0
        self._first_start: float | None = None
        self._last_finish = 0.0
        self._next_redraw = 0.0
        self._drawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._write_above_bar("")
        self._stream.drain(EXIT_PATIENCE_S)

    def begin(self, sweep: Sweep) -> None:
        self._tally = Tally(sweep.directions, sweep.target)
        for record in filter(digest.is_finished, sweep.records):
            self._tally.add(record)
        self._finished_before = self._tally.finished
        facts = [] if sweep.target is None else [counted(sweep.target, "trial")]
        if self._finished_before:
            facts.append(f"{self._finished_before:,} already finished")
        facts.append(f"in {one_line(str(sweep.dir))}")
        self._out.line(f"Sweep {one_line(sweep.name)}: {', '.join(facts)}")
        self._draw()

    def note(self, text: str) -> None:
        self._out.line(text)
        self._draw()

    def hint(self, text: str) -> None:
        self.note(f"Hint: {text}")

    def tick(self, progress: Progress) -> None:
        self._progress = progress
        now = time.monotonic()
        if self._first_start is None and progress.running:
            self._first_start = now
        if now >= self._next_redraw:
            self._stream.drain()
            self._draw()

    def finished(self, record: TrialRecord) -> None:
        self._tally.add(record)
        self._last_finish = time.monotonic()
        failed = digest.outcome_label(record) in digest.FAILURES
        if failed or (self._trial_lines and not self._bar):
            self._out.line(self._trial_line(record), "red" if failed else "")
        if failed:
            self._print_new_traceback(record)
        for finding in record.findings:
            if (key := (finding.kind, finding.where)) not in self._findings_seen:
                self._findings_seen.add(key)
                print_finding(self._out, finding, f"first in trial {record.number}", indent=0)
        if not self._drawn:
            self._draw()

    def _trial_line(self, record: TrialRecord) -> str:
        label = digest.outcome_label(record)
        line = f"[{self._tally}] trial {record.number} {label}"
        if record.duration_s is not None:
            line += f" after {format_duration(record.duration_s)}"
        facts = []
        if record.values and label not in digest.FAILURES:
            remark = "" if record.feasible else " (infeasible)"
            facts.append(f"value {format_values(record.values)}{remark}")
            if self._tally.best:
                facts.append(f"best {format_values(self._tally.best)}")
        if peak := gauges.first_known(record.memory):
            facts.append(f"{peak[0].label} {format_size(peak[1])}")
        cause = shorten(first_line(record.error), 500)
        return " | ".join(filter(None, [line, *facts, format_params(record.params), cause]))

    def _print_new_traceback(self, record: TrialRecord) -> None:
        cause, _, traceback = (record.error or "").strip().partition("\n")
        if not traceback.strip() or record.outcome == "oom":
            return
        # The same exception from the same place is the same error, whatever its message holds.
        frames = _FRAME.findall(traceback)
        key = hash((cause.partition(":")[0], *frames) if frames else re.sub(r"\d+", "", cause))
        if key not in self._errors_seen:
            self._errors_seen.add(key)
            self._out.line(traceback.strip("\n"), indent=2)

    def _write_above_bar(self, text: str) -> None:
        self._stream.write(_ERASE_BELOW + text if self._drawn else text)
        self._drawn = False

    def _draw(self) -> None:
        self._next_redraw = time.monotonic() + REDRAW_S
        if self._bar and not self._stream.stalled:
            # The cursor rests on an empty line above the bar, where a callback's print lands.
            self._stream.write(f"{_ERASE_BELOW}\n{self._bar_line()}{_LINE_UP}")
            self._drawn = True

    def _bar_line(self) -> str:
        tally, progress = self._tally, self._progress
        facts = [str(tally) if tally.target is not None else f"{tally} finished"]
        if tally.best:
            facts.append(f"best {format_values(tally.best)}")
        facts.append(f"{len(progress.running)} running")
        if (seconds := self._seconds_left()) is not None:
            facts.append(f"{format_duration(round(seconds))} left")
        if progress.gpu_bytes:
            facts.append(f"GPU {format_size(progress.gpu_bytes)}")
        if progress.host_bytes:
            facts.append(f"host {format_size(progress.host_bytes)}")
        if tally.failed:
            facts.append(f"{tally.failed} failed")
        # A line that wrapped could not be erased, so the last facts give way on a narrow terminal.
        width = self._out.width - 1
        while len(facts) > 1 and cell_len(GAP.join(facts)) > width:
            facts.pop()
        text = GAP.join(facts)[:width]
        cells = min(width - len(text) - 1, BAR_CELLS[-1])
        if not tally.target or cells not in BAR_CELLS:
            return text
        done = min(cells * tally.finished // tally.target, cells)
        full, empty = self._glyphs
        paint = self._out.paint
        return f"{paint(full * done, 'green')}{paint(empty * (cells - done), 'dim')} {text}"

    def _seconds_left(self) -> float | None:
        tally, estimates = self._tally, []
        done = tally.finished - self._finished_before
        if tally.target is not None and done and self._first_start is not None:
            pace = (self._last_finish - self._first_start) / done
            waited = min(time.monotonic() - self._last_finish, pace)
            estimates.append(pace * (tally.target - tally.finished) - waited)
        if self._progress.seconds_until_timeout is not None:
            estimates.append(self._progress.seconds_until_timeout)
        return max(min(estimates), 0) if estimates else None
