"""The exception that ended a command of several ranks, as torch prints it."""

import re

from freshsweep.wire.attempt_result import Failure
from freshsweep.wire.folding import ECHO

_LINE = re.compile(rb"^\[rank(\d+)\]: ((?:\w+\.)*[A-Z]\w*(?:Error|Exception)\b.*)\n", re.MULTILINE)
_LONGEST_LINE = 2000


class RankErrors:
    """A launcher's own last words, and the other ranks' echoes, push it out of the tail."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._by_rank: dict[int, str] = {}

    def feed(self, data: bytes) -> None:
        text = self._unfinished + data
        if b"[rank" in text:
            for rank, line in _LINE.findall(text):  # Of a chain of exceptions, the last counts.
                self._by_rank[int(rank)] = line[:_LONGEST_LINE].decode(errors="replace").strip()
        self._unfinished = text.rpartition(b"\n")[2][:_LONGEST_LINE]

    def failure(self, status: int, lines: str) -> Failure:
        message = f"it exited with status {status}"
        if not self._by_rank:
            return Failure("CommandFailed", message, lines)
        rank, cause = min(self._by_rank.items(), key=lambda one: bool(ECHO.search(one[1])))
        message += f" after {cause} (rank {rank})"
        return Failure("CommandFailed", message, lines, names_its_rank=True)
