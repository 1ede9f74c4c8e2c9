"""Which parameter sets are closed to new trials, and drawing one that is not."""

import random
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import RandomSampler
from optuna.trial import FrozenTrial

from freshsweep.config.choices import hashable

_MOST_LISTED = 10_000
PointKey = frozenset[tuple[str, Hashable]]


def point_of(params: Mapping[str, Any]) -> PointKey:
    return frozenset((name, hashable(as_meant(value))) for name, value in params.items())


def as_meant(value: Any) -> Any:
    """A sampler's 0.30000000000000004 is the user's 0.3."""
    return float(f"{value:.12g}") if isinstance(value, float) else value


def drawn(distribution: BaseDistribution, seed: int) -> Any:
    unused: Any = None
    return RandomSampler(seed).sample_independent(unused, unused, "", distribution)


class FirstRuns:
    """The trial that first ran each point. It keeps only numbers, since the study has the rest."""

    def __init__(self, trials: Sequence[FrozenTrial]) -> None:
        self._trials = trials
        self._by_hash: dict[int, tuple[int, ...]] = {}

    def of(self, point: PointKey) -> int | None:
        alike = self._by_hash.get(hash(point), ())
        return next((one for one in alike if point_of(self._trials[one].params) == point), None)

    def add(self, trial: FrozenTrial) -> bool:
        """Whether it is the first."""
        if self.of(point := point_of(trial.params)) is not None:
            return False
        self._by_hash[hash(point)] = (*self._by_hash.get(hash(point), ()), trial.number)
        return True


@dataclass(slots=True)
class _Node:
    """What follows some parameters' values: the next parameter, by the index of its value."""

    is_closed: bool = False
    asks: tuple[str, BaseDistribution] | None = None
    children: dict[int, "_Node"] = field(default_factory=dict)


class ClosedPoints:
    """A tree in the order of suggestion, as far as the parameters have few enough values."""

    def __init__(self) -> None:
        self._root = _Node()

    @property
    def are_all(self) -> bool:
        return self._root.is_closed

    def close(self, trial: FrozenTrial) -> None:
        """Its point, with all the points that would continue it."""
        path, node, ranges = [], self._root, trial.distributions
        for name, value in trial.params.items():
            if (index := _index(ranges[name], value)) is None:
                return
            if node.asks != (name, ranges[name]):  # The space has changed.
                node.asks, node.children = (name, ranges[name]), {}
            path.append((node, _count(ranges[name])))
            node = node.children.setdefault(index, _Node())
        node.is_closed = bool(path)
        for above, count in reversed(path):
            children = above.children.values()
            above.is_closed |= len(children) == count and all(one.is_closed for one in children)

    def draw(
        self, params: Mapping[str, Any], name: str, distribution: BaseDistribution, seed: int
    ) -> Any:
        """A random value to follow `params`, which leads to an open point if any does."""
        node = self._root
        while node.asks and node.asks[0] in params:
            node = node.children.get(_index(node.asks[1], params[node.asks[0]]), _Node())  # type: ignore[arg-type]
        if node.asks == (name, distribution):
            closed = {index for index, child in node.children.items() if child.is_closed}
            if left := [index for index in range(_count(distribution)) if index not in closed]:
                return _value(distribution, random.Random(seed).choice(left))
        return drawn(distribution, seed)


def _count(distribution: Any) -> int:
    """0 for too many."""
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    if distribution.step is None:
        return int(distribution.single())
    count = round((distribution.high - distribution.low) / distribution.step) + 1
    return count if count <= _MOST_LISTED else 0


def _index(distribution: Any, value: Any) -> int | None:
    if isinstance(distribution, CategoricalDistribution):
        return int(distribution.to_internal_repr(value))
    if not (_count(distribution) and distribution.low <= value <= distribution.high):
        return None
    return round((value - distribution.low) / (distribution.step or 1))  # type: ignore[no-any-return]


def _value(distribution: Any, index: int) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[index]
    return min(distribution.low + index * (distribution.step or 0), distribution.high)
