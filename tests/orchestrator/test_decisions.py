"""The driver's decisions, with no process in sight."""

import random

import pytest

from freshsweep.config import Settings
from freshsweep.model.record import Memory
from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.decide import bad_gpus
from freshsweep.orchestrator.decide.admission import Placement
from freshsweep.orchestrator.decide.hints import Usage
from freshsweep.orchestrator.decide.packing import Packer
from freshsweep.orchestrator.decide.retry import Circumstances, Streak, next_step
from freshsweep.orchestrator.pool.ray import sizing
from freshsweep.orchestrator.pool.ray.sizing import Node, Shape
from freshsweep.orchestrator.state import Flight, SupervisorState
from freshsweep.system import machine
from freshsweep.trials.oom import exhausted_by
from freshsweep.wire.messages import CudaUse, Ended, Failure, Pulse, Result
from freshsweep.workers.supervisor import cards, deaths
from freshsweep.workers.supervisor.spares import Spares

GIB = 1 << 30


def ended(outcome="complete", seconds=1.0, peak=None, exhausted=None, **fields):
    failure = None if outcome in ("complete", "pruned") else Failure("RuntimeError", "no")
    memory = Memory(gpu_peak_reserved_bytes=peak)
    cuda = CudaUse(("uuid",) if peak else ())
    result = Result(outcome, None, failure, exhausted, duration_s=seconds, memory=memory, cuda=cuda)
    return Ended((0, 1), result, **fields)


@pytest.mark.parametrize(
    ("end", "circumstances", "step"),
    [
        (ended(), {}, "finish"),
        (ended("error"), {}, "finish"),
        (ended("timeout"), {}, "finish"),
        (ended("crashed"), {}, "retry"),
        (ended("crashed"), {"retries_left": 0}, "finish"),
        (ended(void=True), {"retries_left": 0}, "again"),
        (ended("oom", exhausted="gpu"), {"shared_node": True}, "finish"),
        (ended("oom", exhausted="gpu", shared=True), {"retries_left": 0}, "gpu"),
        (ended("oom", exhausted="gpu"), {"reused_worker": True}, "gpu"),
        (ended("oom", exhausted="gpu", shared=True), {"alone": "gpu"}, "finish"),
        (ended("oom", exhausted="host"), {"shared_node": True}, "node"),
        (ended("oom", exhausted="host"), {"shared_node": True, "alone": "node"}, "finish"),
        (ended("oom", exhausted="cap"), {"shared_node": True}, "finish"),
    ],
)
def test_what_follows_an_attempt(end, circumstances, step):
    assert next_step(end, Circumstances(**{"retries_left": 1} | circumstances)) == step


def test_only_the_same_failure_makes_a_streak():
    streak = Streak()
    outcomes = ["error", "error", "invalid", "error", "complete", "error", "error", "error"]
    lengths = [streak.add(ended(outcome).result, counts=True) for outcome in outcomes]
    assert lengths == [1, 2, 1, 1, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("error", "exhausted"),
    [
        (RuntimeError("CUDA error: out of memory"), "gpu"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), "gpu"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"), "gpu"),
        (RuntimeError("CUDA driver error: out of memory"), "gpu"),
        (ExceptionGroup("ranks", [ValueError(), RuntimeError("CUDA out of memory.")]), "gpu"),
        (MemoryError(), "host"),
        (OSError(12, "Cannot allocate memory"), "host"),
        (RuntimeError("CUDA error: device-side assert triggered"), None),
        (ValueError("the memory bank is out of range"), None),
    ],
)
def test_out_of_memory_is_known_in_its_many_forms(error, exhausted):
    assert exhausted_by(error) == exhausted


def test_a_ranks_complaint_about_a_peer_gives_way_to_the_peers_own_failure():
    echo = Result("error", failure=Failure("RuntimeError", "Connection closed by peer"))
    verdict = deaths.verdict({0: echo, 1: deaths.crashed(-11, "")})
    assert (verdict.outcome, verdict.failure.kind) == ("crashed", "SIGSEGV")


