import math
import random

import pytest

from freshsweep.config import Settings
from freshsweep.model.record import Memory
from freshsweep.orchestrator.decide.growth_advice import GrowthWatch
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.calls import Rising

MIB = 1 << 20


def findings(sizes, steps=None, memory="gpu", result=Result("complete"), room=None):  # noqa: B008
    watch = GrowthWatch()
    watch.hear(Rising(memory, room, None))
    for step, size in zip(steps or range(len(sizes)), sizes, strict=True):
        size = int((500 + size) * MIB)
        watch.add("", step, (0.0, size, None) if memory == "host" else (0.0, None, size))
    return watch.findings(result, Settings())


RISING = {
    "steadily": lambda i, n, rng: 10 * i,
    "under noise": lambda i, n, rng: 10 * i + rng.uniform(0, n),
    "after warm-up": lambda i, n, rng: 10 * i + 3000 * min(i, 2),
    "past something large": lambda i, n, rng: 10 * i + 20 * n * (i > 0.6 * n),
    "in stairs": lambda i, n, rng: 2 * n * (5 * i // n),
    "from halfway": lambda i, n, rng: 10 * max(0, i - n // 2),
}
STEADY = {
    "noise": lambda i, n, rng: rng.uniform(0, 200),
    "warm-up": lambda i, n, rng: 900 * min(i, 3),
    "a cache that is full": lambda i, n, rng: 10 * min(i, 0.7 * n),
    "a cache that is hit more and more": lambda i, n, rng: 900 * (1 - math.exp(-2 * i / n)),
    "a list that each epoch empties": lambda i, n, rng: 10 * (i % (n // 2)),
    "two things that are made once": lambda i, n, rng: 300 * (i > n // 3) + 300 * (i > 2 * n // 3),
}


@pytest.mark.parametrize("count", [20, 1000])
@pytest.mark.parametrize("shape", RISING)
def test_a_rise_is_found_with_its_pace(shape, count):
    rng = random.Random(0)
    [finding] = findings([RISING[shape](i, count, rng) for i in range(count)])
    assert finding.bytes == pytest.approx(10 * MIB, rel=0.15)


@pytest.mark.parametrize("count", [8, 20, 1000])
@pytest.mark.parametrize("shape", STEADY)
def test_what_is_no_growth(shape, count):
    rng = random.Random(0)
    assert findings([STEADY[shape](i, count, rng) for i in range(count)]) == []


def test_the_pace_is_for_a_step_and_the_card_is_full_when_the_peak_reaches_it():
    peaks = Memory(
        gpu_peak_allocated_bytes=2000 * MIB,
        gpu_peak_reserved_bytes=2100 * MIB,
        gpu_peak_process_bytes=2700 * MIB,
    )
    result = Result("complete").measuring(memory=peaks)
    [finding] = findings(range(0, 1000, 100), range(0, 500, 50), result=result, room=8192 * MIB)
    assert "2 MiB a step" in finding.detail
    assert f"the card (8 GiB) is full at step {450 + (8192 - 2600) // 2:,}" in finding.detail


def test_folds_of_uneven_length_are_compared_with_each_other():
    points = [
        (100 * fold, e) for fold, epochs in enumerate([9, 3, 4, 2, 20]) for e in range(epochs)
    ]
    [finding] = findings(*zip(*points, strict=True))
    assert "100 MiB a fold" in finding.detail


def test_the_host_needs_more_than_the_gpu_where_no_variable_explains_it():
    assert findings(range(30), memory="gpu") and not findings(range(30), memory="host")
