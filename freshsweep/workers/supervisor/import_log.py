"""import.log: what a supervisor's templates print, without passwords."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from freshsweep.passwords import RedactedStream

_LAST_WORDS = 8192


class ImportLog:
    """The supervisors of a sweep all append to it. One that cannot be written disturbs nobody."""

    def __init__(self, path: Path, mail: Callable[[bytes], None] | None = None) -> None:
        self.pipe, self.inlet = os.pipe()
        os.set_blocking(self.pipe, False)
        self._path, self._mail = path, mail
        self._start = path.stat().st_size if path.exists() else 0
        self._stream = RedactedStream()

    def copy(self) -> None:
        with suppress(BlockingIOError):
            self._append(self._stream.feed(os.read(self.pipe, 1 << 20)))

    def last_words(self) -> str:
        """From the file, since a template writes there itself until it loads the user's code."""
        self.copy()
        self._append(self._stream.rest())
        with suppress(OSError), self._path.open("rb") as log:
            log.seek(max(self._start, self._path.stat().st_size - _LAST_WORDS))
            return log.read().decode(errors="replace").strip()
        return ""

    def close(self) -> None:
        self.copy()
        self._append(self._stream.rest())
        os.close(self.pipe)
        os.close(self.inlet)

    def _append(self, data: bytes) -> None:
        if data:
            with suppress(OSError), self._path.open("ab") as log:
                log.write(data)
            if self._mail:
                self._mail(data)
