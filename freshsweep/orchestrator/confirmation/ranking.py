"""Who leads on the new seeds, and whether that is more than luck.

The first two are known only once the values are in. So the interval of their difference is one of
a family, with one for each pair and objective, and all of those hold together at `LEVEL`.
"""

import math
import statistics
from collections.abc import Sequence

from freshsweep.model.standings import sign_of
from freshsweep.model.sweep import Direction
from freshsweep.orchestrator.confirmation.student import mean_interval
from freshsweep.storage.notices.confirmations import Candidate, Confirmation, Lead, Verdict

LEVEL = 0.95
_ROUNDING = 1e-6
"""Of a few operations on float32, relative to the value."""


def judge(
    candidates: Sequence[Candidate],
    directions: Sequence[Direction],
    seeds: Sequence[int],
    trials: int,
    folder: str,
) -> Confirmation:
    """`candidates` are in the sweep's order, which settles a tie."""
    candidates = list(map(_with_means, candidates))
    compared, shared = _comparable(candidates)
    rankings = [_ranked(compared, shared, *objective) for objective in enumerate(directions)]
    leads = []
    if len(compared) > 1:
        level = 1 - (1 - LEVEL) / (math.comb(len(compared), 2) * len(directions))
        leads = [_lead(ranked, shared, at, level) for at, ranked in enumerate(rankings)]
    numbers = [one.number for one in rankings[0]]
    return Confirmation(
        seeds=list(seeds),
        level=LEVEL,
        candidates=[*rankings[0], *(one for one in candidates if one.number not in numbers)],
        compared=numbers,
        shared_seeds=len(shared),
        leads=leads,
        trials=trials,
        folder=folder,
    )


def _with_means(candidate: Candidate) -> Candidate:
    samples = list(zip(*(run.values for run in candidate.runs if run.values), strict=True))
    means = [statistics.mean(sample) for sample in samples]
    intervals = [mean_interval(sample, LEVEL) for sample in samples if len(sample) > 1]
    return candidate.model_copy(update={"means": means or None, "intervals": intervals or None})


def _comparable(candidates: Sequence[Candidate]) -> tuple[list[Candidate], list[int]]:
    """Those who fail most are left out, until the rest share over half of the seeds that any
    completed. Gives them, and the places of the seeds that they share."""
    completed = {
        one.number: {at for at, run in enumerate(one.runs) if run.values} for one in candidates
    }
    possible = len(set().union(*completed.values()))
    left = [one for one in candidates if completed[one.number]]
    while left:
        shared = set.intersection(*(completed[one.number] for one in left))
        if 2 * len(shared) > possible or len(left) == 1:
            return left, sorted(shared)
        left.remove(min(reversed(left), key=lambda one: len(completed[one.number])))
    return [], []


def _sample(candidate: Candidate, shared: Sequence[int], objective: int) -> list[float]:
    return [values[objective] for at in shared if (values := candidate.runs[at].values)]


def _ranked(
    compared: Sequence[Candidate], shared: Sequence[int], objective: int, direction: Direction
) -> list[Candidate]:
    sign = sign_of(direction)
    return sorted(compared, key=lambda one: sign * statistics.mean(_sample(one, shared, objective)))


def _lead(ranked: Sequence[Candidate], shared: Sequence[int], objective: int, level: float) -> Lead:
    leader, runner_up, *_ = ranked
    first, second = _sample(leader, shared, objective), _sample(runner_up, shared, objective)
    sign = 1 if statistics.mean(first) >= statistics.mean(second) else -1
    gaps = [sign * (ours - theirs) + 0.0 for ours, theirs in zip(first, second, strict=True)]
    noise = _ROUNDING * max(map(abs, [*first, *second]))
    pairs = ((leader, first), (runner_up, second))
    drift = max(abs(value - one.before[objective]) for one, sample in pairs for value in sample)
    ignores_seed = len(shared) > 1 and drift <= noise
    interval = None
    verdict: Verdict = "unclear"
    if len(shared) > 1:
        # Coarse values, such as accuracies on a small set, can differ by the same amount on a few
        # seeds by chance. So the gaps vary at least as much as rounding two values makes them.
        least_spread = drift if ignores_seed else _step([*first, *second], noise) / math.sqrt(6)
        interval = mean_interval(gaps, level, least_spread)
        verdict = "ahead" if interval[0] > 0 else "unclear" if any(gaps) else "tied"
    return Lead(
        leader=leader.number,
        runner_up=runner_up.number,
        by=max(statistics.mean(gaps), 0.0),
        interval=interval,
        verdict=verdict,
        ignores_seed=ignores_seed,
    )


def _step(values: Sequence[float], noise: float) -> float:
    """The largest step of which all their differences are multiples, by Euclid's method."""
    step = 0.0
    for value in values:
        rest = abs(value - values[0])
        while rest > noise:
            step, rest = rest, abs(math.remainder(step, rest))
    return max(step, noise)
