import random

from freshsweep.orchestrator.decide.packing import Packer
from tests.support.messages import GIB, ended


def pack(seconds_at, peak_of=lambda: GIB, rounds=60):
    packer, widths = Packer(), []
    for _ in range(rounds):
        widths.append(width := packer.allowed(80 * GIB))
        for _ in range(width):
            packer.learn(ended(seconds=seconds_at(width), peak=peak_of()), width, most=16)
    return widths


def test_packing_grows_until_throughput_stops_rising():
    widths = pack(lambda width: max(1, width / 8))
    assert widths[:5] == [1, 2, 4, 8, 16]
    assert widths.count(8) > 50


def test_packing_stays_at_one_where_a_trial_fills_the_card_with_work():
    assert pack(lambda width: width).count(1) > 50


def test_packing_plans_for_the_large_peaks():
    sizes = random.Random(0)
    assert set(pack(lambda width: 1, lambda: sizes.choice([GIB, 30 * GIB]))[5:]) == {2}
