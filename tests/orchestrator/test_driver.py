"""The real loop, with supervisors that follow a script."""

import logging
import pickle
import re
import signal
import time

import optuna
import pytest

import freshsweep
from freshsweep.config import Settings
from freshsweep.errors import Interrupted
from freshsweep.orchestrator import supervisors
from freshsweep.orchestrator.decide.retry import MOST_LOSSES
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.opening import open_study
from freshsweep.orchestrator.pool.interface import Arrived, News
from freshsweep.orchestrator.study.ledger import Ledger
from freshsweep.orchestrator.work import Work, carry_out
from freshsweep.views.terminal.live import LiveDisplay
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.calls import ReportStep, ShouldPrune
from freshsweep.wire.messages import Call, Down, Ended, Imported, Reply, Stop, Task


class ScriptedCluster:
    """Each wait gives the next turn: a list of news, or a function that makes one."""

    is_cluster = True

    def __init__(self, *turns):
        self.turns, self.orders, self.shunned, self.wanted = list(turns), [], [], []

    def start(self, plan):
        pass

    def close(self):
        pass

    def want(self, units):
        self.wanted.append(units)

    def send(self, supervisor, order):
        self.orders.append((supervisor, order))

    def dismiss(self, supervisor, shun=None):
        self.shunned += [shun] * bool(shun)

    def wait(self):
        turn = self.turns.pop(0)
        return [News(*news) for news in (turn() or [] if callable(turn) else turn)]

    def sent(self, kind):
        return [(to, order.key) for to, order in self.orders if isinstance(order, kind)]


def joins(number, code=None, slots=1):
    return [(number, Arrived(f"node-{number}", (), slots)), (number, Imported(code or {}))]


def completes(supervisor, attempt, value, number=0, **fields):
    return (supervisor, Ended((number, attempt), Result("complete", (value,), **fields)))


@pytest.fixture
def study():
    return optuna.create_study()


@pytest.fixture
def sweep(study, tmp_path):
    def sweep(pool, trials=1, parts=1, callbacks=(), **keys):
        goal, settings = Goal(trials, callbacks=callbacks), Settings(**{"retries": 0} | keys)
        with LiveDisplay(bar=False) as display, open_study(study, tmp_path, display, 0) as run:
            carry_out(Work("a:b", settings, tmp_path, goal, parts=parts), run, pool)
        assert not pool.turns, "the run ended early"
        return freshsweep.records(study)

    return sweep


def logged(folder):
    """The log's entries, without their times."""
    return re.split(r"(?m)^\d{4}-[\d :,-]{18} ", (folder / "driver.log").read_text())[1:]


def test_a_late_result_from_a_node_that_was_given_up_is_ignored(sweep):
    late = [completes(0, 1, 1.0), completes(0, 2, 1.0), completes(1, 1, 1.0)]
    pool = ScriptedCluster(joins(0), [(0, Down("gone")), *joins(1)], late, [completes(1, 2, 2.0)])
    (record,) = sweep(pool)
    assert record.values == [2.0]
    assert [attempt.end for attempt in record.history] == ["lost", "complete"]


def test_a_trial_that_takes_down_every_supervisor_ends_as_crashed(sweep):
    turns = [turn for n in range(MOST_LOSSES) for turn in (joins(n), [(n, Down("gone"))])]
    (record,) = sweep(ScriptedCluster(*turns))
    assert (record.outcome, record.attempts) == ("crashed", MOST_LOSSES) and record.code


def test_a_supervisor_that_falls_silent_is_named_and_then_replaced(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisors, "QUIET_WAIT_S", 0.1)
    monkeypatch.setattr(supervisors, "SILENT_S", 0.5)

    def until_it_is_given_up():
        if "Lost the supervisor" not in "".join(logged(tmp_path)):
            pool.turns.insert(0, until_it_is_given_up)
            return time.sleep(0.02)
        monkeypatch.undo()
        return joins(1)

    pool = ScriptedCluster(joins(0), until_it_is_given_up, [completes(1, 2, 2.0)])
    assert [attempt.end for attempt in sweep(pool)[0].history] == ["lost", "complete"]
    assert "Waiting for the supervisor on node node-0" in "".join(logged(tmp_path))


