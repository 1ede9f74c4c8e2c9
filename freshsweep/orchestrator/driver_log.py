"""driver.log: what the driver did and when, for finding out afterwards what happened."""

import logging
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from freshsweep.passwords import redact

MOST_BYTES = 8 << 20


class DriverLog(RotatingFileHandler):
    """It belongs to no logger, so the caller's logging setup neither sees nor silences it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "a", MOST_BYTES, 1, "utf-8", delay=True, errors="backslashreplace")
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))

    def write(self, text: str) -> None:
        """Further lines are indented, so that only an entry's first starts with a time."""
        lines = redact(text).splitlines()
        self.handle(logging.LogRecord("", logging.INFO, "", 0, "\n    ".join(lines), None, None))

    def handleError(self, record: logging.LogRecord) -> None:
        """A log that cannot be written never disturbs its sweep."""

    def close(self) -> None:
        with suppress(OSError):
            super().close()
