"""Holding a trial at a report while its folder goes home, for a small share of its time."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from freshsweep.system.folder_entries import Entries, entries_of, state_of, writers_of
from freshsweep.system.processes import descendants
from freshsweep.wire.calls import Rest, Saved

_SHARE = 0.04
_SHARE_FOR_LOOKS = 0.005
_LEAST_S = 0.02
_FIRST_S = 0.05
_FREE_LOOKS_S = 0.05
_LOOKS_A_REST = 8
_BETWEEN_GUESSES_S = 2.0


class Rests:
    def __init__(self, folder: Path, is_sole_writer: bool, call: Callable[[Any], Any]) -> None:
        """The answer to a `Rest` is 0 once the folder is home, or else the time that it needs."""
        self.folder = folder
        self._is_sole_writer, self._call = is_sole_writer, call
        self._began = time.monotonic()
        self._resting_s = self._looking_s = self._look_s = self._next_guess = 0.0
        self._needed_s: float | None = None
        self._reported = self._at_home = entries_of(folder)
        self._is_busy = False

    def take(self) -> None:
        """At a report."""
        if self._is_busy:  # A signal's handler reports.
            return
        self._is_busy = True
        try:
            if (entries := self.look()) is not None:
                self._tell(entries)
        finally:
            self._is_busy = False

    def look(self) -> Entries | None:
        """None if there is nothing to tell, or no time to find out."""
        began = time.monotonic()
        if self._looking_s > (began - self._began) * _SHARE_FOR_LOOKS + _FREE_LOOKS_S:
            return None
        entries = entries_of(self.folder)
        self._look_s = time.monotonic() - began
        self._looking_s += self._look_s
        return entries if entries != self._reported or self._is_due(entries) else None

    def _tell(self, entries: Entries) -> None:
        began = time.monotonic()
        if not writers_of([os.getpid(), *descendants(os.getpid())], self.folder).others:
            self._call(Saved(state_of(entries)))
        self._reported = entries
        self._looking_s += time.monotonic() - began
        if self._is_due(entries):
            began = time.monotonic()
            self._needed_s = self._call(Rest(self._allowed_s))
            self._at_home = self._at_home if self._needed_s else entries
            self._resting_s += time.monotonic() - began
            self._next_guess = began + _BETWEEN_GUESSES_S

    def _is_due(self, entries: Entries) -> bool:
        """What ranks on other nodes have written can only be guessed."""
        may_have_news = not self._is_sole_writer and time.monotonic() > self._next_guess
        is_paid = self._allowed_s >= max(
            self._needed_s or 0.0, _LEAST_S, _LOOKS_A_REST * self._look_s
        )
        return is_paid and (may_have_news or entries != self._at_home)

    @property
    def _allowed_s(self) -> float:
        earned_s = (time.monotonic() - self._began) * _SHARE - self._resting_s
        return max(earned_s, _FIRST_S) if self._needed_s is None else earned_s
