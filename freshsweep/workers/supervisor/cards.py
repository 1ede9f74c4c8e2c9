"""A supervisor's GPUs, and who holds their memory."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from freshsweep.model.units import format_bytes
from freshsweep.system import nvml

_WORTH_NAMING = 256 << 20
_DRIVERS_OWN = 1 << 30


@dataclass(frozen=True)
class Occupancy:
    total: int
    free: int
    by_pid: dict[int, int]


class Cards:
    """A supervisor's GPUs. They are known by UUID once a trial has used them."""

    def __init__(self, devices: Collection[str]) -> None:
        self._candidates = nvml.all_cards() if devices else []
        self._own = list(self._candidates) if len(self._candidates) == len(devices) else []

    def learn(self, uuids: Iterable[str]) -> None:
        if not self._own and self._candidates:
            self._own = [card for uuid in uuids if (card := nvml.card_by_uuid(uuid))]

    def by_pid(self) -> dict[int, int]:
        found: dict[int, int] = {}
        for card in self._own or self._candidates:
            for pid, size in card.processes().items():
                found[pid] = found.get(pid, 0) + size
        return found

    def find(self, pids: Collection[int]) -> None:
        """A command reports no UUIDs; its cards are those that list its processes."""
        if not self._own:
            self._own = [card for card in self._candidates if card.processes().keys() & set(pids)]

    def occupancy(self) -> Occupancy | None:
        sizes = [size for card in self._own if (size := card.memory())]
        if not sizes:
            return None
        free, total = map(sum, zip(*sizes, strict=True))
        return Occupancy(total, free, self.by_pid())

    def utilization(self) -> float | None:
        known = [share for card in self._own if (share := card.utilization()) is not None]
        return sum(known) / len(known) if known else None


def strangers(occupancy: Occupancy, ours: Collection[int]) -> str:
    """A sentence on the memory that other people's processes hold; empty if they hold none."""
    held = sorted(
        (size, pid)
        for pid, size in occupancy.by_pid.items()
        if pid not in ours and size >= _WORTH_NAMING
    )
    named = [f"pid {pid}{_name(pid)} holds {format_bytes(size)}" for size, pid in held[::-1][:3]]
    if named:
        return f"Outside this sweep, {' and '.join(named)} of the GPU."
    unexplained = occupancy.total - occupancy.free - sum(occupancy.by_pid.values())
    if unexplained > _DRIVERS_OWN and not ours:
        return f"Processes outside this sweep hold {format_bytes(unexplained)} of the GPU."
    return ""


def _name(pid: int) -> str:
    with suppress(psutil.Error):
        return f" ({psutil.Process(pid).name()})"
    return ""
