"""Failed trials, grouped by what went wrong and where."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from freshsweep.model.record import TrialRecord
from freshsweep.passwords import redact
from freshsweep.views import digest
from freshsweep.views.text import shorten

LONGEST_LINE = 500
_READ_CHARACTERS = 1 << 14
_RANK = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_FRAME = re.compile(r'^ +File "(.+)", line (\d+),? in (.+)(?:\n {4}(\S.*))?', re.MULTILINE)
_NOT_THE_USERS = re.compile(r"/(site|dist)-packages/|/lib/python3[\d.]*/|^<")
_EXCEPTION = re.compile(r"^([\w.]+(?:Error|Exception)\b(?::.*)?)$", re.MULTILINE)
_TWO_SENTENCES = re.compile(r"^((?:.+?\.(?= )){2}).*")
_FIGURE = re.compile(
    r"\b0x[0-9a-f]+|(?<!status )-?(?<![\w.])\d[\d.,]*(e[+-]?\d+)?( ?([KMGT]i?B|bytes))?"
)


@dataclass(frozen=True)
class FailureGroup:
    outcome: str
    message: str
    """That of the latest trial."""
    evidence: str
    """The line of code that raised, or what a command printed last."""
    trials: list[int]


def group_failures(records: Iterable[TrialRecord]) -> list[FailureGroup]:
    """The largest group first. Messages that differ only in their numbers have one cause."""
    groups: dict[tuple[str, ...], FailureGroup] = {}
    for record in filter(digest.has_failed, records):
        outcome = digest.outcome_label(record)
        message, _, rest = redact(record.error or "").strip().partition("\n")
        message = shorten(message.rstrip(), LONGEST_LINE)
        rest = _RANK.sub("", rest[-_READ_CHARACTERS:])
        evidence = ""
        key: tuple[str, ...]
        if outcome == "oom":  # It strikes at any line, and its message is mostly figures.
            key = (outcome, record.exhausted or message.partition(":")[0])
            message = _TWO_SENTENCES.sub(r"\1", message)
        else:
            said = _last_words(message, rest) if outcome == "error" else ""
            place = _place(rest) if outcome != "timeout" else ""
            evidence = "\n".join(shorten(line, LONGEST_LINE) for line in (said, place) if line)
            key = (outcome, _FIGURE.sub("#", f"{message}\n{said}"), place)
        trials = groups[key].trials if key in groups else []
        trials.append(record.number)
        groups[key] = FailureGroup(outcome, message or "No cause was recorded.", evidence, trials)
    return sorted(groups.values(), key=lambda group: -len(group.trials))


def _place(traceback: str) -> str:
    """The innermost frame of the user's own code."""
    frames = _FRAME.findall(traceback)
    if "most recent call first" in traceback:
        frames.reverse()
    if not frames:
        return ""
    own = [frame for frame in frames if not _NOT_THE_USERS.search(frame[0])]
    file, line, function, code = (own or frames)[-1]
    return f"{PurePosixPath(file).name}:{line} in {function}" + f": {code}" * bool(code)


def _last_words(message: str, output: str) -> str:
    """A command's error has only its status, and then the end of its output."""
    raised = _EXCEPTION.findall(output)
    if not raised and _FRAME.search(output):
        return ""
    own = [line for line in raised if "ChildFailedError" not in line]  # A launcher's comes last.
    last: str = (own or raised or output.strip().splitlines() or [""])[-1].strip()
    is_repeat = last.partition(":")[0].rpartition(".")[2] == message.partition(":")[0]
    return "" if is_repeat else last
