"""What the user's import costs a worker that has to repeat it."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from freshsweep.system import procfs
from freshsweep.wire.node_messages import Loaded
from freshsweep.wire.plan import Plan

_MOST_FILES = 2000


class ImportCost:
    """Made just before the import. While a trial runs beside it, no file is looked at."""

    def __init__(self, plan: Plan, *, is_ahead: bool) -> None:
        self._plan = plan
        self._files = None if is_ahead or plan.ranks else self._list_files()
        self._resident = procfs.resident_bytes(os.getpid()) or 0
        self._started, self._cpu_s = time.monotonic(), time.thread_time()

    def measure(self) -> Loaded:
        seconds, cpu_s = time.monotonic() - self._started, time.thread_time() - self._cpu_s
        return Loaded(
            seconds=seconds,
            cpu_s=cpu_s,
            host_bytes=max(0, (procfs.resident_bytes(os.getpid()) or 0) - self._resident),
            gpu_bytes=_gpu_bytes() if torch.cuda.is_initialized() else None,
            may_be_ahead=not self._rewrote_a_file(),
        )

    def _rewrote_a_file(self) -> bool:
        """A log that has only grown is no rewritten file."""
        if self._files is None:
            return False
        return any(
            old and now.st_mtime_ns != old.st_mtime_ns and now.st_size <= old.st_size
            for path, now in self._list_files().items()
            for old in [self._files.get(path)]
        )

    def _list_files(self) -> dict[str, os.stat_result]:
        return dict(itertools.islice(_files_below(self._plan.root, self._plan.dir), _MOST_FILES))


def _gpu_bytes() -> int:
    with suppress(Exception):  # A pluggable allocator has no statistics.
        return sum(map(torch.cuda.max_memory_reserved, range(torch.cuda.device_count())))
    return 0


def _files_below(root: Path, left_out: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The nearest first."""
    folders = [str(root)]
    for folder in itertools.islice(folders, _MOST_FILES):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in itertools.islice(entries, _MOST_FILES):
                if not entry.is_dir(follow_symlinks=False):
                    yield entry.path, entry.stat(follow_symlinks=False)
                elif not (entry.name.startswith((".", "__")) or entry.path == str(left_out)):
                    folders.append(entry.path)
