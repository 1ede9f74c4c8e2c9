"""The real loop, with supervisors that follow a script."""

from contextlib import nullcontext

import optuna

import freshsweep
from freshsweep.config import Settings
from freshsweep.orchestrator.decide.retry import MOST_LOSSES
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.pool.ray.nodes import Nodes
from freshsweep.orchestrator.pool.ray.protocol import Arrived
from freshsweep.orchestrator.run import Run, Work
from freshsweep.storage.locks import ProcessLock
from freshsweep.views.terminal.live import LiveDisplay
from freshsweep.wire.messages import Down, Ended, Imported, Result


class ScriptedCluster:
    is_cluster = True

    def __init__(self, *turns):
        self.turns, self.sent, self.shunned = list(turns), [], []

    def want(self, units):
        pass

    def send(self, supervisor, task):
        self.sent.append((supervisor, task.key))

    def dismiss(self, supervisor, shun=None):
        self.shunned += [shun] * bool(shun)

    def wait(self):
        return self.turns.pop(0)


def joins(number, code=None):
    return [(number, Arrived(f"node-{number}", (), 1)), (number, Imported(code or {}))]


def completes(supervisor, attempt, value):
    return (supervisor, Ended((0, attempt), Result("complete", (value,))))


def one_trial(pool, folder):
    study = optuna.create_study()
    run = Run(study, ProcessLock(study), LiveDisplay(bar=False), seed=0)
    with run.entered():
        settings = Settings(retries=0)
        run.do(Work("a:b", settings, folder, folder, Goal(1), pool=lambda _: nullcontext(pool)))
    return freshsweep.records(study)[0]


def test_a_late_result_from_a_node_that_was_given_up_is_ignored(tmp_path):
    late = [completes(0, 1, 1.0), completes(0, 2, 1.0), completes(1, 1, 1.0)]
    pool = ScriptedCluster(joins(0), [(0, Down("gone")), *joins(1)], late, [completes(1, 2, 2.0)])
    record = one_trial(pool, tmp_path)
    assert record.values == [2.0]
    assert [attempt.end for attempt in record.history] == ["lost", "complete"]


def test_a_trial_that_takes_down_every_supervisor_ends_as_crashed(tmp_path):
    turns = [turn for n in range(MOST_LOSSES) for turn in (joins(n), [(n, Down("gone"))])]
    record = one_trial(ScriptedCluster(*turns), tmp_path)
    assert (record.outcome, record.attempts) == ("crashed", MOST_LOSSES)


def test_a_node_with_other_code_is_named_and_gets_no_trial(tmp_path):
    (tmp_path / "train.py").write_text("")
    stale = {str(tmp_path / "train.py"): "0123"}
    pool = ScriptedCluster(joins(0, stale), joins(1), [completes(1, 1, 0.0)])
    assert one_trial(pool, tmp_path).attempts == 1
    assert pool.sent == [(1, (0, 1))]
    assert "node-0" in pool.shunned[0] and "train.py" in pool.shunned[0]


def test_a_node_that_cannot_see_the_project_is_ruled_out():
    assert "cannot see /project" in Nodes("CPU").objection({}, ["/project"])
