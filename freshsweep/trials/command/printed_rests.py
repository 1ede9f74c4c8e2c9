"""When the folder of a command that prints its reports is whole.

A printed line holds nobody up, and a program may save just before it or just after.
"""

import os
import signal
import time

from freshsweep.system.folder_entries import Entries, entries_of, looks_like_a_stream
from freshsweep.system.processes import descendants, signal_all
from freshsweep.trials.rests import Rests

_MARGIN_S = 0.05
_LOOK_S = 0.05


class PrintedRests:
    def __init__(self, rests: Rests) -> None:
        self._rests = rests
        self._printed = self._changed = self._next_look = time.monotonic()
        self._gap_s = 0.0
        self._saving: Entries | None = None
        """As last seen, while a save that followed the line is awaited."""

    def line_was_printed(self) -> None:
        """If nothing changes just after it, the save came before."""
        now, self._saving = time.monotonic(), None
        self._gap_s, self._printed = now - self._printed, now
        if self._rests.is_due:
            before = self._files()
            time.sleep(min(_MARGIN_S, self._gap_s / 4))
            if not self._rest_if_still(before) and self._gap_s > 4 * _MARGIN_S:
                self._saving, self._changed = self._files(), time.monotonic()

    def poll(self) -> None:
        """A save that followed the line is over once nothing has changed for half a gap."""
        if self._saving is None or (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + max(_LOOK_S, self._gap_s / 20)
        if (files := self._files()) != self._saving:
            self._saving, self._changed = files, now
        elif now > self._changed + self._gap_s / 2 and self._rest_if_still(files):
            self._saving = None

    def _rest_if_still(self, files: Entries) -> bool:
        signal_all(pids := descendants(os.getpid()), signal.SIGSTOP)
        try:
            if is_still := self._files() == files:
                self._rests.take()
            return is_still
        finally:
            signal_all(pids, signal.SIGCONT)

    def _files(self) -> Entries:
        entries = entries_of(self._rests.folder)
        return {name: entry for name, entry in entries.items() if not looks_like_a_stream(name)}
