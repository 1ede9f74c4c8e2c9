"""When the folder of a command that prints its reports is whole.

A printed line holds nobody up, and a program may save just before it or just after.
"""

import os
import signal
import time

from freshsweep.system.folder_entries import entries_of, state_of
from freshsweep.system.processes import descendants, signal_all
from freshsweep.trials.rests import Rests

_MARGIN_S = 0.05


class PrintedRests:
    def __init__(self, rests: Rests) -> None:
        self._rests = rests
        self._printed = self._changed = self._next_look = time.monotonic()
        self._gap_s = 0.0
        self._seen: str | None = None
        """The folder's state, while it is watched for a save that follows the line."""
        self._is_saving = False

    def line_was_printed(self) -> None:
        """If nothing changes just after it, the save came before."""
        now, self._seen = time.monotonic(), None
        self._gap_s, self._printed = now - self._printed, now
        if (news := self._rests.look()) is not None:
            time.sleep(min(_MARGIN_S, self._gap_s / 4))
            if self._rest_if_still(state_of(news)):
                return
        if self._gap_s > 4 * _MARGIN_S:
            self._seen, self._is_saving = self._state(), news is not None
            self._changed, self._next_look = now, now + _MARGIN_S

    def poll(self) -> None:
        """A save that followed the line is over once nothing has changed for half a gap."""
        if self._seen is None or (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + max(_MARGIN_S, self._gap_s / 20)
        if (state := self._state()) != self._seen:
            self._seen, self._changed, self._is_saving = state, now, True
        elif not self._is_saving:
            self._seen = None
        elif now > self._changed + self._gap_s / 2:
            self._seen = None if self._rest_if_still(state) else state

    def _rest_if_still(self, state: str) -> bool:
        signal_all(pids := descendants(os.getpid()), signal.SIGSTOP)
        try:
            if is_still := self._state() == state:
                self._rests.take()
            return is_still
        finally:
            signal_all(pids, signal.SIGCONT)

    def _state(self) -> str:
        return state_of(entries_of(self._rests.folder))
