import math

import numpy as np
import pytest
from scipy import stats

from freshsweep.orchestrator.confirmation.ranking import LEVEL, judge
from freshsweep.orchestrator.confirmation.student import critical_t
from freshsweep.storage.notices.confirmations import Candidate, Rerun


def judged(table, directions=("minimize",), before=None):
    """A row for each candidate, with a value, a list of them or None for each seed."""

    def run(value):
        if value is None:
            return Rerun(number=0, outcome="oom")
        return Rerun(number=0, outcome="complete", values=np.ravel(value).tolist())

    candidates = [
        Candidate(
            number=number,
            before=[before[number]] if before else [-99.0] * len(directions),
            runs=list(map(run, row)),
        )
        for number, row in enumerate(table)
    ]
    return judge(candidates, directions, range(len(table[0])), len(table), "confirm/1")


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 30, 999])
def test_the_critical_values_are_scipys(freedom):
    for level in (0.5, 0.95, 0.99999):
        assert critical_t(level, freedom) == pytest.approx(stats.t.ppf((1 + level) / 2, freedom))


EQUALS = {
    "three": lambda rng: rng.normal(size=(3, 5)),
    "eight": lambda rng: rng.normal(size=(8, 3)),
    "lucky seeds": lambda rng: rng.normal(size=(3, 5)) + 10 * rng.normal(size=5),
    "unequal spreads": lambda rng: rng.normal(size=(3, 5)) * [[0.1], [1], [10]],
    "skewed": lambda rng: rng.lognormal(size=(3, 5)),
    "accuracies": lambda rng: rng.binomial(20, 0.95, size=(2, 2)) / 20,
    "two objectives": lambda rng: rng.normal(size=(2, 4, 2)),
}


@pytest.mark.parametrize("draw", EQUALS.values(), ids=EQUALS)
def test_equal_configurations_are_called_different_no_more_often_than_the_level(draw):
    rng, rounds, errors = np.random.default_rng(0), 500, 0
    for table in (draw(rng) for _ in range(rounds)):
        found = judged(table, ["minimize"] * table[0][0].size)
        errors += any(lead.verdict == "ahead" for lead in found.leads)
    is_exact = (
        draw is EQUALS["two objectives"]
    )  # It uses all of the level, so chance may exceed it.
    assert errors <= (
        stats.binom.ppf(0.99, rounds, 1 - LEVEL) if is_exact else rounds * (1 - LEVEL)
    )


def test_the_interval_covers_the_true_lead_of_whichever_two_came_first():
    rng, truth = np.random.default_rng(1), np.array([0.0, 0.3, 0.6, 0.9])
    leads = [judged(truth[:, None] + rng.normal(size=(4, 5))).leads[0] for _ in range(500)]
    gaps = [(one.interval, truth[one.runner_up] - truth[one.leader]) for one in leads]
    assert np.mean([low <= gap <= high for (low, high), gap in gaps]) >= LEVEL


def test_pairing_finds_a_lead_that_is_far_smaller_than_the_luck_of_a_seed():
    rng, means = np.random.default_rng(2), np.array([[1.0], [0.0], [2.0]])
    tables = (means + 10 * rng.normal(size=5) + 0.2 * rng.normal(size=(3, 5)) for _ in range(100))
    leads = [judged(table).leads[0] for table in tables]
    assert sum((one.leader, one.verdict) == (1, "ahead") for one in leads) >= 95


def test_the_intervals_are_scipys():
    table = np.random.default_rng(3).normal(size=(3, 6))
    found = judged(table, ["maximize"])
    first, second = (table[number] for number in found.compared[:2])
    assert found.compared == list(np.argsort(-table.mean(axis=1)))
    paired = stats.ttest_rel(first, second).confidence_interval(1 - 0.05 / 3)
    assert found.leads[0].interval == pytest.approx(paired)
    alone = stats.ttest_1samp(first, 0).confidence_interval(0.95)
    assert found.candidates[0].intervals[0] == pytest.approx(alone)


def test_an_objective_that_ignores_the_seed_has_its_exact_lead():
    [lead] = judged([[0.3] * 2, [0.1] * 2], before=[0.3, 0.1]).leads
    assert (lead.leader, lead.verdict, lead.ignores_seed) == (1, "ahead", True)
    assert lead.interval == (lead.by, lead.by) and lead.by == pytest.approx(0.2)
    [tie] = judged([[0.0] * 3] * 2, before=[0.0, 0.0]).leads
    assert (tie.leader, tie.verdict, math.copysign(1, tie.by)) == (0, "tied", 1)


def test_noise_that_is_the_same_for_all_leaves_the_lead_clear():
    luck = np.random.default_rng(4).normal(size=3)
    assert judged([luck, luck + 0.01, luck + 1]).leads[0].verdict == "ahead"


def test_a_difference_in_the_last_digit_is_no_lead():
    luck = np.random.default_rng(5).uniform(1, 2, size=9)
    assert judged([luck, np.nextafter(luck, 9)]).leads[0].verdict == "unclear"


def test_one_seed_gives_no_interval():
    found = judged([[2.0], [1.0]])
    assert (found.leads[0].leader, found.leads[0].interval) == (1, None)
    assert found.leads[0].verdict == "unclear" and found.candidates[0].intervals is None


def test_failing_on_a_hard_seed_wins_nothing():
    found = judged([[1.2, 1.3, None], [1.0, 1.1, 9.0]])
    assert (found.compared, found.shared_seeds) == ([1, 0], 2)
    assert found.leads[0].by == pytest.approx(0.2)


def test_a_candidate_that_mostly_fails_is_not_ranked():
    found = judged([[0.0, None, None, None], [None] * 4, [2, 3, 2, None], [1, 2, 2, None]])
    assert (found.compared, found.shared_seeds) == ([3, 2], 3)
    assert [(one.number, one.means) for one in found.candidates[2:]] == [(0, [0.0]), (1, None)]
    assert judged([[None], [None]]).compared == []
