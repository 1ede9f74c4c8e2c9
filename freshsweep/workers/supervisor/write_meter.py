"""When an attempt's processes wrote to files, and how much."""

import functools
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from freshsweep.system import procfs
from freshsweep.system.machine import mount_of
from freshsweep.system.procfs import Written
from freshsweep.wire.messages import Burst, Writes

_MOST_BURSTS = 5000
_COUNT_PAGES = ("ext4", "xfs", "btrfs", "f2fs", "overlay", "nfs", "nfs4")


class WriteMeter:
    def __init__(self, folder: Path, pids: Iterable[int | None]) -> None:
        """`pids` are those of the ranks' workers. One that is not forked yet starts at 0."""
        self._by_pages, self._began = _counts_pages(folder), time.time()
        self._last = [(self._began, _total([pid] if pid else [])) for pid in pids]
        self._bursts: deque[Burst] = deque()
        self._in_calls = 0

    def poll(self, rank: int, pids: Iterable[int], *reported: Written) -> None:
        (since, before), total = self._last[rank], _total(pids, *reported)
        self._last[rank] = (now := time.time()), total
        in_calls = max(0, total.in_calls - before.in_calls)
        self._in_calls += in_calls
        if (size := total.in_pages - before.in_pages if self._by_pages else in_calls) > 0:
            self._bursts.append(Burst(since, now, size))
        if len(self._bursts) > _MOST_BURSTS:  # The oldest become coarser.
            first, second = self._bursts.popleft(), self._bursts.popleft()
            self._bursts.appendleft(Burst(first.since, second.until, first.size + second.size))

    def writes(self) -> Writes:
        ended = max(when for when, _ in self._last)
        return Writes(self._began, ended, tuple(self._bursts), self._in_calls)


@functools.cache
def _counts_pages(folder: Path) -> bool:
    """Elsewhere, as in memory, a write to a file cannot be told from one to a pipe."""
    return mount_of(folder.resolve())[0] in _COUNT_PAGES


def _total(pids: Iterable[int], *reported: Written) -> Written:
    each = [*map(procfs.written, pids), *reported]
    return Written(sum(one.in_pages for one in each), sum(one.in_calls for one in each))
