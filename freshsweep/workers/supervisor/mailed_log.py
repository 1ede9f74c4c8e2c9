"""An attempt's output, for the driver to write. No more is sent than a log would keep."""

import time

from freshsweep.passwords import RedactedStream
from freshsweep.system.trial_files import ENDING_BYTES, HEAD_BYTES, TAIL_BYTES
from freshsweep.wire.messages import Key, Output
from freshsweep.workers.supervisor.mailbox import Mailbox

_PERIOD_S = 0.25


class MailedLog:
    def __init__(self, key: Key, mailbox: Mailbox) -> None:
        self._key, self._mailbox = key, mailbox
        self._stream = RedactedStream()
        self._unsent = bytearray()
        self._ending = b""
        self._sent = self._left_out = 0
        self._latest: Output | None = None
        self._due = 0.0

    def write(self, data: bytes) -> None:
        self._add(self._stream.feed(data))

    def _add(self, data: bytes) -> None:
        self._unsent += data
        self._ending = (self._ending + data)[-ENDING_BYTES:]
        if (excess := len(self._unsent) - TAIL_BYTES) > 0 and self._sent < HEAD_BYTES:
            self._send()
        elif excess > 0:
            del self._unsent[:excess]
            self._left_out += excess

    def save_tail(self) -> None:
        """Nothing piles up while the driver is out of reach."""
        if time.monotonic() >= self._due and not self._mailbox.holds(self._latest):
            self._send()

    def ending(self) -> str:
        self._add(self._stream.rest())
        return self._ending.decode(errors="replace")

    def close(self) -> None:
        self._add(self._stream.rest())
        self._send()

    def _send(self) -> None:
        if self._unsent:
            self._latest = Output(self._key, bytes(self._unsent), self._left_out)
            self._mailbox.emit(self._latest)
            self._sent, self._left_out = self._sent + len(self._unsent), 0
            self._unsent.clear()
            self._due = time.monotonic() + _PERIOD_S