@pytest.mark.parametrize(
    ("outcome", "failure", "attempts"),
    [
        ("timeout", Failure("Timeout", "the trial ran past trial_timeout"), 1),
        ("invalid", Failure("InvalidValue", "the trial's value is NaN"), 1),
        ("oom", Failure("OutOfMemoryError", "CUDA driver error: out of memory"), 1),
        ("error", Failure("ValueError", "no"), 1),
        ("error", Failure("RuntimeError", "CUDA error: uncorrectable ECC error encountered"), 2),
        ("error", Failure("CommandFailed", "status 1", "No CUDA GPUs are available"), 2),
        ("crashed", Failure("SIGSEGV", ""), 2),
    ],
)
def test_only_a_crash_or_a_hardware_error_gets_a_second_opinion(sweep, outcome, failure, attempts):
    def fails():
        supervisor, key = pool.sent(Task)[-1]
        return [(supervisor, Ended(key, Result(outcome, failure=failure)))]

    pool = ScriptedCluster([*joins(0), *joins(1)], *[fails] * attempts)
    (record,) = sweep(pool)
    assert (record.outcome, len(dict(pool.sent(Task)))) == (outcome, attempts)


@pytest.mark.parametrize("room", [{"slots": 2}, {"slots": 9, "parallel": 2}])
def test_a_trial_is_proposed_only_when_it_can_start(sweep, study, room):
    counts = []

    def counting(*news):
        return lambda: counts.append(len(study.trials)) or news

    ends = [counting(completes(0, 1, 0.0, number)) for number in range(4)]
    pool = ScriptedCluster(counting(*joins(0, slots=room["slots"])), *ends)
    sweep(pool, trials=4, parallel=room.get("parallel", "auto"))
    assert counts == [0, 2, 3, 4, 4]


def test_an_attempt_of_two_parts_starts_and_ends_as_one(sweep, study):
    def nothing_has_started():
        assert (pool.orders, study.trials, pool.wanted[-1]) == ([], [], 2)
        return joins(1)

    asks = [(rank, Call((0, 1), rank, 5, pickle.dumps(ShouldPrune()), True)) for rank in (1, 0)]
    ends = [completes(1, 1, 9.0)], [completes(0, 1, 1.0)]
    pool = ScriptedCluster(joins(0), nothing_has_started, asks, *ends)
    (record,) = sweep(pool, parts=2)
    rank_of = {to: order.rank for to, order in pool.orders if isinstance(order, Task)}
    assert record.values == [{0: 1.0, 1: 9.0}[min(rank_of, key=rank_of.get)]]
    assert sorted(rank_of.values()) == [0, 1] and len(record.ranks) == 2
    replies = {to: order.rank for to, order in pool.orders if isinstance(order, Reply)}
    assert replies == rank_of and not pool.sent(Stop)


def test_a_part_that_fails_stops_the_other(sweep):
    failed = Ended((0, 1), Result("error", failure=Failure("ValueError", "no")))
    pool = ScriptedCluster([*joins(0), *joins(1)], [(1, failed)], [(0, failed)])
    assert sweep(pool, parts=2)[0].error == "ValueError: no"
    assert pool.sent(Stop) == [(0, (0, 1))]
    assert pool.orders[-1][1].result.failure == failed.result.failure


def test_a_lost_part_stops_the_other_and_the_trial_runs_again_once_that_has_ended(sweep):
    def obeys():
        assert (pool.sent(Stop), len(pool.sent(Task))) == ([(0, (0, 1))], 2)
        return [(0, Ended((0, 1), pool.orders[-1][1].result))]

    ends = [completes(0, 2, 1.0), completes(2, 2, 1.0)]
    pool = ScriptedCluster([*joins(0), *joins(1)], [(1, Down("gone")), *joins(2)], obeys, ends)
    assert [attempt.end for attempt in sweep(pool, parts=2)[0].history] == ["lost", "complete"]


@pytest.mark.parametrize("ray_dies_too", [False, True])
def test_deaths_that_come_with_a_signal_are_nobodys_fault(sweep, study, tmp_path, ray_dies_too):
    def slurm_ends_the_job():
        signal.raise_signal(signal.SIGTERM)
        if ray_dies_too:
            raise freshsweep.Halted("The sweep has lost its Ray.")
        return [(0, Ended((0, 1), Result("crashed", failure=Failure("SIGTERM", ""))))]

    with pytest.raises(Interrupted):
        sweep(ScriptedCluster(joins(0), slurm_ends_the_job))
    (record,) = freshsweep.records(study)
    assert (record.state, record.history[0].end) == ("WAITING", "interrupted")
    assert logged(tmp_path)[-2:] == ["Trial 0 put back\n", "Run stopped: SIGTERM\n"]


