"""Which parameters explain peak memory, and which rule best predicts running out of it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freshsweep.model.record import TrialRecord
from freshsweep.views.text import format_value, shorten

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

FEWEST_TRIALS = 6
LEAST_SHARE = 0.02
MOST_CAUSES = 4
MOST_CATEGORIES = 32
MOST_FACTORS = 8
CHANCE = 0.05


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

    def spell(self, value: float) -> str:
        if self.categories is not None:
            return shorten(self.categories[int(value)], 60)
        return _spell_number(value)


def _spell_number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e15 else format_value(value)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e100


def columns(records: Sequence[TrialRecord]) -> list[Column]:
    """The parameters that vary over the records."""
    found = []
    for name in dict.fromkeys(name for record in records for name in record.params):
        given = {i: r.params[name] for i, r in enumerate(records) if name in r.params}
        categories = None
        if not all(map(_is_number, given.values())):
            categories = sorted(set(map(format_value, given.values())))
            if len(categories) > MOST_CATEGORIES:
                continue
            given = {i: categories.index(format_value(value)) for i, value in given.items()}
        values = np.array([given.get(i, math.nan) for i in range(len(records))], dtype=np.float64)
        if len(np.unique(values)) > 1:
            found.append(Column(name, values, categories))
    return found


@dataclass(frozen=True)
class Cause:
    column: Column
    share: float
    """Of the variance in log(peak), beyond what the causes before it explain."""


def memory_causes(params: Sequence[Column], sizes: Floats) -> list[Cause]:
    """Forward selection for a least-squares fit of log(peak).

    A sampler narrows every parameter at once, so all of them correlate with memory. Taking them one
    at a time, each against what is still unexplained, keeps the bystanders out.
    """
    target = np.log(sizes + max(sizes.max() / 100, 1))
    total = unexplained = float(((target - target.mean()) ** 2).sum())
    design = np.ones((len(target), 1))
    waiting = {index: _terms(column) for index, column in enumerate(params)}
    causes: list[Cause] = []
    while len(causes) < MOST_CAUSES and unexplained > LEAST_SHARE * total:
        fits = []
        for index, options in waiting.items():
            for terms in options:
                wider = np.column_stack([design, terms])
                weights, _, rank, _ = np.linalg.lstsq(wider, target, rcond=None)
                left = max(float(((target - wider @ weights) ** 2).sum()), total * 1e-9)
                # Extended BIC: the fit must pay for its terms, and for being the best of many.
                gain = (len(target) - rank) * math.log(unexplained / left)
                gain -= terms.shape[1] * math.log(len(target)) + 2 * math.log(4 * len(params))
                if gain > 0 and unexplained - left >= LEAST_SHARE * total:
                    fits.append((gain, index, left, wider))
        if not fits:
            break
        _, index, left, design = max(fits, key=lambda fit: fit[0])
        causes.append(Cause(params[index], (unexplained - left) / total))
        unexplained = left
        del waiting[index]
    return causes


def _terms(column: Column) -> list[Floats]:
    """The ways a parameter can enter the fit: as categories, or as a line or a parabola."""
    active = column.active
    levels = np.unique(column.values[active])
    presence = [] if active.all() else [active.astype(np.float64)]
    if column.categories is not None or len(levels) <= 2:
        return [np.column_stack([*presence, *(column.values == v for v in levels[1:])]) * 1.0]
    known = np.log(column.values[active]) if column.positive else column.values[active]
    line = np.zeros(len(active))
    line[active] = (known - known.mean()) / (known.std() or 1)
    return [np.column_stack([*presence, line]), np.column_stack([*presence, line, line**2])]


@dataclass(frozen=True)
class Rule:
    """A condition on parameters, and the trials that meet it."""

    text: str
    names: tuple[str, ...]
    holds: Mask


class _Surprise:
    """How unlikely it is that a set of trials picked blindly holds so many of the OOMs."""

    def __init__(self, oom: Mask) -> None:
        self.oom = oom
        self._log_factorial = np.append(0.0, np.cumsum(np.log(np.arange(1, len(oom) + 1))))

    def of(self, picked: NDArray[np.int64], hits: NDArray[np.int64]) -> Floats:
        """Minus the logarithm of the hypergeometric tail; 0 for no more hits than expected."""
        total, ooms = len(self.oom), int(self.oom.sum())
        chance = self._choose(ooms, hits) + self._choose(total - ooms, picked - hits)
        above = hits * total > picked * ooms
        # Each term of the tail is at most this share of the one before, which bounds their sum.
        ratio = (ooms - hits) * (picked - hits) / (hits + 1) / (total - ooms - picked + hits + 1)
        return (self._choose(total, picked) - chance + np.log1p(-ratio * above)) * above

    def of_rule(self, rule: Rule) -> float:
        picked, hits = rule.holds.sum(), (rule.holds & self.oom).sum()
        return float(self.of(np.array([picked]), np.array([hits]))[0])

    def _choose(self, n: int, k: NDArray[np.int64]) -> Floats:
        return np.asarray(
            self._log_factorial[n] - self._log_factorial[k] - self._log_factorial[n - k]
        )


def oom_rule(params: Sequence[Column], oom: Mask) -> Rule | None:
    """The best of: one condition, two conditions, or a bound on the product of two parameters.

    None where chance alone would often give as good a rule.
    """
    surprise = _Surprise(oom)
    everywhere = np.ones(len(oom), dtype=np.bool_)
    singles = [rule for column in params for rule in _conditions(column, everywhere, surprise)]
    if not singles:
        return None
    singles.sort(key=surprise.of_rule, reverse=True)
    by_name = {column.name: column for column in params}
    leading = [by_name[name] for name in dict.fromkeys(r.names[0] for r in singles)][:MOST_FACTORS]
    products = [
        Rule(rule.text, (a.name, b.name), rule.holds)
        for a, b in itertools.combinations([column for column in leading if column.positive], 2)
        for rule in _conditions(
            Column(f"{a.name} \N{MULTIPLICATION SIGN} {b.name}", a.values * b.values, None),
            everywhere,
            surprise,
        )
    ]
    pairs = [
        Rule(f"{first.text} and {second.text}", first.names + second.names, second.holds)
        for first in singles[:MOST_FACTORS]
        for column in leading
        if column.name not in first.names
        for second in _conditions(column, first.holds, surprise)
    ]
    # A family pays for its size, so that a longer rule wins only by being clearly better. A bound
    # is the best of many that overlap, so it pays too; `tries` was fitted on sweeps of pure noise.
    tries = max(math.log(len(oom) / 6), 1) ** 2
    families = (
        (singles, len(singles) * tries),
        (products, (len(singles) + len(products)) * tries),
        (pairs, (len(singles) + len(pairs) * math.sqrt(len(oom))) * tries),
    )
    scored = [(surprise.of_rule(r) - math.log(cost), r) for rules, cost in families for r in rules]
    score, best = max(scored, key=lambda pair: pair[0])
    return best if score > -math.log(CHANCE) else None


def _conditions(column: Column, among: Mask, surprise: _Surprise) -> Iterator[Rule]:
    """Each category of a parameter, or its best lower bound and its best upper bound."""
    names = (column.name,)
    among = among & column.active
    if column.categories is not None:
        for level in np.unique(column.values[among]):
            holds = among & (column.values == level)
            yield Rule(f"{column.name} = {column.spell(level)}", names, holds)
    elif among.any():
        for sign, relation in ((1, "≥"), (-1, "≤")):
            levels, level_of = np.unique(-sign * column.values[among], return_inverse=True)
            picked = np.cumsum(np.bincount(level_of))
            hits = np.cumsum(np.bincount(level_of[surprise.oom[among]], minlength=len(levels)))
            bound = float(-sign * levels[surprise.of(picked, hits).argmax()])
            holds = among & (sign * column.values >= sign * bound)
            yield Rule(f"{column.name} {relation} {column.spell(bound)}", names, holds)
