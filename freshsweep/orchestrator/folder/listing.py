"""A bounded look at the files below a folder, without those that tools keep for themselves."""

import itertools
import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from freshsweep.model.paths import SweepPaths

MOST_ENTRIES = 4000
MOST_IN_THE_TOP = 2000
MOST_IN_A_SUBFOLDER = 250
MOST_FOLDERS = 200

_OF_TOOLS = re.compile(r"\..*|__pycache__|node_modules|site-packages|wandb|mlruns|mlartifacts")
_NOT_A_RESULT = re.compile(
    r"\.(db|sqlite3?|duckdb|mdb|wal|lock|pid|log\.[\d_-]+)$|-(wal|shm|journal)$"
    r"|\.(pyc?|ipynb|sw[a-p])$"  # What people edit while a sweep runs.
)
_MARKS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", SweepPaths(Path()).pointer.name}
"""A folder that holds one of these is an environment, a cache or a sweep's."""

Entries = list[tuple[str, os.stat_result]]


def files_below(root: Path, left_out: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Subfolders take turns, so that one with a data set does not use up the look."""
    seen, room = set(), MOST_ENTRIES
    with suppress(OSError):
        seen.add(_identity(os.stat(left_out if left_out != root else SweepPaths(root).trials)))
    for entries in itertools.islice(_listings(str(root), seen, is_top=True), MOST_FOLDERS):
        for path, status in entries[:room]:
            if stat.S_ISREG(status.st_mode) and not _NOT_A_RESULT.search(path[-40:]):
                yield path, status
        if (room := room - len(entries)) <= 0:
            return


def _listings(folder: str, seen: set[tuple[int, int]], *, is_top: bool) -> Iterator[Entries]:
    """One for each folder, so that each step has a bounded cost."""
    entries = _entries(folder, is_top)
    yield entries
    below = [(path, status) for path, status in entries if stat.S_ISDIR(status.st_mode)]
    turns: deque[Iterator[Entries]] = deque()
    for path, status in sorted(below, key=lambda entry: -entry[1].st_mtime):
        if _identity(status) not in seen and not _OF_TOOLS.fullmatch(os.path.basename(path)):
            seen.add(_identity(status))
            turns.append(_listings(path, seen, is_top=False))
    while turns:
        if (listing := next(turn := turns.popleft(), None)) is not None:
            yield listing
            turns.append(turn)


def _entries(folder: str, is_top: bool) -> Entries:
    """A link to a folder is followed, since checkpoints often go to another disk that way."""
    found = []
    with suppress(OSError), os.scandir(folder) as scan:
        listed = list(itertools.islice(scan, MOST_IN_THE_TOP if is_top else MOST_IN_A_SUBFOLDER))
        if is_top or _MARKS.isdisjoint(entry.name for entry in listed):
            for entry in listed:
                try:
                    found.append((entry.path, entry.stat(follow_symlinks=entry.is_dir())))
                except OSError:  # It has gone this instant.
                    continue
    return found


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
