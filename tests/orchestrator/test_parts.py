"""The driver and attempts whose folders are on their nodes, with a scripted pool."""

import pickle

import pytest

from freshsweep.orchestrator.pool.interface import Arrived
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.calls import ReportStep
from freshsweep.wire.messages import Call, Down, Ended, Imported, Output, Reply, Task
from freshsweep.wire.relocation import Sight
from freshsweep.wire.transfers import Abandon, BringCheckpoint, BringHome, SendOut, Transferred
from freshsweep.workers.files.failures import folder_failure
from tests.orchestrator import test_driver
from tests.orchestrator.test_driver import completes, joins, meets

study, sweep = test_driver.study, test_driver.sweep
FIRST, SECOND = (0, 1), (0, 2)


class Away(test_driver.ScriptedCluster):
    def transfer(self, order):
        self.orders.append((None, order))

    def steps(self):
        return [(type(order), order.key) for _, order in self.orders]


def blind(number, group=None):
    arrived = Arrived(f"node-{number}", (), 1, sight=Sight(False, False), group=group)
    return [(number, arrived), (number, Imported({}))]


def done(key, **fields):
    return [(None, Transferred(key, **fields))]


def test_a_trial_starts_once_its_folder_is_out_and_finishes_once_that_is_home(
    sweep, study, tmp_path
):
    def is_not_finished():
        assert not study.trials[0].state.is_finished() and pool.wanted[-1] == 1
        return done(FIRST, remark="A remark.")

    rest = Call(FIRST, 0, 7, b"", True, "rest")
    runs = [(0, Output(FIRST, b"output\n")), (0, Output(None, b"import\n")), (0, rest)]
    ends = [(None, rest.reply(b"")), completes(0, 1, 1.0)]
    pool = Away(blind(0), done(FIRST), runs, ends, [], is_not_finished)
    assert sweep(pool)[0].values == [1.0]
    kinds = [SendOut, Task, BringCheckpoint, Reply, BringHome, Abandon]
    assert pool.steps() == [(kind, FIRST) for kind in kinds]
    assert (tmp_path / "trials/0/log.txt").read_text() == "output\nfreshsweep: A remark.\n"
    assert (tmp_path / "import.log").read_text() == "import\n"


@pytest.mark.parametrize("loss", [[(0, Down("gone"))], done(FIRST, failure=Down("no answer"))])
def test_a_result_whose_folder_is_lost_does_not_count_and_late_news_is_ignored(
    sweep, tmp_path, loss
):
    late = [*done(FIRST), (0, Output(FIRST, b"late")), (0, Call(FIRST, 0, 1, b"", True, "rest"))]
    again = [completes(0, 2, 2.0), completes(1, 2, 2.0)]
    turns = [completes(0, 1, 1.0)], [*loss, *blind(1)], late, done(SECOND), again, done(SECOND)
    pool = Away(blind(0), done(FIRST), *turns)
    (record,) = sweep(pool)
    assert (record.values, [one.end for one in record.history]) == ([2.0], ["lost", "complete"])
    assert pool.steps()[3:5] == [(Abandon, FIRST), (SendOut, SECOND)]
    assert "late" not in (tmp_path / "trials/0/log.txt").read_text()


@pytest.mark.parametrize("own", [None, Failure("ValueError", "its own")])
def test_a_folder_that_cannot_come_home_fails_a_trial_that_had_not_failed(sweep, own):
    result = Result("error", failure=own) if own else Result("complete", (1.0,))
    failure = folder_failure(FIRST, "It cannot be read", PermissionError("model"))
    pool = Away(blind(0), done(FIRST), [(0, Ended(FIRST, result))], done(FIRST, failure=failure))
    assert sweep(pool)[0].error == str(own or failure.result.failure)


def test_if_one_part_cannot_see_the_folder_none_works_in_it(sweep):
    def meet():
        return [meets(next(to for to, order in pool.orders if isinstance(order, Task)))]

    ends = [completes(0, 1, 1.0), completes(1, 1, 1.0)]
    pool = Away([*joins(0, group=0), *blind(1, group=0)], done(FIRST), meet, ends, done(FIRST))
    sweep(pool, nodes=2)
    assert [order.is_away for _, order in pool.orders if isinstance(order, Task)] == [True, True]


@pytest.mark.parametrize(
    ("outcome", "retries", "is_doubted", "runs_again"),
    [
        ("error", 1, False, False),
        ("oom", 1, True, False),
        ("crashed", 0, True, False),
        ("crashed", 1, True, True),
    ],
)
def test_the_files_of_a_killed_attempt_are_doubted(sweep, outcome, retries, is_doubted, runs_again):
    report = Call(FIRST, 0, 1, pickle.dumps(ReportStep(1.0, 0)), False, "report")
    end = Ended(FIRST, Result(outcome, failure=Failure("Some", "cause")))
    again = [done(SECOND), [completes(0, 2, 1.0)], done(SECOND)] * runs_again
    pool = Away(blind(0), done(FIRST), [(0, report), (0, end)], done(FIRST), *again)
    sweep(pool, retries=retries)
    assert pool.orders[2][1] == BringHome(FIRST, True, is_doubted, runs_again)
