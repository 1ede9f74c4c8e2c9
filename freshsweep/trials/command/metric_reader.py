"""Finds a command's reports in its output, and says where a pattern and a line disagree."""

import math
import re
from collections.abc import Callable, Sequence

from freshsweep.passwords import redact
from freshsweep.trials.command.printed import LineReader, PrintedNumber

_ESCAPES = re.compile(r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\([A-Z0-9]|\][^\x07\x1b]*(?:\x07|\x1b\\))|\x08")
_LINE_ENDS = re.compile(rb"[\r\n]")
_LONGEST_LINE = 1 << 16
_LONGEST_QUOTE = 200
_WIDEN = r"Write the pattern's group as (\S+), and let nothing before it take a minus sign."
_NARROW = (
    "Narrow the pattern if that line is no report, or else put its group around the number alone,"
    " and print that without commas."
)

Report = tuple[float, ...]


class MetricReader:
    """A report is whole once every pattern has matched.

    A line that cannot be read, or that its pattern passes over, is no report. But as the last word
    on the metric it counts, so that an earlier value never stands in for it.
    """

    def __init__(self, patterns: Sequence[str], warn: Callable[[str, str], None]) -> None:
        """`warn` gets a text and its topic, once for each topic."""
        self._readers = [LineReader(pattern) for pattern in patterns]
        self._warn = warn
        self._topics: set[str] = set()
        self._found: dict[int, tuple[PrintedNumber, str]] = {}
        self._withheld: dict[int, tuple[PrintedNumber, str]] = {}
        self._partial = b""
        self._is_bar = False

    @property
    def unreadable(self) -> str | None:
        """What is wrong with the last line that matched, if it holds no number."""
        for index, (reading, line) in (self._withheld | self._found).items():
            if reading.value is None:
                return self._complaint(index, reading, line)
        return None

    def settle(self) -> list[Report]:
        """The output has paused. A progress bar puts its \\r first, so its line is whole now."""
        return self.feed(b"\n") if self._is_bar and self._partial else []

    def feed(self, data: bytes) -> list[Report]:
        if not self._readers:
            return []
        *lines, partial = _LINE_ENDS.split(self._partial + data)
        self._partial = partial[-_LONGEST_LINE:]
        if lines:
            self._is_bar = data.rfind(b"\r") > data.rfind(b"\n")
        texts = (_ESCAPES.sub("", line.decode(errors="replace")) for line in lines)
        return [report for text in texts if (report := self._read(text))]

    def finish(self) -> list[Report]:
        """The output has ended."""
        reports = self.feed(b"\n")
        for index, (reading, line) in self._withheld.items():
            self._remark_on(index, reading, line)
        return [*reports, *filter(None, [_report_of(self._withheld)])]

    def supersede(self) -> None:
        """A later report has come by another way."""
        self._withheld = {}

    def _read(self, line: str) -> Report | None:
        for index, reader in enumerate(self._readers):
            if reading := reader.read(line):
                self._found[index] = reading, line
                if reading.value is None or math.isfinite(reading.value):  # A nan may yet pass.
                    self._remark_on(index, reading, line)
        if len(self._found) < len(self._readers):
            return None
        found, self._found = self._found, {}
        is_passed_over = any(reading.slip == "passed over" for reading, _ in found.values())
        report = None if is_passed_over else _report_of(found)
        self._withheld = {} if report else found
        return report

    def _remark_on(self, index: int, reading: PrintedNumber, line: str) -> None:
        slip = "unreadable" if reading.value is None else reading.slip
        if slip and (topic := f"metric {index}: {slip}") not in self._topics:
            self._topics.add(topic)
            self._warn(self._complaint(index, reading, line), topic)

    def _complaint(self, index: int, reading: PrintedNumber, line: str) -> str:
        pattern = f"metric '{self._readers[index].pattern}'"
        text, line = _quote(reading.text), _quote(line)
        if reading.value is None:
            return f"{pattern} matched the line {line}, but {text} is not one number. {_NARROW}"
        if reading.slip == "cut":
            return f"{pattern} takes only a part of {text} in {line}; the whole is used. {_WIDEN}"
        return (
            f"{pattern} passes over {text} in {line}. The pruner does not hear of such a line,"
            f" but a last one counts. {_WIDEN}"
        )


def _report_of(found: dict[int, tuple[PrintedNumber, str]]) -> Report | None:
    values = [value for i in sorted(found) if (value := found[i][0].value) is not None]
    return tuple(values) if len(values) == len(found) else None


def _quote(text: str) -> str:
    text = redact(text).strip()  # First: a password that is cut would not be found.
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:_LONGEST_QUOTE]}..."'
