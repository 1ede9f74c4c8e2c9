from freshsweep.orchestrator.decide.hints import Usage
from freshsweep.wire.messages import Pulse
from tests.support.messages import GIB, ended, plan


def test_the_hint_names_the_setting_that_would_help():
    def hint(end, utilization, **settings):
        usage = Usage()
        for _ in range(5):
            usage.add_attempt(end)
            usage.add_pulse(Pulse(gpu_room_bytes=80 * GIB, gpu_utilization=utilization))
        return usage.hint(plan(**settings))

    assert "per_gpu=auto" in hint(ended(seconds=60, peak=GIB), 0.1)
    assert "isolation=audited" in hint(ended(seconds=0.1, overhead_s=0.3), None)
    assert hint(ended(seconds=60, peak=GIB), 0.9) is None
    assert hint(ended(seconds=60, peak=50 * GIB), 0.1) is None
    assert hint(ended(seconds=0.1, overhead_s=0.3), None, isolation="audited") is None


def test_a_sweep_that_leaves_cores_idle_names_cpus():
    def hint(at_once, **settings):
        usage = Usage(most_at_once=at_once)
        for _ in range(5):
            usage.add_attempt(ended(seconds=60))
        return usage.hint(plan(**settings), cores=16)

    assert "used 2 of 16 cores, and cpus=8" in hint(2)
    assert hint(16) is None and hint(2, cpus=8) is None
