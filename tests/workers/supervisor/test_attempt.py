"""An attempt's limits and endings, on a clock that the test moves."""

import os
import signal
from types import SimpleNamespace

import pytest

from freshsweep.model.record import Memory
from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.messages import Task
from freshsweep.wire.node_messages import Released
from freshsweep.workers.supervisor import attempt as attempt_module
from freshsweep.workers.supervisor.attempt import GRACE_S, LocalAttempt
from freshsweep.workers.supervisor.handles import WorkerHandle
from tests.support.messages import GIB, plan

COMPLETE, FAILED = Result("complete", (1.0,)), Result("error", failure=Failure("ValueError", "no"))


@pytest.fixture
def begun(tmp_path, monkeypatch):
    """Makes an attempt whose ranks have begun. `after` gives the signals that time brings."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(attempt_module, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def begun(count=1, **keys):
        signals = []
        template = SimpleNamespace(kill=lambda *order: signals.append(order))
        workers = [WorkerHandle(rank, template, None, None) for rank in range(count)]
        log = TrialFiles(tmp_path, 0).open_log(1)
        attempt = LocalAttempt(plan(tmp_path, **keys), Task((0, 1), 0, b""), workers, log, 0)

        def after(seconds):
            clock.now += seconds
            signals.clear()
            attempt.enforce(clock.now)
            return signals

        for rank in range(count):
            attempt.begin(rank, 100)
        return attempt, after

    return begun


def test_past_its_time_it_gets_term_and_its_last_words_do_not_count(begun):
    attempt, after = begun(trial_timeout=10)
    assert after(9.9) == []
    assert after(0.2) == [(0, signal.SIGTERM)]
    attempt.take(0, COMPLETE)
    assert attempt.end().result.outcome == "timeout"


def test_a_worker_that_ignores_term_is_killed(begun):
    attempt, after = begun(trial_timeout=10)
    after(10)
    assert after(GRACE_S / 2) == []
    assert after(GRACE_S / 2) == [(0, signal.SIGKILL)]
    attempt.exited(0, -signal.SIGKILL)
    assert attempt.end().result.outcome == "timeout"


def test_its_clock_stops_while_the_driver_is_away(begun):
    attempt, after = begun(trial_timeout=10)
    after(5)
    attempt.asked()
    assert after(30) == after(30) == []
    attempt.answered()
    assert after(4) == []
    assert after(2) == [(0, signal.SIGTERM)]


def test_a_result_stands_when_the_worker_then_hangs_or_is_stopped(begun):
    attempt, after = begun(trial_timeout=10)
    attempt.take(0, COMPLETE)
    attempt.impose(FAILED)
    assert after(0) == [(0, signal.SIGTERM)]
    attempt.exited(0, -signal.SIGTERM)
    assert attempt.end().result.values == (1.0,)


@pytest.mark.parametrize(("first", "wait_s"), [(FAILED, 0), (Result("pruned"), GRACE_S)])
def test_the_first_rank_to_end_badly_ends_the_others(begun, first, wait_s):
    attempt, after = begun(3)
    attempt.take(1, first)
    assert not wait_s or after(wait_s / 2) == []
    assert after(wait_s / 2) == [(0, signal.SIGTERM), (2, signal.SIGTERM)]
    for rank in (0, 2):
        attempt.exited(rank, -signal.SIGTERM)
    result = attempt.end().result
    assert (result.outcome, len(result.measured.ranks)) == (first.outcome, 3)


def test_its_slot_is_free_once_the_worker_holds_nothing_or_has_exited(begun):
    attempt, _ = begun()
    (worker,) = attempt.workers
    worker.released = Released(reusable=False, clean=False)
    assert not attempt.is_over
    worker.released = Released(reusable=False, clean=True)
    assert attempt.is_over
    worker.released, worker.status = None, 0
    assert attempt.is_over


@pytest.mark.parametrize(
    ("cap", "signum"), [("host_memory", signal.SIGKILL), ("gpu_memory", signal.SIGTERM)]
)
def test_a_poll_that_finds_it_over_a_cap_ends_it(begun, cap, signum):
    attempt, after = begun(**{cap: "1MiB"})
    attempt.workers[0].pid = os.getpid()
    attempt.measure({os.getpid(): 9 * GIB})
    assert after(0) == [(0, signum)]
    result = attempt.end().result
    assert (result.outcome, result.exhausted) == ("oom", cap.replace("memory", "cap"))
    assert cap in result.failure.message
    assert result.measured.memory.gpu_peak_process_bytes == 9 * GIB


def test_the_workers_own_start_and_the_larger_peak_are_recorded(begun):
    attempt, _ = begun()
    attempt.take(0, COMPLETE.measuring(memory=Memory(host_start_bytes=50, host_peak_bytes=60)))
    assert attempt.end().result.measured.memory == Memory(host_start_bytes=50, host_peak_bytes=100)


def test_a_trial_that_needed_a_cold_worker_does_not_count_in_a_warm_one(begun):
    failure = Failure("RuntimeError", "Cannot re-initialize CUDA in forked subprocess")
    for warmed in (False, True):
        attempt, _ = begun()
        attempt.workers[0].warmed = warmed
        attempt.take(0, Result("error", failure=failure))
        assert attempt.end().void is warmed
