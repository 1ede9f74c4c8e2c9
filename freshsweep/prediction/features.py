"""Parameter sets as rows of numbers. Nothing is known of a parameter but the values it has had."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from freshsweep.config.choices import hashable

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Params = Mapping[str, Any]

_MOST_LEVELS = 32
_MOST_COLUMNS = 20


@dataclass(frozen=True)
class Feature:
    """One column. It is 0 where its parameter is inactive, and about 0 for a typical value."""

    name: str
    kind: Literal["log", "linear", "level", "active", "total"]
    centre: float
    detail: Any = None
    """What is added before the logarithm, the linear range's width, the level, or the names."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.detail if self.kind == "total" else (self.name,)

    @property
    def is_size(self) -> bool:
        return self.kind in ("log", "linear", "total")

    def of(self, params: Params) -> float:
        if self.kind == "active":
            return (self.name in params) - self.centre
        if self.kind == "total":
            total = sum(params[name] for name in self.detail if is_number(params.get(name)))
            return math.log1p(max(total, 0)) - self.centre
        if self.name not in params:
            return 0.0
        value = params[self.name]
        if self.kind == "level":
            return float(hashable(value) == self.detail) - self.centre
        if not is_number(value):
            return 0.0
        if self.kind == "linear":
            return float(min(max((value - self.centre) / self.detail, -8), 8))
        shifted = value + self.detail
        return min(max(math.log(shifted) - self.centre, -16), 16) if shifted > 0 else -16


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e100


def with_ones(matrix: Floats) -> Floats:
    return np.column_stack([np.ones(len(matrix)), matrix])


class Encoding:
    """A number enters by its logarithm, as a size does, and as it is, as an exponent does."""

    def __init__(self, rows: Sequence[Params], cut_short: Mask, target: Floats) -> None:
        """A row that is `cut_short` may lack parameters only because its trial got no further.

        Where there are many columns, those stay that explain most of `target`.
        """
        whole = [row for row, is_cut in zip(rows, cut_short, strict=True) if not is_cut]
        self.features: list[Feature] = []
        self._levels: dict[str, set[Hashable] | None] = {}
        """The values that the columns can tell apart; None for any number."""
        for name in sorted({name for row in rows for name in row}):
            values = [row[name] for row in rows if name in row]
            levels = dict.fromkeys(map(hashable, values))
            if any(name not in row for row in whole):
                self.features.append(Feature(name, "active", len(values) / len(rows)))
            if len(levels) > 1 and all(map(is_number, values)):
                self.features += _of_numbers(name, np.array(values, dtype=np.float64))
                self._levels[name] = None
                continue
            self._levels[name] = set(levels)
            if 1 < len(levels) <= _MOST_LEVELS:
                seen = list(map(hashable, values))
                shown = list(levels)[len(levels) == 2 :]
                self.features += [
                    Feature(name, "level", seen.count(level) / len(seen), level) for level in shown
                ]
        self.features += _totals(rows, list(self._levels))
        if len(self.features) > _MOST_COLUMNS:
            self.features = [self.features[at] for at in _best_columns(self.matrix(rows), target)]

    def matrix(self, rows: Sequence[Params]) -> Floats:
        cells = [[feature.of(row) for feature in self.features] for row in rows]
        return np.array(cells, dtype=np.float64).reshape(len(rows), len(self.features))

    def columns_of(self, name: str) -> Mask:
        return np.array([name in feature.names for feature in self.features], dtype=np.bool_)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for feature in self.features for name in feature.names))

    def is_new(self, params: Params) -> bool:
        """Whether it has a parameter or a choice of which nothing has been seen."""
        return any(
            (levels := self._levels.get(name, set())) is not None and hashable(value) not in levels
            for name, value in params.items()
        )


def _of_numbers(name: str, values: Floats) -> list[Feature]:
    low, levels = values.min(), np.unique(values)
    linear = Feature(name, "linear", float(values.mean()), float(np.ptp(values)) / 2 or 1)
    if low < 0 or len(levels) < 2:
        return [linear]
    shift = 0.0 if low else float(levels[1])
    log = Feature(name, "log", float(np.log(values + shift).mean()), shift)
    return [log, linear] if len(levels) > 2 else [log]


def _totals(rows: Sequence[Params], names: list[str]) -> list[Feature]:
    """Whole numbers whose names differ only in an index, as the layers' widths do, add up."""
    families: dict[str, list[str]] = {}
    for name in names:
        if all(type(row.get(name, 0)) is int for row in rows):
            families.setdefault(re.sub(r"\d+", "*", name), []).append(name)
    raw = [Feature(key, "total", 0.0, tuple(one)) for key, one in families.items() if one[1:]]
    return [replace(one, centre=fmean(map(one.of, rows))) for one in raw]


def _best_columns(matrix: Floats, target: Floats) -> list[int]:
    """Columns one at a time, each for what those before it leave unexplained."""
    left, rest = target - target.mean(), matrix - matrix.mean(0)
    chosen: list[int] = []
    damping = 0.1 * (rest**2).sum(0) + 1e-9
    for _ in range(_MOST_COLUMNS):
        sizes = (rest**2).sum(0) + damping
        gains = (left @ rest) ** 2 / sizes
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        unit = rest[:, best] / math.sqrt(sizes[best])
        left, rest = left - unit * (unit @ left), rest - np.outer(unit, unit @ rest)
    return sorted(chosen)
