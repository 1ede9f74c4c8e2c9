"""When an attempt's processes wrote to files, and how much."""

import time
from collections import deque
from collections.abc import Iterable

from freshsweep.system import procfs
from freshsweep.wire.messages import Burst, Writes

_MOST_BURSTS = 2000


class WriteMeter:
    def __init__(self, counter: procfs.WriteCounter, pids: Iterable[int | None]) -> None:
        """`pids` are those of the ranks' workers. One that is not forked yet starts at 0."""
        self._counter, self._began = counter, time.time()
        self._last = [(self._began, self._count([pid] if pid else [])) for pid in pids]
        self._bursts: deque[Burst] = deque()

    def poll(self, rank: int, pids: Iterable[int], and_bytes: int = 0) -> None:
        (since, before), total = self._last[rank], self._count(pids) + and_bytes
        self._last[rank] = (now := time.time()), total
        if total > before:
            self._bursts.append(Burst(since, now, total - before))
        if len(self._bursts) > _MOST_BURSTS:  # The oldest become coarser.
            first, second = self._bursts.popleft(), self._bursts.popleft()
            self._bursts.appendleft(Burst(first.since, second.until, first.size + second.size))

    def writes(self) -> Writes:
        return Writes(self._began, max(when for when, _ in self._last), tuple(self._bursts))

    def _count(self, pids: Iterable[int]) -> int:
        return sum(procfs.bytes_written(pid, self._counter) for pid in pids)
