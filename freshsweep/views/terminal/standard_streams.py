"""A stdout or stderr that is closed, or whose reader has left, never fails what writes to it."""

import errno
import functools
import io
import os
import select
import stat
import sys
import threading
from contextlib import suppress
from typing import Self

_STDOUT, _STDERR = 1, 2
_READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF)


class StreamGuard:
    """The stream objects stay in place: loggers hold them, and pickles name them.

    Its users may overlap, as the command line and its sweep do, or two threads' sweeps.
    """

    def __init__(self) -> None:
        self.stdout_is_lost = False
        self._lock = threading.Lock()
        self._users = 0
        self._files: list[io.FileIO] = []

    def __enter__(self) -> Self:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._begin()
        return self

    def __exit__(self, *exception: object) -> None:
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            with suppress(OSError, ValueError):
                stream.flush()  # As Python exits, nothing would guard it.
        with self._lock:
            self._users -= 1
            while self._files and not self._users:
                vars(self._files.pop()).pop("write", None)

    def _begin(self) -> None:
        self.stdout_is_lost = _STDOUT in _fill_closed_descriptors()
        for stream in (sys.__stdout__, sys.__stderr__):
            binary = getattr(stream, "buffer", None)
            if isinstance(file := getattr(binary, "raw", binary), io.FileIO):
                vars(file)["write"] = functools.partial(self._write, file)
                self._files.append(file)

    def _write(self, file: io.FileIO, data: bytes) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest:
                if (written := io.FileIO.write(file, rest)) is None:
                    select.select([], [file], [])  # Another program has made it non-blocking.
                rest = rest[written or 0 :]
        except OSError as error:
            if file.fileno() != _STDERR:
                is_stored = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
                if is_stored or error.errno not in _READER_IS_GONE:
                    raise  # Such as a full disk: someone is waiting for this output.
                self.stdout_is_lost = True
        return size


GUARD = StreamGuard()


def _fill_closed_descriptors() -> list[int]:
    """Else the next socket or file would land there, and be taken for a standard stream."""
    filled = []
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(descriptor, True)
        filled.append(descriptor)
    os.close(descriptor)
    return filled
