"""A command's memory as it prints a metric, seen from its worker."""

import os
import time
from collections.abc import Callable

from freshsweep.model.record import MemoryKind
from freshsweep.system import machine, nvml, procfs
from freshsweep.system.processes import descendants
from freshsweep.trials.step_gauge import LookingBudget
from freshsweep.wire.calls import Reading, Rising


class ProgramGauge:
    """What costs more than one small file is read only so often, and stands in between."""

    def __init__(self, began: float, tell: Callable[[Rising], object]) -> None:
        self._began, self._tell = began, tell
        self._cards: list[nvml.Card] | None = None
        self._budget = LookingBudget(began)
        self._in_children = 0
        self._host: int | None = None
        self._gpu: int | None = None
        self._told: set[MemoryKind] = set()

    def read(self, pid: int | None) -> Reading:
        """A line may be read after its program has ended. It then gets the last figures."""
        now = time.monotonic()
        if pid and (own := procfs.resident_bytes(pid)):
            if self._budget.has_room():
                with self._budget.spending():
                    self._look(pid, own)
            self._host = own + self._in_children
        return now - self._began, self._host, self._gpu

    def _look(self, pid: int, own: int) -> None:
        if self._cards is None:
            named = (nvml.card_named(entry, os.environ) for entry in nvml.visible_devices())
            self._cards = list(filter(None, named))
        children = descendants(pid)
        host = procfs.tree_bytes(pid, children) or own
        self._in_children = host - own if children else 0
        listed = {card.uuid: card.processes() for card in self._cards}
        used = {
            uuid: sum(by.get(one, 0) for one in (pid, *children)) for uuid, by in listed.items()
        }
        self._gpu = sum(used.values()) or self._gpu
        if "host" not in self._told:
            self._say("host", host + machine.free_memory())
        if self._gpu and "gpu" not in self._told:
            sizes = [card.memory() for card in self._cards if used[card.uuid]]
            self._say("gpu", sum(size[1] for size in sizes if size) or None)

    def _say(self, memory: MemoryKind, room: int | None) -> None:
        self._told.add(memory)
        self._tell(Rising(memory, room, None, is_from_outside=True))
