"""The one owner of a trial's files: its folder, and its log."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from freshsweep.model.units import format_bytes
from freshsweep.passwords import RedactedStream
from freshsweep.system import file_trees

LOG_NAME = "log.txt"
HEAD_BYTES = 4 << 20
TAIL_BYTES = 1 << 20
ENDING_BYTES = 1 << 14
_HALF_REMOVED = ".freshsweep-removing"
"""It stands in a folder while that is emptied, so that what is left passes for no checkpoint."""
_ANCHOR_BYTES = 1024
_DIVIDER = "\n--- attempt {} ---\n"
_DIVIDERS = re.compile(_DIVIDER.format("[0-9]+"))


class TrialFiles:
    def __init__(self, sweep_folder: Path, number: int) -> None:
        self.log = sweep_folder / self.log_name(number)
        self.folder = self.log.parent

    @staticmethod
    def log_name(number: int) -> str:
        """Relative to the sweep's folder."""
        return f"trials/{number}/{LOG_NAME}"

    def set_aside(self) -> None:
        """A folder of another study's trial must not pass for a new trial's checkpoint."""
        with suppress(OSError):
            self.folder.rename(f"{self.folder}.old-{time.time_ns()}")

    def is_here(self) -> bool:
        """Whether it has a folder of its own, and not just a link to one."""
        return os.path.isdir(self.folder) and not os.path.islink(self.folder)

    def is_half_removed(self) -> bool:
        return os.path.lexists(self.folder / _HALF_REMOVED)

    def has_files(self) -> bool:
        """Beside its log."""
        found = (Path(at, name) for at, _, names in os.walk(self.folder) for name in names)
        return any(path != self.log for path in found) and not self.is_half_removed()

    def removing(self) -> Iterator[int]:
        """Remove all but the log, a file at each step. Gives the bytes that the steps free."""
        with suppress(FileNotFoundError), file_trees.opened(self.folder) as folder:
            if not set(os.listdir(folder)) - {self.log.name}:
                return
            with suppress(OSError):  # A full disk may have no room even for this.
                os.close(os.open(_HALF_REMOVED, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))
            yield from file_trees.emptying(folder, (self.log.name, _HALF_REMOVED))
            os.unlink(_HALF_REMOVED, dir_fd=folder)

    def starting_from(self, parent: TrialFiles | None) -> Iterator[object]:
        """Make the folder a copy of the parent's, or else empty, a file at each step."""
        self.folder.mkdir(parents=True, exist_ok=True)
        yield from self.removing()
        if parent is None:
            return
        if parent.has_files():
            yield from file_trees.copying(parent.folder, self.folder, [self.log.name])
        if not parent.has_files():  # Perhaps only since the copy began.
            raise FileNotFoundError(f"{parent.folder} holds them no longer")

    def open_log(self, attempt: int) -> AttemptLog:
        return AttemptLog(self.log, attempt)

    def has_output(self, error: str | None) -> bool:
        """Whether the log holds more than the traceback that ends the trial's recorded `error`."""
        if self.log.stat().st_size > TAIL_BYTES:
            return True
        attempts = _DIVIDERS.split(self.log.read_text("utf-8", "replace"))
        return any(text and not f"{error}\n".endswith(f"\n\n{text}") for text in attempts)

    def last_lines(self, count: int) -> list[str]:
        """The end of the log. It raises OSError if the log cannot be read."""
        with self.log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            text = file.read().decode(errors="replace").rstrip()
        return text.split("\n")[-count:] if text else []


class LogReader:
    """Follows a log that grows, and whose end slides once an attempt has filled its cap."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._anchor = b""
        """The last bytes that were read."""

    def read_new(self) -> bytes:
        with self._path.open("rb") as file:
            file.seek(max(self._offset - len(self._anchor), 0))
            if file.read(len(self._anchor)) == self._anchor:
                new = file.read()
            else:
                file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
                tail = file.read()
                _, found, rest = tail.rpartition(self._anchor)
                new = rest if found else b"\n[... output left out ...]\n" + tail
            self._offset = file.tell()
        self._anchor = (self._anchor + new)[-_ANCHOR_BYTES:]
        return new


class AttemptLog:
    """Capped, with both ends kept. A log that cannot be written never fails its trial."""

    def __init__(self, path: Path, attempt: int) -> None:
        self._descriptor: int | None = None
        self._start = self._total = self._saved = 0
        self._tail = bytearray()
        self._stream = RedactedStream()
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_CLOEXEC, 0o666)
            self._start = os.fstat(self._descriptor).st_size
        if attempt > 1:
            self.write(_DIVIDER.format(attempt).encode())

    def write(self, data: bytes) -> None:
        self._add(self._stream.feed(data))

    def leave_out(self, size: int) -> None:
        """Output that was dropped on its way here, after the head."""
        self._total += size

    def _add(self, data: bytes) -> None:
        if self._total < HEAD_BYTES:
            self._put(data[: HEAD_BYTES - self._total], self._total)
        self._total += len(data)
        self._tail += data
        del self._tail[:-TAIL_BYTES]

    def save_tail(self) -> None:
        """Rewrite all that follows the head."""
        if self._total <= max(HEAD_BYTES, self._saved):
            return
        self._saved = self._total
        tail = self._tail[-(self._total - HEAD_BYTES) :]
        if skipped := self._total - HEAD_BYTES - len(tail):
            tail[:0] = f"\n[... {format_bytes(skipped):>10} of output left out ...]\n".encode()
        self._put(bytes(tail), HEAD_BYTES)

    def ending(self) -> str:
        """Once the output has ended."""
        self._add(self._stream.rest())
        return self._tail[-ENDING_BYTES:].decode(errors="replace")

    def close(self) -> None:
        self._add(self._stream.rest())
        self.save_tail()
        if self._descriptor is not None:
            with suppress(OSError):
                os.close(self._descriptor)
        self._descriptor = None

    def _put(self, data: bytes, offset: int) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.pwrite(self._descriptor, data, self._start + offset)
