"""What opens with a click on a trial. Curves, errors and logs share budgets, to bound the page."""

import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from freshsweep.model import standings
from freshsweep.model.paths import SweepPaths
from freshsweep.model.record import Attempt, TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.passwords import redact
from freshsweep.system.trial_files import TrialFiles
from freshsweep.views import digest, gauges
from freshsweep.views.page import answer
from freshsweep.views.page.step_charts import CurveName, curves_of, sketch
from freshsweep.views.text import (
    as_a_terminal_shows,
    format_duration,
    format_moment,
    one_line,
    shorten,
    spelled,
)

ALL_POINTS, FEWEST_POINTS, MOST_POINTS = 400_000, 8, 500
ALL_CHARACTERS, FEWEST_CHARACTERS, MOST_CHARACTERS = 1_500_000, 200, 8000
"""For each of: errors, failed trials' logs, other trials' logs, and attributes."""
MOST_CURVES = 40
MOST_ATTRIBUTES = 100
MOST_ATTEMPTS = 20
LOG_LINES = 40
FAVOURED = 10
"""So many of the best trials get the most of everything."""
_LOG_WINDOW = 1 << 15
_LONGEST_PASSWORD = 2048
_LONGEST_UNSHARED = 24

Details = dict[str, Any]
"""JSON for the page's script. `_of_trial` names the keys, and leaves out those that are empty."""
Shared = TypeVar("Shared", bound=Hashable)


class Repeats(Generic[Shared]):
    """Keeps once what many trials have in common, and gives its index."""

    def __init__(self) -> None:
        self.indexes: dict[Shared, int] = {}

    def __call__(self, item: Shared) -> int:
        return self.indexes.setdefault(item, len(self.indexes))


