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
from freshsweep.model.record import Worker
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
from freshsweep.wire.messages import (
    Assigned,
    Call,
    Down,
    Ended,
    Imported,
    Meeting,
    Reply,
    Stop,
    Task,
)


class ScriptedCluster:
    """Each wait gives the next turn: a list of news, or a function that makes one."""

    is_cluster = True

    def __init__(self, *turns):
        self.turns, self.orders, self.shunned, self.wanted = list(turns), [], [], []
        self.dismissed = []

    def start(self, plan):
        pass

    def close(self):
        pass

    def want(self, units):
        self.wanted.append(units)

    def send(self, supervisor, order):
        self.orders.append((supervisor, order))

    def dismiss(self, supervisor, shun=None):
        self.dismissed.append(supervisor)
        self.shunned += [shun] * bool(shun)

    def wait(self):
        turn = self.turns.pop(0)
        return [News(*news) for news in (turn() or [] if callable(turn) else turn)]

    def sent(self, kind):
        return [(to, order.key) for to, order in self.orders if isinstance(order, kind)]


def joins(number, code=None, slots=1, group=None):
    arrived = Arrived(f"node-{number}", (), slots, group=group)
    return [(number, arrived), (number, Imported(code or {}))]


def pair_joins(first):
    return [*joins(first, group=first), *joins(first + 1, group=first)]


def meets(supervisor, attempt=1, number=0):
    worker = Worker(id="w", node=f"node-{supervisor}", pid=1)
    return (supervisor, Assigned((number, attempt), worker, Meeting("10.0.0.1", 5)))


def completes(supervisor, attempt, value, number=0, **fields):
    return (supervisor, Ended((number, attempt), Result("complete", (value,), **fields)))


@pytest.fixture
def study():
    return optuna.create_study()


@pytest.fixture
def sweep(study, tmp_path):
    def sweep(pool, trials=1, callbacks=(), **keys):
        goal, settings = Goal(trials, callbacks=callbacks), Settings(**{"retries": 0} | keys)
        with LiveDisplay(bar=False) as display, open_study(study, tmp_path, display, 0) as run:
            carry_out(Work("a:b", settings, tmp_path, goal), run, pool)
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
        return joins(1, group=0)

    def the_second_waits_for_the_first():
        assert pool.sent(Task) == [(0, (0, 1))]
        return [meets(0)]

    asks = [(rank, Call((0, 1), rank, 5, pickle.dumps(ShouldPrune()), True)) for rank in (1, 0)]
    turns = nothing_has_started, the_second_waits_for_the_first, asks
    pool = ScriptedCluster(
        joins(0, group=0), *turns, [completes(1, 1, 9.0)], [completes(0, 1, 1.0)]
    )
    (record,) = sweep(pool, nodes=2)
    assert record.values == [1.0] and len(record.ranks) == 2
    tasks = {to: (one.rank, one.meeting) for to, one in pool.orders if isinstance(one, Task)}
    assert tasks == {0: (0, None), 1: (1, ("10.0.0.1", 5))}
    replies = {to: order.rank for to, order in pool.orders if isinstance(order, Reply)}
    assert replies == {0: 0, 1: 1} and not pool.sent(Stop)


def test_a_part_that_fails_stops_the_other(sweep):
    failed = Ended((0, 1), Result("error", failure=Failure("ValueError", "no")))
    pool = ScriptedCluster(pair_joins(0), [meets(0)], [(1, failed)], [(0, failed)])
    assert sweep(pool, nodes=2)[0].error == "ValueError: no"
    assert pool.sent(Stop) == [(0, (0, 1))]
    assert pool.orders[-1][1].result.failure == failed.result.failure


def test_a_lost_part_stops_the_other_and_the_trial_runs_again_on_a_whole_group(sweep):
    def obeys():
        assert (pool.sent(Stop), len(pool.sent(Task)), pool.dismissed) == ([(0, (0, 1))], 2, [1])
        return [(0, Ended((0, 1), pool.orders[-1][1].result))]

    def the_survivor_is_given_back():
        assert (pool.dismissed, pool.wanted[-1]) == ([1, 0], 2)
        return pair_joins(2)

    first = pair_joins(0), [meets(0)], [(1, Down("gone"))], obeys, the_survivor_is_given_back
    pool = ScriptedCluster(*first, [meets(2, 2)], [completes(2, 2, 1.0), completes(3, 2, 1.0)])
    assert [attempt.end for attempt in sweep(pool, nodes=2)[0].history] == ["lost", "complete"]


def test_a_group_is_kept_while_one_part_runs_and_given_back_whole(sweep, monkeypatch):
    def only_the_idle_group_has_gone():
        assert len(pool.dismissed) == 2 and not {*pool.dismissed} & {first(), first() + 1}
        return [completes(first(), 1, 1.0)]

    def first():
        return pool.sent(Task)[0][0]

    monkeypatch.setattr(supervisors, "IDLE_S", -1)
    turns = lambda: [meets(first())], lambda: [completes(first() + 1, 1, 1.0)]
    pool = ScriptedCluster([*pair_joins(0), *pair_joins(2)], *turns, only_the_idle_group_has_gone)
    assert sweep(pool, nodes=2)[0].outcome == "complete"


class PairsWithABadNode(ScriptedCluster):
    """`bad` crashes at once. The other pair ends a trial only when all else waits."""

    def __init__(self, bad):
        super().__init__()
        self.bad, self.news, self.slow = bad, [*pair_joins(0), *pair_joins(2)], []

    def send(self, supervisor, order):
        number, attempt = order.key
        if isinstance(order, Stop):
            self.news.append((supervisor, Ended(order.key, order.result)))
        elif order.rank == 0:
            self.news.append(meets(supervisor, attempt, number))
        elif self.bad in (supervisor, supervisor - 1):
            crash = Result("crashed", failure=Failure("SIGSEGV", ""))
            self.news.append((self.bad, Ended(order.key, crash)))
        else:
            self.slow += [
                completes(one, attempt, 1.0, number) for one in (supervisor - 1, supervisor)
            ]

    def wait(self):
        news, self.news = self.news, []
        if not news:
            news, self.slow = self.slow, []
        assert news, "the sweep hangs"
        return [News(*one) for one in news]


@pytest.mark.parametrize("bad", [0, 1])
def test_a_node_that_fails_its_group_is_left_out_and_its_partner_is_not(sweep, bad):
    records = sweep(pool := PairsWithABadNode(bad), trials=8, nodes=2)
    assert {record.outcome for record in records} == {"complete"}
    assert pool.dismissed[:2] == [0, 1]
    assert [text.split()[1] for text in pool.shunned] == [f"node-{bad}"]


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
