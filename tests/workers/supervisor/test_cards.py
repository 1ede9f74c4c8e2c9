from freshsweep.workers.supervisor import cards
from tests.support.messages import GIB


def test_someone_elses_gpu_memory_is_named():
    card = cards.Occupancy(80 * GIB, 29 * GIB, {1_000_001: GIB, 1_000_002: 50 * GIB})
    assert "pid 1000002 holds 50" in cards.strangers(card, {1_000_001})
    assert cards.strangers(card, {1_000_001, 1_000_002}) == ""
    assert "50" in cards.strangers(cards.Occupancy(80 * GIB, 30 * GIB, {}), set())
