"""Trials that somebody else finishes, and the heartbeats that tell them not to."""

import threading

import optuna
import pytest
from optuna.storages import RDBStorage, RetryFailedTrialCallback, fail_stale_trials
from optuna.trial import TrialState

import freshsweep
from freshsweep.config import Settings
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.inbox import Timer
from freshsweep.orchestrator.work import Work, carry_out
from freshsweep.storage import replica
from freshsweep.wire.messages import Down, Ended, Stop, Task
from tests.orchestrator.test_driver import ScriptedCluster, completes, joins
from tests.support.waiting import until

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::optuna.exceptions.ExperimentalWarning"
)
FAIL = TrialState.FAIL
ON_SQLITE = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)


@pytest.fixture
def sweep(hold, tmp_path, monkeypatch):
    """The driver saves after each turn of the script, and at no other time."""
    monkeypatch.setattr(replica, "_LONGEST_UNSEEN_S", 0)

    def sweep(study, pool, trials, callbacks=()):
        with hold(study) as run:
            run.inbox.take = lambda pool: [*pool.wait(), Timer.SAVE]
            goal = Goal(trials, callbacks=callbacks)
            carry_out(Work("a:b", Settings(), tmp_path, goal), run, pool)
        assert not pool.turns
        return freshsweep.records(run.study)

    return sweep


@pytest.fixture
def outside(storage):
    return optuna.create_study(study_name="a", storage=storage)


def tells(study, *args, then=(), **keys):
    return lambda: study.tell(*args, **keys) and then


def test_a_trial_that_is_failed_from_outside_is_stopped(storage, outside, sweep, notes):
    def obeys():
        assert pool.sent(Stop) == [(0, (0, 1))]
        return [(0, Ended((0, 1), pool.orders[-1][1].result))]

    turns = tells(outside, 0, state=FAIL), [], obeys, [completes(0, 1, 2.0, 1)]
    pool, seen = ScriptedCluster(joins(0), *turns), []
    failed, after = sweep(storage, pool, 2, [lambda _, trial: seen.append(trial.state.name)])
    assert (failed.state, failed.outcome, failed.history[0].end) == ("FAIL", "error", "interrupted")
    assert "outside" in failed.error and after.values == [2.0] and seen == ["FAIL", "COMPLETE"]
    assert [note for note in notes if "outside" in note] == [
        "Trial 0 was set to FAIL from outside, so it is stopped."
    ]


def test_a_result_never_replaces_one_that_came_just_before(either_optuna, storage, outside, sweep):
    pool = ScriptedCluster(joins(0), tells(outside, 0, 7.0, then=[completes(0, 1, 1.0)]))
    (record,) = sweep(storage, pool, 1)
    assert (record.outcome, record.values, record.user_attrs) == ("complete", [7.0], {})


@ON_SQLITE
def test_a_queued_trial_that_is_failed_does_not_run_again(storage, outside, sweep):
    pool = ScriptedCluster(joins(0), [(0, Down("gone"))], tells(outside, 0, state=FAIL))
    assert [attempt.end for attempt in sweep(storage, pool, 1)[0].history] == ["lost"]


@pytest.mark.parametrize("storage", ["sqlite", "journal"], indirect=True)
def test_a_waiting_trial_that_is_failed_never_starts(storage, outside, sweep, monkeypatch):
    def fails():
        storage.set_trial_state_values(outside.trials[0]._trial_id, FAIL)
        return joins(0)

    monkeypatch.setattr(replica.Replica, "notice_finished", lambda self: None)
    outside.enqueue_trial({})
    pool = ScriptedCluster(fails, [], [completes(0, 1, 1.0, 1)])
    assert [record.state for record in sweep(storage, pool, 2)] == ["FAIL", "COMPLETE"]
    assert pool.sent(Task) == [(0, (1, 1))]


@ON_SQLITE
@pytest.mark.parametrize("by", ["callback", "thread"])
def test_the_drivers_own_process_may_fail_a_trial(outside, sweep, by):
    def fail_the_other(study, trial):
        if trial.number == 0 and by == "callback":
            study.tell(1, state=FAIL)
        elif trial.number == 0:
            (thread := threading.Thread(target=tells(study, 1, state=FAIL))).start()
            thread.join()

    pool = ScriptedCluster(joins(0, slots=2), [completes(0, 1, 0.0)], [completes(0, 1, 1.0, 1)])
    records = sweep(outside, pool, 2, [fail_the_other])
    assert [(r.state, r.values) for r in records] == [("COMPLETE", [0.0]), ("FAIL", None)]
    assert pool.sent(Stop) == [(0, (1, 1))]


@ON_SQLITE
def test_a_run_that_stops_does_not_put_a_failed_trial_back(storage, outside, sweep):
    with pytest.raises(ZeroDivisionError):
        sweep(storage, ScriptedCluster(joins(0), lambda: outside.tell(0, state=FAIL) and 1 / 0), 1)
    assert outside.trials[0].state == FAIL


@pytest.fixture
def beating(tmp_path):
    retry = RetryFailedTrialCallback()
    return RDBStorage(
        f"sqlite:///{tmp_path}/db",
        heartbeat_interval=1,
        grace_period=600,
        failed_trial_callback=retry,
    )


def sql(storage, statement):
    with storage.engine.begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.scalars().all() if result.returns_rows else None


AGE = "UPDATE trial_heartbeats SET heartbeat = '2000-01-01 00:00:00'"
FRESH = "SELECT trial_id FROM trial_heartbeats WHERE heartbeat > '2001'"


def test_a_stale_trial_is_failed_and_retried_as_in_optuna(beating, sweep):
    dead = optuna.create_study(study_name="a", storage=beating).ask()
    params = {"x": dead.suggest_float("x", 0, 1)}
    beating.record_heartbeat(dead._trial_id)
    sql(beating, AGE)
    records = sweep(beating, ScriptedCluster(joins(0), [completes(0, 1, 1.0, 1)]), 1)
    assert [(r.state, r.params) for r in records] == [("FAIL", params), ("COMPLETE", params)]


def test_our_trials_have_heartbeats_while_the_driver_is_busy(beating, sweep):
    def busy():
        assert sql(beating, FRESH) == [1]
        sql(beating, AGE)
        until(lambda: sql(beating, FRESH))
        return [completes(0, 1, 1.0)]

    assert sweep(beating, ScriptedCluster(joins(0), busy), 1)[0].state == "COMPLETE"
    until(lambda: "freshsweep-heartbeats" not in [thread.name for thread in threading.enumerate()])


def test_the_retry_of_a_trial_of_ours_has_a_record_of_its_own(beating, sweep):
    outside = optuna.create_study(study_name="a", storage=beating)

    def fails():
        outside.tell(0, state=FAIL)
        beating.failed_trial_callback(outside, outside.trials[0])
        return [completes(0, 1, 1.0)]

    sweep(beating, ScriptedCluster(joins(0), fails), 1)
    records = sweep(beating, ScriptedCluster(joins(0), [completes(0, 1, 1.0, 1)]), 1)
    assert [(r.state, r.attempts) for r in records] == [("FAIL", 1), ("COMPLETE", 1)]


def test_a_callback_can_fail_stale_trials(beating, hold):
    with hold(beating) as run:
        beating.record_heartbeat(beating.create_new_trial(run.mirror.held.study_id))
        sql(beating, AGE)
        fail_stale_trials(run.study)
        assert [trial.state.name for trial in run.study.trials] == ["FAIL", "WAITING"]
