"""The time and the memory at a report, and a look for the cause when that memory keeps rising."""

from __future__ import annotations

import math
import pkgutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from freshsweep.model.record import MemoryKind
from freshsweep.system import machine, procfs
from freshsweep.wire.calls import BYTES_A_REPORT, Reading, Rising, Suspect

GROWTH_SEARCH = "freshsweep.audit.heap.live_variables:GrowthSearch"
"""By name, since it needs torch, which a command may not have loaded."""
_NOTABLE: dict[MemoryKind, int] = {"gpu": 1 << 20, "host": 6 << 20}
_FREE_LOOKS_S, _LOOKING_SHARE = 0.25, 0.02
_AFFORDABLE_S = 30e-6
_EXACT_READINGS = 100


class LookingBudget:
    """The CPU time that an attempt may spend on costly looks at its memory."""

    def __init__(self, began: float) -> None:
        self._began, self._spent_s = began, 0.0

    def has_room(self) -> bool:
        return self._spent_s < _FREE_LOOKS_S + _LOOKING_SHARE * (time.monotonic() - self._began)

    @contextmanager
    def spending(self) -> Iterator[None]:
        before = time.thread_time()
        try:
            yield
        finally:
            self._spent_s += time.thread_time() - before


class _Highs:
    """The highs of one kind of memory. Each must add half of what those before it have."""

    def __init__(self, memory: MemoryKind, size: int) -> None:
        self.first = size
        self.warm: int | None = None
        """The first high, which may be no more than warm-up."""
        self.next = size + _NOTABLE[memory]
        self.search: Any = None
        self.suspect: Suspect | None = None


class StepGauge:
    """One attempt's, in the process that reports. It never waits for the GPU."""

    def __init__(self, began: float, tell: Callable[[Rising], object]) -> None:
        self.began, self._tell = began, tell
        self._highs: dict[MemoryKind, _Highs] = {}
        self._count = 0
        self._sizes: tuple[int | None, int | None] = (None, None)
        self._least_cost_s, self._good_until = math.inf, 0.0
        self._budget = LookingBudget(began)
        self._devices: range | None = None
        self._resident = procfs.OwnResident()

    def close(self) -> None:
        self._good_until = math.inf  # A thread that the trial has left opens nothing.
        self._resident.close()

    def read(self) -> Reading:
        now = time.monotonic()
        self._count += 1
        if now >= self._good_until:
            host, gpu = self._sizes = self._resident.read(), self._allocated()
            self._least_cost_s = cost = min(self._least_cost_s, time.monotonic() - now)
            if cost > _AFFORDABLE_S and self._count > _EXACT_READINGS:
                # As with many cards, or in a sandbox: reports in a rush share a reading.
                self._good_until = now + cost * cost / _AFFORDABLE_S * 2
            if host is not None:
                self._watch("host", host - BYTES_A_REPORT * self._count)
            if gpu is not None:
                self._watch("gpu", gpu)
        return (now - self.began, *self._sizes)

    def _allocated(self) -> int | None:
        """From the allocator's counters. `torch.cuda.memory_allocated` would sort all of them."""
        torch: Any = sys.modules.get("torch")
        try:
            if self._devices is None:
                if torch is None or not torch.cuda.is_initialized():
                    return None
                self._devices = range(torch.cuda.device_count())
            total = 0
            for index in self._devices:
                if len(self._devices) == 1 or torch._C._cuda_hasPrimaryContext(index):
                    total += torch._C._cuda_memoryStats(index)["allocated_bytes"]["all"]["current"]
            return total
        except Exception:  # A pluggable allocator has none, as the trial's meter says.
            return None

    def _watch(self, memory: MemoryKind, size: int) -> None:
        if (highs := self._highs.get(memory)) is None:
            self._highs[memory] = _Highs(memory, size)
        elif size >= highs.next:
            is_first, highs.warm = highs.warm is None, highs.warm or size
            highs.next = size + max(_NOTABLE[memory], (size - highs.warm) // 2)
            if not is_first:
                self._tell(self._rising(memory, highs, size))

    def _rising(self, memory: MemoryKind, highs: _Highs, size: int) -> Rising:
        room, may_look = None, self._budget.has_room()
        # After an exception the finding says less. It must not cost the trial.
        with self._budget.spending(), suppress(Exception):
            room = self._room(memory, size)
            if may_look and "torch" in sys.modules:
                if highs.search is None:
                    search = pkgutil.resolve_name(GROWTH_SEARCH)
                    highs.search = search(memory, highs.first, highs.warm)
                highs.suspect = highs.search.look(size)
        return Rising(memory, room, highs.suspect)

    def _room(self, memory: MemoryKind, size: int) -> int:
        if memory == "host":
            return size + machine.free_memory()
        cuda = sys.modules["torch"].cuda
        used = [index for index in self._devices or () if cuda.memory_allocated(index)]
        return sum(int(cuda.get_device_properties(index).total_memory) for index in used)
