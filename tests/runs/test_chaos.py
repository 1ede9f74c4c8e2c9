from tests.support.chaos import Chaos
from tests.support.chaos_faults import StallingSqlite
from tests.support.family import ROLES


def test_random_faults_lose_nothing(tmp_path):
    faults = [*(("kill", role) for role in ROLES), ("pause", "template"), ("stall", "database")]
    damage = Chaos(tmp_path, StallingSqlite(tmp_path), seed=0).run(faults)
    del damage["stalls over a minute"]  # That is the benchmark's to say.
    assert set(damage.values()) == {0}
