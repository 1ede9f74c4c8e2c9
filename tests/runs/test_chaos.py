from tests.support.chaos import Chaos
from tests.support.family import ROLES


def test_random_kills_lose_nothing(tmp_path):
    chaos = Chaos(tmp_path, "sqlite:///study.db", seed=0)
    assert set(chaos.run(kills=len(ROLES)).values()) == {0}
    assert set(chaos.killed) == set(ROLES)
