"""Keeping the study's glimpse of the run up to date, with few writes: a journal keeps them all."""

import math
import time
from collections.abc import Mapping

from freshsweep.storage.mirror import Mirror
from freshsweep.storage.notices.glimpse import GLIMPSE, Glimpse

_NOTABLE = 0.05


class GlimpseWriter:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._written = Glimpse(driver_started=mirror.held.driver.started)

    def update(
        self, memory: Mapping[int, tuple[int | None, int | None]], seconds_left: float | None
    ) -> None:
        now, old = time.time(), self._written
        pairs = [
            pair
            for number, sizes in memory.items()
            for pair in zip(sizes, old.memory.get(number, (None, None)), strict=True)
        ]
        has_moved = any(not math.isclose(a or 0, b or 0, rel_tol=_NOTABLE) for a, b in pairs)
        ends = None if seconds_left is None else now + seconds_left
        slack = max(2.0, _NOTABLE * (seconds_left or 0))
        if has_moved or abs((ends or 0) - (old.ends or 0)) > slack:
            self._written = old.model_copy(update={"memory": dict(memory), "ends": ends})
            stored = self._written.model_dump_json()
            self._mirror.set_study_system_attr(self._mirror.held.study_id, GLIMPSE, stored)
