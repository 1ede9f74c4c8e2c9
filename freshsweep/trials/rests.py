"""Holding a trial at a report while its folder goes home, for a small share of its time."""

import time
from collections.abc import Callable
from pathlib import Path

from freshsweep.system.folder_entries import entries_of
from freshsweep.wire.calls import Rest

SHARE = 0.04
_LEAST_S = 0.02
_FIRST_S = 0.05
_BETWEEN_LOOKS_S = 0.1
_BETWEEN_GUESSES_S = 2.0
"""Ranks on other nodes may have written something."""


class Rests:
    def __init__(self, folder: Path, is_sole_writer: bool, ask: Callable[[Rest], float]) -> None:
        """`ask` gives 0 once the folder is home, or else the time that it would need."""
        self.folder = folder
        self._is_sole_writer, self._ask = is_sole_writer, ask
        self._began = time.monotonic()
        self._spent_s = self._next_look = self._next_guess = 0.0
        self._needed_s: float | None = None
        self._at_home = entries_of(folder)
        self._is_resting = False

    @property
    def _allowed_s(self) -> float:
        earned_s = (time.monotonic() - self._began) * SHARE - self._spent_s
        return max(earned_s, _FIRST_S) if self._needed_s is None else earned_s

    @property
    def is_due(self) -> bool:
        is_paid = self._allowed_s >= max(self._needed_s or 0.0, _LEAST_S)
        return is_paid and time.monotonic() >= self._next_look and not self._is_resting

    def take(self) -> None:
        """If one is due, and there is something to send."""
        if not self.is_due:
            return
        began, self._is_resting = time.monotonic(), True
        try:
            entries = entries_of(self.folder)
            if entries != self._at_home or (not self._is_sole_writer and began > self._next_guess):
                self._next_guess = began + _BETWEEN_GUESSES_S
                self._needed_s = self._ask(Rest(self._allowed_s))
                self._at_home = self._at_home if self._needed_s else entries
            else:
                self._next_look = began + _BETWEEN_LOOKS_S
        finally:
            self._spent_s, self._is_resting = self._spent_s + time.monotonic() - began, False
