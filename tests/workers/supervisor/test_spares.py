from freshsweep.workers.supervisor.spares import Spares
from tests.support.messages import GIB, ended


def test_spares_start_cuda_only_for_short_trials_on_a_roomy_card():
    def warms(*history):
        spares = Spares(can_warm=True)
        for end in history:
            spares.learn(end)
        return spares.wanted(1, 80 * GIB)[1] is not None

    assert warms(ended(peak=GIB))
    assert not warms() and not warms(ended())
    assert not warms(ended(peak=GIB, seconds=600)) and not warms(ended(peak=60 * GIB))
    assert not warms(ended("oom", exhausted="gpu"), ended(peak=GIB))
