"""Writing progress to a stderr that may be closed, full, or read by nobody."""

import contextlib
import os
import select
import sys
import time
from typing import TextIO

from freshsweep.views.terminal.printer import encodable, encoding_of, is_terminal

BACKLOG_LIMIT = 4 * 1024 * 1024


class ProgressStream:
    """Never raises and never blocks: text waits for a slow reader, and is dropped on an error."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._backlog = bytearray()
        self.encoding = encoding_of(stream)
        self._terminal: int | None = None

    def open(self) -> None:
        if (stream := self._stream) is not None and self.isatty():
            # Unlike a pipe, a terminal that polls as ready may block in the middle of a write.
            with contextlib.suppress(OSError, ValueError):
                flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
                self._terminal = os.open(os.ttyname(stream.fileno()), flags)

    def isatty(self) -> bool:
        return is_terminal(self._stream)

    @property
    def stalled(self) -> bool:
        return bool(self._backlog)

    def write(self, text: str) -> None:
        stream = self._stream
        if stream is None:
            return
        with contextlib.suppress(OSError, ValueError):
            if stream is not sys.__stderr__:  # A notebook's stream, or the caller's own.
                stream.write(encodable(text, stream))
                stream.flush()
            elif len(self._backlog) < BACKLOG_LIMIT:
                self._backlog += text.encode(self.encoding, "backslashreplace")

    def flush(self, patience_s: float = 0.0) -> None:
        """Write the backlog, waiting at most `patience_s` in all for the reader."""
        if not self._backlog or self._stream is None:
            return
        deadline = time.monotonic() + patience_s
        try:
            # Past Python's buffer: bytes stuck in it would turn the exit status into 120.
            descriptor = self._terminal or self._stream.fileno()
            poller = select.poll()
            poller.register(descriptor, select.POLLOUT)
            while self._backlog and (
                ready := poller.poll(max(deadline - time.monotonic(), 0) * 1000)
            ):
                if ready[0][1] != select.POLLOUT:  # The caller may have made SIGPIPE fatal.
                    raise BrokenPipeError
                del self._backlog[: os.write(descriptor, self._backlog[: select.PIPE_BUF])]
        except BlockingIOError:
            pass
        except (OSError, ValueError):
            self._backlog.clear()

    def finish(self, patience_s: float) -> None:
        self.flush(patience_s)
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None