def test_someone_elses_gpu_memory_is_named():
    card = cards.Occupancy(80 * GIB, 29 * GIB, {1_000_001: GIB, 1_000_002: 50 * GIB})
    assert "pid 1000002 holds 50" in cards.strangers(card, {1_000_001})
    assert cards.strangers(card, {1_000_001, 1_000_002}) == ""
    assert "50" in cards.strangers(cards.Occupancy(80 * GIB, 30 * GIB, {}), set())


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


def supervisor(number, running=0, node="a"):
    state = SupervisorState(number, node, (str(number),), slots=4, ready=True)
    state.running = {(n, 1): Flight(None, None) for n in range(running)}
    return state


def test_a_trial_that_needs_a_whole_card_drains_one_and_does_not_starve():
    busy, calm, large = supervisor(0, 3), supervisor(1, 1), Flight(None, None, alone="gpu")
    placement = Placement([busy, calm], None)
    assert placement.for_another_attempt(large) is None
    assert placement.for_new_trial() is busy
    calm.running.clear()
    assert Placement([busy, calm], None).for_another_attempt(large) is calm
    calm.running[9, 2] = large
    assert Placement([calm], None).for_new_trial() is None


def test_a_failure_that_follows_its_trial_elsewhere_blames_no_gpu():
    here, there = both = supervisor(0), supervisor(1)
    doctor, flight, failure = bad_gpus.Health(), Flight(None, None), ended("error").result
    there.trusted = True
    assert doctor.wants_second_opinion(flight, failure, here, both)
    assert Placement(both, None).for_another_attempt(flight) is there
    assert not doctor.wants_second_opinion(flight, failure, there, both)
    assert not doctor.wants_second_opinion(Flight(None, None), failure, here, both)
    assert (here.strikes, here.doubts) == (0, 0)


@pytest.mark.parametrize("seed", range(20))
def test_requests_fill_the_free_room_and_never_pass_it(seed):
    draw = random.Random(seed)
    shape, units = Shape(draw.randint(1, 3), draw.choice([0, 0, 1, 2])), draw.randint(0, 200)
    nodes = [Node(str(n), 100, 8, draw.randint(0, 100), draw.randint(0, 8)) for n in range(4)]
    nodes.append(Node("head", 0, 0, 0, 0))
    requests = sizing.requests_for_free_room(nodes, shape, units)
    room = 0
    for node in nodes:
        mine = [request for request in requests if request.node == node.id]
        assert sum(request.cpus for request in mine) <= node.free_cpus
        assert sum(request.gpus for request in mine) <= node.free_gpus
        room += min(
            node.free_cpus // shape.cpus, node.free_gpus // shape.gpus if shape.gpus else 999
        )
    assert sum(request.units for request in requests) == min(units, room)


def test_few_trials_are_spread_over_the_nodes():
    nodes = [Node(name, 8, 0, 8, 0) for name in "abc"]
    assert [r.node for r in sizing.requests_for_free_room(nodes, Shape(1, 0), 3)] == ["a", "b", "c"]


def test_the_cgroups_quota_and_slurms_allocation_limit_the_cpus(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    assert machine.usable_cpus() == 64
    (tmp_path / "cpu.max").write_text("800000 100000\n")
    assert machine.usable_cpus() == 8
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert machine.usable_cpus() == 3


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


def test_the_hint_names_the_setting_that_would_help():
    def hint(end, utilization, **settings):
        usage = Usage()
        for _ in range(5):
            usage.add_attempt(end)
            usage.add_pulse(Pulse(gpu_room_bytes=80 * GIB, gpu_utilization=utilization))
        return usage.hint(Settings(**settings), can_reuse=True)

    assert "per_gpu=auto" in hint(ended(seconds=60, peak=GIB), 0.1)
    assert "isolation=audited" in hint(ended(seconds=0.1, overhead_s=0.3), None)
    assert hint(ended(seconds=60, peak=GIB), 0.9) is None
    assert hint(ended(seconds=60, peak=50 * GIB), 0.1) is None
    assert hint(ended(seconds=0.1, overhead_s=0.3), None, isolation="audited") is None


def test_the_formula_of_seeds_never_changes():
    assert derive_seed(0, "trial", 0) == 1725501518
