"""Student's t interval for a mean."""

import functools
import math
import statistics
from collections.abc import Sequence

from freshsweep.storage.notices.confirmations import Interval


def mean_interval(sample: Sequence[float], level: float, least_spread: float = 0.0) -> Interval:
    """Two-sided, from two values or more. The standard deviation is at least `least_spread`."""
    mean, spread = statistics.mean(sample), max(statistics.stdev(sample), least_spread)
    margin = critical_t(level, len(sample) - 1) * spread / math.sqrt(len(sample))
    return mean - margin, mean + margin


@functools.cache
def critical_t(level: float, freedom: int) -> float:
    """The t for which (-t, t) has the chance `level`."""
    low, high = 0.0, math.pi / 2
    while low < (angle := (low + high) / 2) < high:
        low, high = (angle, high) if _chance_within(angle, freedom) < level else (low, angle)
    return math.sqrt(freedom) * math.tan(angle)


def _chance_within(angle: float, freedom: int) -> float:
    """With t = sqrt(freedom) * tan(angle), the density is a power of the angle's cosine.

    Its integral is reduced by two powers at a time.
    """
    sine, cosine = math.sin(angle), math.cos(angle)
    is_odd = freedom % 2 == 1
    chance, term = (2 * angle / math.pi, 2 * sine * cosine / math.pi) if is_odd else (0.0, sine)
    for power in range(is_odd, freedom, 2):
        chance += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return chance