def test_a_signal_during_the_last_callback_is_not_lost(sweep, study):
    pool = ScriptedCluster(joins(0), [completes(0, 1, 1.0)])
    with pytest.raises(Interrupted):
        sweep(pool, callbacks=[lambda *_: signal.raise_signal(signal.SIGTERM)])
    assert study.best_value == 1.0


def test_a_signal_as_the_pool_closes_is_not_lost(sweep):
    pool, signals = ScriptedCluster(joins(0), [completes(0, 1, 1.0)]), [signal.SIGTERM]
    pool.close = lambda: signals and signal.raise_signal(signals.pop())
    with pytest.raises(Interrupted):
        sweep(pool)


@pytest.fixture
def cut_short(sweep, monkeypatch):
    """A run of two trials at once, whose driver dies or is stopped when they have started."""

    def cut_short(*news, dies=True):
        def end():
            raise Interrupted(signal.SIGINT)

        pool = ScriptedCluster(joins(0, slots=2), list(news), end)
        with monkeypatch.context() as patch, pytest.raises(Interrupted):
            if dies:
                patch.setattr(Ledger, "put_back", lambda *_: None)
            sweep(pool, trials=2)
        return [key for _, key in pool.sent(Task)]

    return cut_short


def test_a_trial_under_which_every_driver_dies_runs_alone_and_is_given_up(sweep, cut_short):
    assert [cut_short() for _ in range(2)] == [[(0, 1), (1, 1)], [(0, 2), (1, 2)]]
    assert [cut_short() for _ in range(3)] == [[(0, 3)], [(0, 4)], [(0, 5)]]
    guilty, neighbour = sweep(ScriptedCluster(joins(0), [completes(0, 3, 1.0, 1)]), trials=2)
    assert (guilty.outcome, neighbour.outcome) == ("crashed", "complete")
    assert "died 5 times" in guilty.error and "host_memory" in guilty.error


@pytest.mark.parametrize("dies", [False, True])
def test_interruptions_and_deaths_between_which_it_gets_further_never_count(cut_short, dies):
    for attempt in range(1, 9):
        report = pickle.dumps(ReportStep(1.0, attempt))
        reports = [(0, Call((number, attempt), 0, 1, report, False)) for number in (0, 1)]
        assert cut_short(*reports * dies, dies=dies) == [(0, attempt), (1, attempt)]


def test_a_standing_doubt_is_said_once(sweep, capfd):
    ends = [[completes(0, 1, 0.0, number, doubts=("No profiler.",))] for number in range(2)]
    sweep(ScriptedCluster(joins(0), *ends), trials=2)
    assert capfd.readouterr().err.count("No profiler.") == 1


def test_the_log_tells_a_trials_life_and_is_apart_from_the_callers_logging(sweep, tmp_path):
    down = Down("postgresql://me:hunter2@db/x went away\n2026-01-01 00:00:00,000 Trial 9 forged")
    pool = ScriptedCluster(joins(0), [(0, down), *joins(1)], [completes(1, 2, 2.0)])
    logging.disable()
    try:
        sweep(pool)
    finally:
        logging.disable(logging.NOTSET)
    entries = logged(tmp_path)
    assert [entry.strip() for entry in entries if entry.startswith("Trial")] == [
        "Trial 0 proposed",
        "Trial 0 queued",
        "Trial 0 running: attempt 1 on supervisor 0",
        "Trial 0 queued: its supervisor was lost",
        "Trial 0 running: attempt 2 on supervisor 1",
        "Trial 0 finished: complete",
    ]
    assert "Supervisor 0 down: postgresql://me:***@db/x" in "".join(entries)
    assert "hunter2" not in "".join(entries) and entries[-1] == "Run done\n"


def test_an_unforeseen_error_is_in_the_log_with_its_traceback(sweep, tmp_path):
    with pytest.raises(ZeroDivisionError):
        sweep(ScriptedCluster(joins(0), lambda: 1 / 0))
    assert "Traceback" in logged(tmp_path)[-1] and "ZeroDivisionError" in logged(tmp_path)[-1]
