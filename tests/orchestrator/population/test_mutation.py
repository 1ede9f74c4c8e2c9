"""A child's parameters."""

import random
from collections import Counter

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from freshsweep.config import Population
from freshsweep.orchestrator.population.mutation import ChildParameters
from freshsweep.orchestrator.skipping.points import drawn
from freshsweep.storage.optuna_compat import holds

UNIT = FloatDistribution(0, 1)
CHOICES = CategoricalDistribution(["a", "b", "c", "d"])


def children(value, span, count=40, **keys):
    population = Population(size=2, generations=2, **{"resample": 0} | keys)
    return Counter(
        ChildParameters({"p": value}, population, seed)({}, "p", span) for seed in range(count)
    )


@pytest.mark.parametrize(
    ("value", "span", "moves"),
    [
        (0.5, UNIT, {0.4, 0.6}),
        (0.9, UNIT, {0.72, 1.0}),
        (1.0, UNIT, {0.8}),
        (0.0, UNIT, {0.1}),
        (-0.5, FloatDistribution(-1, 1), {-0.4, -0.6}),
        (1e-3, FloatDistribution(1e-5, 1, log=True), {8e-4, 1.2e-3}),
        (0.2, FloatDistribution(0.1, 0.5, step=0.1), {0.1, 0.3}),
        (1, IntDistribution(0, 4), {0, 2}),
        (100, IntDistribution(1, 1000, log=True), {80, 120}),
        (32, IntDistribution(16, 256, step=16), {16, 48}),
        ("b", CHOICES, {"a", "c"}),
        ("d", CHOICES, {"c"}),
    ],
)
def test_a_value_moves_by_a_factor_or_to_a_neighbour(value, span, moves):
    found = children(value, span, mutate=["p"])
    assert set(found) == moves and {type(one) for one in found} == {type(value)}


def test_only_numeric_ranges_move_unless_mutate_says_otherwise():
    assert set(children("b", CHOICES, resample=1)) == {"b"}
    assert set(children(0.5, UNIT, resample=1, mutate=["other"])) == {0.5}
    assert ChildParameters({"p": 1 / 3}, None, 0)({}, "p", UNIT) == 1 / 3


def test_resample_is_the_share_that_is_drawn_anew():
    found = children(0.5, UNIT, 400, resample=0.25)
    assert 70 < 400 - found[0.4] - found[0.6] < 130


@pytest.mark.parametrize("seed", range(4))
def test_no_line_of_mutations_leaves_its_range(seed):
    dice = random.Random(seed)
    keys = Population(size=2, generations=2, resample=0.05)
    for _ in range(30):
        low, count, step = dice.randint(-50, 50), dice.randint(1, 30), dice.choice([1, 3, 8])
        span = dice.choice(
            [
                IntDistribution(low, low + count * step, step=step),
                FloatDistribution(low / 7, low / 7 + count / 3),
                FloatDistribution(low / 10, (low + count * step) / 10, step=step / 10),
                FloatDistribution(10.0**-count, 1 / 3, log=True),
            ]
        )
        value = dice.choice([drawn(span, seed), span.high + 1, span.low - 1, "text"])
        for _ in range(20):
            value = ChildParameters({"p": value}, keys, dice.getrandbits(30))({}, "p", span)
            assert holds(span, value), (span, value)
