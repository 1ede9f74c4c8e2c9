"""A parameter's values over some trials, for charts and for sentences."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from freshsweep.model.record import TrialRecord
from freshsweep.prediction.features import Floats, Mask, is_number
from freshsweep.views.text import format_value

MOST_CATEGORIES = 32
_CUT = "\N{HORIZONTAL ELLIPSIS}"
_LONGEST_WORD = 8


@dataclass(frozen=True)
class Column:
    """One parameter over some trials: NaN where it is inactive, and an index for a category."""

    name: str
    values: Floats
    categories: list[str] | None

    @property
    def active(self) -> Mask:
        return ~np.isnan(self.values)

    @property
    def positive(self) -> bool:
        return self.categories is None and bool((self.values[self.active] > 0).all())

    @cached_property
    def _labels(self) -> list[str]:
        return distinct_labels(self.categories or [], 60)

    def spell(self, value: float) -> str:
        return spell_number(value) if self.categories is None else self._labels[int(value)]


def distinct_labels(texts: Sequence[str], limit: int) -> list[str]:
    """Different texts, shortened in such a way that they still differ."""
    labels = [_without_middle(text, limit) for text in texts]
    alike: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        alike.setdefault(label, []).append(index)
    for indexes in (indexes for indexes in alike.values() if len(indexes) > 1):
        start = _where_they_part([texts[index] for index in indexes])
        end = _where_they_part([texts[index][start:][::-1] for index in indexes])
        for index in indexes:
            rest = _CUT * bool(start) + texts[index][start : -end or None] + _CUT * bool(end)
            labels[index] = rest if len(rest) <= limit else rest[: limit - 1] + _CUT
    seen: Counter[str] = Counter()
    for index, label in enumerate(labels):
        seen[label] += 1
        if seen[label] > 1:
            labels[index] = f"{label} ({seen[label]})"
    return labels


def _where_they_part(texts: Sequence[str]) -> int:
    """The start of the word in which they first differ."""
    first, last = min(texts), max(texts)
    unlike = (i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    start = end = next(unlike, len(first))
    while start > max(end - _LONGEST_WORD, 0) and first[start - 1].isalnum():
        start -= 1
    return start


def _without_middle(text: str, limit: int) -> str:
    """Names of models and paths mostly differ near their ends."""
    head = limit // 3
    return text if len(text) <= limit else text[:head] + _CUT + text[head + 1 - limit :]


def spell_number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e15 else format_value(value)


def columns(records: Sequence[TrialRecord]) -> list[Column]:
    """The parameters that vary over the records."""
    found = []
    for name in dict.fromkeys(name for record in records for name in record.params):
        given = {i: r.params[name] for i, r in enumerate(records) if name in r.params}
        categories = None
        if not all(map(is_number, given.values())):
            categories = sorted(set(map(format_value, given.values())))
            if len(categories) > MOST_CATEGORIES:
                continue
            given = {i: categories.index(format_value(value)) for i, value in given.items()}
        values = np.array([given.get(i, math.nan) for i in range(len(records))], dtype=np.float64)
        if len(np.unique(values)) > 1:
            found.append(Column(name, values, categories))
    return found
