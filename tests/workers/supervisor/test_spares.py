from freshsweep.wire.node_messages import Loaded
from freshsweep.workers.supervisor.spares import Room, Spares
from tests.support.messages import GIB, ended

ROOMY = Room(gpu_bytes=80 * GIB, host_bytes=100 * GIB, cpus=16)


def wanted(*history, loaded=None, room=ROOMY):
    spares = Spares(can_warm=True, can_import=loaded is not None)
    if loaded:
        spares.loaded(loaded)
    for end in history:
        spares.learn(end)
    return spares.wanted(1, room)


def importing(*history, room=ROOMY, **cost):
    count, warm = wanted(*history, loaded=Loaded(**{"seconds": 4.0} | cost), room=room)
    return count if warm and warm.load else 0


def test_spares_start_cuda_only_for_short_trials_on_a_roomy_card():
    def warms(*history):
        return wanted(*history)[1] is not None

    assert warms(ended(peak=GIB))
    assert not warms() and not warms(ended())
    assert not warms(ended(peak=GIB, seconds=600)) and not warms(ended(peak=60 * GIB))
    assert not warms(ended("oom", exhausted="gpu"), ended(peak=GIB))
    assert not warms(ended(void=True), ended(peak=GIB))
    assert warms(ended(void=True, clashed=True), ended(peak=GIB))


def test_spares_load_kernels_only_for_trials_that_last():
    assert wanted(ended(peak=GIB, seconds=3))[1].kernels
    assert not wanted(ended(peak=GIB, seconds=0.2))[1].kernels


def test_enough_spares_import_that_no_trial_waits():
    assert importing() == 0
    assert importing(ended(seconds=1)) == 5
    assert importing(ended(seconds=100)) == 2
    assert importing(ended(seconds=3600)) == 0
    assert importing(ended(seconds=1), may_be_ahead=False) == 0


def test_their_imports_count_against_the_card_the_host_and_the_cores():
    trial = ended(seconds=1, peak=10 * GIB)
    assert importing(trial, gpu_bytes=9 * GIB) == 2
    assert importing(trial, gpu_bytes=30 * GIB) == 0
    assert importing(ended("oom", exhausted="gpu"), trial, gpu_bytes=0) == 0
    assert importing(trial, host_bytes=10 * GIB) == 2
    assert importing(trial, cpu_s=4.0, room=Room(None, 100 * GIB, cpus=3)) == 3


def test_cuda_never_starts_before_an_import_that_a_worker_repeats():
    assert wanted(ended(peak=GIB), loaded=Loaded(4.0, may_be_ahead=False)) == (1, None)


def test_spares_hurry_only_where_cores_are_short():
    def hurried(seconds):
        return wanted(ended(seconds=seconds), loaded=Loaded(1.0, cpu_s=1.0))[1].hurried

    assert hurried(0.05) and not hurried(2.0)
