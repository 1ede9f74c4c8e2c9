"""A child's parameters. Each is made for the range in which it is asked, so none can leave it."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from freshsweep.config import Population
from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.skipping.points import as_meant, drawn
from freshsweep.storage.optuna_compat import holds, own_form

FACTORS = (0.8, 1.2)
_AWAY_FROM_ZERO = 0.1
"""Of the range. No factor moves a 0."""
Range = FloatDistribution | IntDistribution


@dataclass(frozen=True)
class ChildParameters:
    parent: Mapping[str, Any]
    """Its parameters."""
    keys: Population | None
    seed: int
    chance: float = 1.0
    """That of each parameter that may be mutated."""

    def __call__(self, known: Mapping[str, Any], name: str, span: BaseDistribution) -> Any:
        seed = derive_seed(self.seed, name, 0)
        rng = random.Random(seed)
        if name in self.parent and holds(span, self.parent[name]):
            value = own_form(span, self.parent[name])
        elif isinstance(span, Range) and isinstance(self.parent.get(name), int | float):
            value = _nearest(span, self.parent[name])
        else:
            return drawn(span, seed)
        if self.keys is None or not is_mutable(self.keys, name, span):
            return value
        if rng.random() >= self.chance:
            return value
        if rng.random() < self.keys.resample:
            return drawn(span, seed)
        return rng.choice(_moves(span, value) or [value])


def is_mutable(keys: Population, name: str, span: BaseDistribution) -> bool:
    is_named = isinstance(span, Range) if keys.mutate is None else name in keys.mutate
    return is_named and not span.single()


def _moves(span: BaseDistribution, value: Any) -> list[Any]:
    """At an end of the range, only the way that leads back into it."""
    if isinstance(span, CategoricalDistribution):
        at = int(span.to_internal_repr(value))
        return [span.choices[to] for to in (at - 1, at + 1) if 0 <= to < len(span.choices)]
    assert isinstance(span, Range)
    reach = _AWAY_FROM_ZERO * (span.high - span.low)
    shifts = [value * (factor - 1) for factor in FACTORS] if value else [-reach, reach]
    least = span.step or 0
    wanted = [value + (max(by, least) if by > 0 else min(by, -least)) for by in shifts]
    moved = [_nearest(span, one) for one in wanted]
    return [one for one in moved if as_meant(one) != as_meant(value)]


def _nearest(span: Range, value: float) -> float:
    if span.step:
        value = span.low + round((value - span.low) / span.step) * span.step
    nearest: float = own_form(span, min(max(as_meant(value), span.low), span.high))
    return nearest
