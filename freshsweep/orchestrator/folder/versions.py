"""The versions of one file, and whether it took several trials to write them."""

import itertools
import os
from dataclasses import dataclass, field

from freshsweep.wire.messages import Writes

TICK_S = 0.01
"""A file's times come from a clock that may be this much behind."""
_SAMPLE_BYTES = 4096
_MAY_BE_MAPPED_BYTES = 1 << 16
_OLDEST_KEPT, _NEWEST_KEPT = 4, 8
_SQLITE = b"SQLite format 3\0"


@dataclass
class Version:
    """What was written between `since` and `until`, in place of what the file held."""

    since: float
    until: float
    size: int
    awaited: set[int]
    """The trials that were running, and have not yet said when they wrote."""
    writers: set[int] = field(default_factory=set)
    """Those that wrote something in that time."""
    is_accounted_for: bool = False
    """One of them wrote at least that much in that time."""

    @property
    def suspects(self) -> set[int]:
        return self.awaited | self.writers

    def weigh(self, trial: int, writes: Writes) -> None:
        """Once an attempt has ended."""
        self.awaited.discard(trial)
        latest = self.until + TICK_S
        meanwhile = (b for b in writes.bursts if b.since <= latest and b.until >= self.since)
        was_running = writes.began <= latest and self.until <= writes.ended
        if was_running and (size := sum(burst.size for burst in meanwhile)):
            self.writers.add(trial)
            # A burst may be nothing but a new name in a folder.
            has_contents = writes.in_calls >= self.size or self.size >= _MAY_BE_MAPPED_BYTES
            self.is_accounted_for |= size >= self.size and has_contents


class FileHistory:
    def __init__(self, path: str) -> None:
        self.versions: list[Version] = []
        self._path = path
        self._status: os.stat_result | None = None
        self._sample = (0, 0)
        self._first_wave: set[int] = set()
        self._by_strangers = 0

    def is_rewritten(self, status: os.stat_result, running: set[int]) -> bool:
        """Since the last look. It raises OSError if the file cannot be read."""
        old = self._status
        if old and _marks(old) == _marks(status):
            return False
        with open(self._path, "rb", buffering=0) as file:
            kept = old and _sample(file.fileno(), old.st_size) == self._sample
            self._sample = _sample(file.fileno(), status.st_size)
            is_database = os.pread(file.fileno(), len(_SQLITE), 0) == _SQLITE
        self._status = status
        if old is None:
            self._first_wave = running
        elif kept and old.st_size < status.st_size and old.st_ino == status.st_ino:
            return False
        elif kept and old.st_size == status.st_size and running & self._first_wave:
            return False  # Trials that found a cache missing at the same time.
        is_rotated = self._path.endswith(".log") and os.path.exists(f"{self._path}.1")
        return bool(status.st_size) and not is_database and not is_rotated

    def add(self, version: Version) -> None:
        self.versions.append(version)
        del self.versions[_OLDEST_KEPT:-_NEWEST_KEPT]

    def settle(self) -> bool:
        """Whether no one trial can have written the versions, and nobody else seems to write."""
        self._by_strangers += sum(not version.suspects for version in self.versions)
        known = [version for version in self.versions if version.is_accounted_for]
        closed = [version for version in known if not version.awaited]
        self.versions = closed[-_OLDEST_KEPT:] + [v for v in self.versions if v.awaited]
        pairs = itertools.combinations(known, 2)
        return self._by_strangers < 2 and any(a.suspects.isdisjoint(b.suspects) for a, b in pairs)


def _marks(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _sample(descriptor: int, size: int) -> tuple[int, int]:
    """Of both ends of the first `size` bytes."""
    length = min(size, _SAMPLE_BYTES)
    return hash(os.pread(descriptor, length, 0)), hash(os.pread(descriptor, length, size - length))