class DetailWriter:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, records = sweep, sweep.records
        self._texts: Repeats[str] = Repeats()
        self._steps: Repeats[tuple[int, ...]] = Repeats()
        self._curve_names: Repeats[CurveName] = Repeats()
        best = standings.best_trials(records, sweep.directions)[:FAVOURED]
        self._favoured = {record.number for record in best}
        reported = len(sweep.directions) + 3  # With the time, and two kinds of memory.
        curves = sum(reported * bool(r.reports) + min(len(r.metrics), MOST_CURVES) for r in records)
        self._points = min(max(ALL_POINTS // (curves or 1), FEWEST_POINTS), MOST_POINTS)
        self._error_room = _room({record.error for record in records if record.error})
        self._attribute_room = _room(record for record in records if record.user_attrs)
        self._log_room = {
            failed: _room(r for r in records if r.log and digest.has_failed(r) == failed)
            for failed in (False, True)
        }

    def write(self) -> Details:
        sweep = self._sweep
        trials = {record.number: self._of_trial(record) for record in sweep.records}
        folder = sweep.dir and SweepPaths(sweep.dir.absolute()).trials
        return {
            "trials": trials,
            "texts": list(self._texts.indexes),
            "steps": list(self._steps.indexes),
            "curveNames": [(n.kind, shorten(n.text, 200)) for n in self._curve_names.indexes],
            "objectives": [
                one_line(digest.objective_name(sweep, i)) for i in range(len(sweep.directions))
            ],
            "folders": folder and redact(answer.shell_word(f"{folder}/")),
            "replay": (command := answer.replay_command(sweep)) and redact(command),
        }

    def _of_trial(self, record: TrialRecord) -> Details:
        text, is_favoured = self._texts, record.number in self._favoured
        curves = list(curves_of(self._sweep, record).items())
        metrics = [name for name, _ in curves if name.kind == "metric"]
        left_out = set(metrics[MOST_CURVES:])
        drawn = []
        for name, samples in curves:
            if name not in left_out:
                steps, values = sketch(samples, MOST_POINTS if is_favoured else self._points)
                numbers = [
                    _compact(y / 1024**2 if y and name.kind == "bytes" else y) for y in values
                ]
                drawn.append((self._curve_names(name), self._steps(tuple(steps)), numbers))
        details = {
            "facts": " · ".join(answer.facts_of(record)),
            "values": list(map(str, record.values or ())),
            "params": list(map(self._parameter, answer.exact_parameters(record))),
            "attrs": self._attributes(record, is_favoured),
            "memory": [(text(label), size) for label, size in _memory_rows(record)],
            "attempts": list(map(_attempt_in_words, record.history[-MOST_ATTEMPTS:])),
            "findings": [
                (text(one_line(f"{one.kind}: {one.where}")), text(_both_ends(one.detail, 1500)))
                for one in record.findings
                if one.library is None
            ],
            "error": record.error and [text(_both_ends(record.error, self._error_room))],
            "failed": digest.has_failed(record),
            "infeasible": digest.breaks_a_constraint(record),
            "log": self._log(record, is_favoured),
            "curves": drawn,
            "thinned": bool(left_out) or sum(len(c[2]) for c in drawn) < _points_in(curves),
            "folder": answer.folder_of(self._sweep, record) is not None,
            "replay": answer.can_replay(record),
            "retryOf": [record.retry_of] * (record.retry_of is not None),
            "place": record.generation is not None
            and [record.generation, record.member, record.parent],
        }
        return {key: value for key, value in details.items() if value}

    def _parameter(self, exact: answer.ExactParameter) -> list[int | str]:
        """The script spells the argument itself where that takes no quoting."""
        value = self._texts(exact.value) if len(exact.value) > _LONGEST_UNSHARED else exact.value
        if exact.argument == f"--{exact.name[1:-1]}={exact.value}":
            return [self._texts(exact.name), value]
        return [self._texts(exact.name), value, self._texts(exact.argument)]

    def _attributes(self, record: TrialRecord, is_favoured: bool) -> list[tuple[int, str]]:
        pairs = list(record.user_attrs.items())[:MOST_ATTRIBUTES]
        room = MOST_CHARACTERS if is_favoured else self._attribute_room
        each = max(room // (len(pairs) or 1), 40)
        rows = [(shorten(name, 200), shorten(spelled(value), each)) for name, value in pairs]
        if rest := len(record.user_attrs) - len(pairs):
            rows.append(("...", f"and {rest:,} more"))
        return [(self._texts(name), value) for name, value in rows]

    def _log(self, record: TrialRecord, is_favoured: bool) -> list[int]:
        if not (record.log and self._sweep.dir):
            return []
        room = MOST_CHARACTERS if is_favoured else self._log_room[digest.has_failed(record)]
        try:
            end = _log_end(TrialFiles(self._sweep.dir, record.number).log, room) or "(empty)"
        except OSError as error:
            end = f"(it cannot be read: {error.strerror})"
        return [self._texts(end)]


def _room(sharers: Iterable[object]) -> int:
    share = ALL_CHARACTERS // (sum(1 for _ in sharers) or 1)
    return min(max(share, FEWEST_CHARACTERS), MOST_CHARACTERS)


def _points_in(curves: Sequence[tuple[CurveName, Sequence[object]]]) -> int:
    return sum(len(samples) for _, samples in curves)


def _compact(number: float | None) -> float | None:
    if number is None:
        return None
    short = float(f"{number:.5g}")
    return int(short) if short.is_integer() and abs(short) < 1e6 else short


def _both_ends(text: str, room: int) -> str:
    """An error names its cause first, and the line that raised last."""
    text = as_a_terminal_shows(text).strip("\n")
    if len(text) <= room:
        return text
    head, tail = text[: room // 3], text[-(room - room // 3) :]
    return f"{head}\n[... {len(text) - room:,} characters left out ...]\n{tail}"


def _log_end(log: Path, room: int) -> str:
    with log.open("rb") as file:
        start = file.seek(max(file.seek(0, os.SEEK_END) - _LOG_WINDOW, 0))
        text = file.read(_LOG_WINDOW).decode(errors="replace")
    # The window may begin inside a password, which could then not be recognized.
    shown = as_a_terminal_shows(redact(text)[_LONGEST_PASSWORD if start else 0 :])
    lines = shown.strip("\n").split("\n")
    lines = lines[1:] if start and len(lines) > 1 else lines
    end = "\n".join(lines[-LOG_LINES:])
    if len(end) <= room:
        return end
    _, _, whole_lines = end[-room:].partition("\n")
    return whole_lines if len(whole_lines) > room // 2 else f"...{end[-room:]}"


def _memory_rows(record: TrialRecord) -> list[tuple[str, str]]:
    """What the table of trials lacks."""
    rows = gauges.bound_rows(record)
    for rank, memory in enumerate(record.ranks):
        rows.append((f"rank {rank}", gauges.one_peak(memory)))
    return rows + [(label, size) for label, size in gauges.profile_rows([record.profile])]


def _attempt_in_words(attempt: Attempt) -> str:
    words = format_moment(attempt.started)
    if worker := attempt.worker:
        words += f" on {worker.node}" + f", GPU {','.join(worker.gpus)}" * bool(worker.gpus)
    if attempt.end:
        words += f": {attempt.end}"
    if attempt.ended is not None:
        words += f" after {format_duration(attempt.ended - attempt.started)}"
    return shorten(words, 300)
