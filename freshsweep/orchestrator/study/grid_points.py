"""Visiting each point of a config's grid once, in parallel and across resumes."""

import random
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from optuna.trial import FrozenTrial

from freshsweep.orchestrator.skipping.points import PointKey, point_of

Point = dict[str, Any]


class Grid:
    """The points of a config's grid that no trial has taken."""

    def __init__(self, points: list[Point], trials: Iterable[FrozenTrial]) -> None:
        self._names = {name for point in points for name in point}
        self._taken: set[PointKey] = set()
        for trial in trials:
            self.take(trial.system_attrs.get("fixed_params", {}) | trial.params)
        self._left = deque(point for point in points if self._key(point) not in self._taken)

    def __len__(self) -> int:
        while self._left and self._key(self._left[0]) in self._taken:
            self._left.popleft()
        return len(self._left)

    def shuffle(self, seed: int) -> None:
        """A sweep too short for the whole grid should not spend itself on one corner."""
        points = list(self._left)
        random.Random(seed).shuffle(points)
        self._left = deque(points)

    def next_point(self) -> Point:
        assert len(self)
        return self._left.popleft()

    def take(self, params: Mapping[str, Any]) -> None:
        self._taken.add(self._key(params))

    def _key(self, params: Mapping[str, Any]) -> PointKey:
        return point_of({name: value for name, value in params.items() if name in self._names})
