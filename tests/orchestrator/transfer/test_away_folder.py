"""A trial's folder between home and its nodes, with real files and no processes."""

import errno
import os
import pickle
import queue
import random
import shutil
from types import SimpleNamespace

import pytest

from freshsweep.orchestrator.transfer import away_folder, carrier
from freshsweep.orchestrator.transfer.away_folder import AwayFolder, GivenUp, NotWhole, Throughput
from freshsweep.system import node_store
from freshsweep.system.folder_entries import entries_of, state_of
from freshsweep.wire.calls import Rest
from freshsweep.wire.messages import Call, Descent, Down, Launch, Task
from freshsweep.wire.transfers import BringCheckpoint, BringHome, SendOut
from freshsweep.workers.files import spans, trial_folders
from freshsweep.workers.files.failures import blamed_on_a_full_disk
from freshsweep.workers.files.trial_folders import Activity, TrialFolders
from tests.support.messages import ended, plan

KEY = (3, 1)
ENDINGS = {
    "returned": BringHome(KEY),
    "raised": BringHome(KEY, has_failed=True),
    "killed": BringHome(KEY, has_failed=True, is_doubted=True),
    "crashed": BringHome(KEY, has_failed=True, is_doubted=True, runs_again=True),
}


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(spans, "BATCH_BYTES", 64)
    monkeypatch.setattr(os, "fsync", lambda file: None)
    monkeypatch.setattr(node_store, "remove_once_unheld", lambda folder: None)


class Attempt:
    def __init__(self, tmp_path, parts=1, key=KEY):
        self.sweep = tmp_path / "sweep"
        self.home = self.sweep / "trials/3"
        self.home.mkdir(parents=True, exist_ok=True)
        launch = Launch(plan(self.sweep), {"TMPDIR": str(tmp_path)}, "node")
        self.key, self.nodes = key, [TrialFolders(launch) for _ in range(parts)]
        self.folder = AwayFolder(self.sweep, key, self.nodes, Throughput())

    def start(self):
        self.folder.send_out()
        self.away = [
            node.placed(Task(self.key, 0, b"", is_away=True)).folder for node in self.nodes
        ]
        self.nodes[0].activity = lambda key: Activity([os.getpid()])
        return self.away[0]

    def report(self, allowed_s=0.05):
        return self.folder.bring_checkpoint(allowed_s, lambda: None)

    def after_a_read(self, action, part=0):
        read = self.nodes[part].read
        self.nodes[part].read = lambda *batch: (read(*batch), action())[0]


def contents(folder):
    return {
        name: (folder / name).read_text() if entry.kind == "file" else entry.target or None
        for name, entry in entries_of(folder).items()
    }


def fill(folder, **files):
    for name, text in files.items():
        (folder / name).write_text(text)


def scramble(folder, rng):
    for _ in range(6):
        folders = [name for name, entry in entries_of(folder).items() if entry.kind == "folder"]
        path = folder / rng.choice(["", *folders]) / rng.choice(["a", "b c", "é\udcff", ".d"])
        kind = rng.choice(["file", "file", "folder", "link", "nothing"])
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.is_symlink() or kind != "file":
            path.unlink(missing_ok=True)
        if kind == "file":
            path.write_text(str(rng.random()) * rng.randrange(12))
            path.chmod(rng.choice([0o755, 0o600]))
        elif kind == "folder":
            path.mkdir()
        elif kind == "link":
            path.symlink_to(rng.choice(["missing", "/no/such/place"]))


@pytest.mark.parametrize("seed", range(4))
def test_home_follows_any_changes_and_the_next_attempt_starts_from_them(tmp_path, seed):
    attempt, rng = Attempt(tmp_path), random.Random(seed)
    away = attempt.start()
    for _ in range(6):
        scramble(away, rng)
        assert attempt.report() == 0 and contents(attempt.home) == contents(away)
    entries, left = entries_of(away), contents(away)
    attempt.folder.drop()
    again = Attempt(tmp_path, key=(3, 2))
    assert again.start() == away, "checkpoints hold the folder's path"
    assert contents(away) == left and os.listdir(attempt.home.parent) == ["3"]
    for name, entry in entries.items():
        assert entries_of(away)[name][:4] == entry[:4], "sizes, modes and times"


def test_only_what_has_changed_travels_and_only_if_there_is_time(tmp_path):
    attempt = Attempt(tmp_path)
    fill(attempt.home, base="x" * 1000)
    fill(attempt.home, **{"log.txt": "output"})
    away, reads = attempt.start(), []
    assert os.listdir(away) == ["base"]
    attempt.after_a_read(lambda: reads.append(1))
    fill(away, small="y")
    assert attempt.report() == 0 and len(reads) == 1
    with open(away / "large", "wb") as file:
        file.truncate(200_000_000)
    assert attempt.report(allowed_s=1.0) == pytest.approx(2.0, rel=0.01) and len(reads) == 1
    assert sorted(os.listdir(attempt.home)) == ["base", "log.txt", "small"]


@pytest.fixture
def saved(tmp_path):
    """Its first checkpoint is home."""
    attempt = Attempt(tmp_path)
    fill(attempt.start(), model="1" * 200, optimizer="1" * 200)
    attempt.report()
    attempt.whole = contents(attempt.home)
    return attempt


def test_a_file_that_is_open_holds_the_whole_folder_back_unless_it_is_a_stream(saved):
    away = saved.away[0]
    fill(away, model="2" * 200)
    with open(away / "optimizer", "w"), pytest.raises(NotWhole, match="optimizer"):
        saved.report(allowed_s=0.0)
    assert contents(saved.home) == saved.whole
    with open(away / "metrics.csv", "w") as table, open(away / "notes", "a") as notes:
        saved.after_a_read(lambda: [print(1, file=file, flush=True) for file in (table, notes)])
        assert saved.report() == 0
    assert contents(saved.home)["model"] == "2" * 200


def lose_the_node():
    raise ConnectionError


@pytest.mark.parametrize("fault", ["rewritten", "lost", "abandoned"])
def test_a_version_that_does_not_arrive_whole_changes_nothing(saved, fault):
    fill(away := saved.away[0], model="2" * 200, optimizer="2" * 200)
    action, error = {
        "rewritten": (lambda: fill(away, model="3" * 200), (NotWhole, ValueError)),
        "lost": (lose_the_node, ConnectionError),
        "abandoned": (saved.folder.abandon, GivenUp),
    }[fault]
    saved.after_a_read(action)
    with pytest.raises(error):
        saved.report()
    assert contents(saved.home) == saved.whole and os.listdir(saved.home.parent) == ["3"]


@pytest.mark.parametrize(
    ("ending", "model", "expected"),
    [
        ("returned", "half", {"model": "half", "dump": "new"}),
        ("raised", "2" * 200, {"model": "2" * 200, "dump": "new"}),
        ("raised", "2" * 199, {"model": "2" * 199, "dump": "new"}),
        ("raised", "half", {"model.unfinished": "half", "dump": "new"}),
        ("killed", "2" * 200, {"model.unfinished": "2" * 200, "dump": "new"}),
        ("crashed", "2" * 200, {}),
    ],
)
def test_an_attempt_that_may_have_been_saving_replaces_no_whole_file(
    saved, ending, model, expected
):
    fill(saved.away[0], model=model, dump="new")
    remark = saved.folder.bring_last(ENDINGS[ending])
    assert contents(saved.home) == saved.whole | expected
    assert bool(remark) == ("model" not in expected)


def test_a_crash_costs_nothing_that_was_saved_by_the_last_report(saved):
    fill(away := saved.away[0], model="2" * 200, optimizer="shorter")
    saved.nodes[0].reported[KEY] = state_of(entries_of(away))
    fill(away, **{"train.log": "one more line"})
    assert saved.folder.bring_last(ENDINGS["crashed"]) == ""
    assert contents(saved.home) == contents(away)


def test_a_trial_that_never_reports_keeps_what_it_saved_before_it_crashed(tmp_path):
    for number, (saves, expected) in enumerate([("1111", "1111"), ("2222", "2222"), ("3", "2222")]):
        attempt = Attempt(tmp_path, key=(3, number + 1))
        fill(attempt.start(), model=saves)
        attempt.folder.bring_last(BringHome(KEY, has_failed=True, runs_again=True))
        assert contents(attempt.home) == {"model": expected}
        attempt.folder.drop()


def test_a_trials_own_log_travels_under_another_name(tmp_path):
    attempt = Attempt(tmp_path)
    fill(attempt.home, **{"log.txt": "output", "log.trial.txt": "epoch 1"})
    with open(attempt.start() / "log.txt", "a") as log:
        log.write(", epoch 2")
    attempt.report()
    assert contents(attempt.home) == {"log.txt": "output", "log.trial.txt": "epoch 1, epoch 2"}


def test_a_text_file_that_stays_open_is_taken_for_a_log(saved, monkeypatch):
    monkeypatch.setattr(away_folder, "_OPEN_AS_A_LOG_S", 0)
    with open(saved.away[0] / "stdout.txt", "w"):
        assert saved.report(allowed_s=60) == 0
    assert "stdout.txt" in contents(saved.home)


def test_a_trial_that_fails_on_its_nodes_full_disk_is_blocked(tmp_path, monkeypatch):
    failed, complete = ended("error"), ended()
    assert blamed_on_a_full_disk(failed, tmp_path, "gpu-02") is failed
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    assert blamed_on_a_full_disk(complete, tmp_path, "gpu-02") is complete
    blocked = blamed_on_a_full_disk(failed, tmp_path, "gpu-02")
    assert blocked.is_blocked and "on gpu-02 lies in" in blocked.result.failure.message


def test_the_parts_of_an_attempt_come_home_together_from_the_same_report(tmp_path, monkeypatch):
    attempt = Attempt(tmp_path, parts=2)
    fill(attempt.home, shard0="1", shard1="1", both="1", old="1")
    attempt.start()
    (first, second), reports = attempt.away, [2, 1]
    for index, node in enumerate(attempt.nodes):
        node.activity = lambda key, index=index: Activity([], [reports[index]])
    monkeypatch.setattr(away_folder, "_FIRST_REPORT_S", 0)
    fill(first, shard0="2", both="first")
    (first / "old").unlink()
    with pytest.raises(NotWhole):
        attempt.report(allowed_s=0.0)
    fill(second, shard1="2", both="second")
    reports[1] = 2
    assert attempt.report() == 0
    assert contents(attempt.home) == {"shard0": "2", "shard1": "2", "both": "first"}


def test_a_link_is_never_written_through_and_names_the_drivers_paths(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    fill(outside, model="not the trial's")
    attempt = Attempt(tmp_path)
    away = attempt.start()
    (away / "out").symlink_to(outside)
    (away / "model").symlink_to(outside / "model")
    (away / "best").symlink_to(away / "model")
    attempt.report()
    assert contents(attempt.home)["best"] == "model"
    for name in ("out", "model"):
        (away / name).unlink()
    (away / "out").mkdir()
    fill(away, **{"out/model": "mine", "model": "mine"})
    attempt.folder.bring_last(ENDINGS["returned"])
    assert contents(attempt.home) == contents(away)
    assert contents(outside) == {"model": "not the trial's"}
    attempt.folder.drop()
    assert not away.exists()


def carried(attempt, *orders):
    told = queue.SimpleQueue()
    carry = carrier.Carrier(attempt.sweep, told.put)
    for order in orders:
        if callable(order):
            order()
        else:
            carry.take(order, {0: attempt.nodes[0]})
            yield told.get(timeout=60)
    yield told


def test_a_segment_starts_from_its_parent_or_not_at_all(tmp_path):
    attempt = Attempt(tmp_path)
    (parent := attempt.sweep / "trials/1").mkdir()
    fill(parent, model="parent")
    fill(attempt.home, model="an earlier attempt's", stale="")
    assert next(carried(attempt, SendOut(KEY, (0,), Descent(1, True)))).failure is None
    assert contents(attempt.nodes[0].placed(Task(KEY, 0, b"", is_away=True)).folder) == {
        "model": "parent"
    }
    attempt.folder.drop()
    failure = next(carried(attempt, SendOut((3, 2), (0,), Descent(2, True)))).failure
    assert "The files of trial 2 cannot be copied" in failure.result.failure.message
    assert isinstance(next(carried(attempt, SendOut(KEY, (7,), None))).failure, Down)


def test_a_full_disk_at_home_blocks_the_trial_and_keeps_its_files(saved, monkeypatch):
    def write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk():
        fill(saved.away[0], model="2" * 200)
        monkeypatch.setattr(trial_folders.Staging, "write", write)

    saved.nodes[0].drop(KEY)
    orders = SendOut(KEY, (0,), None), fill_the_disk, ENDINGS["returned"]
    _, answer, _ = carried(saved, *orders)
    assert answer.failure.is_blocked and "Make room" in answer.failure.result.failure.message
    assert contents(saved.home) == saved.whole


def test_a_file_that_is_always_open_is_named_and_the_trial_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(carrier, "_NEVER_WHOLE_S", -1)
    attempt, call = Attempt(tmp_path), Call(KEY, 0, 7, pickle.dumps(Rest(0.01)), True, "rest")
    fill(attempt.home, **{"data.h5": ""})
    steps = carried(attempt, SendOut(KEY, (0,), None), BringCheckpoint(KEY, call))
    next(steps)
    attempt.nodes[0].activity = lambda key: Activity([os.getpid()])
    with open(attempt.nodes[0].placed(Task(KEY, 0, b"", is_away=True)).folder / "data.h5", "w"):
        reply, told = steps
    assert reply.id == 7 and pickle.loads(reply.payload)[0] > 0.01
    assert "data.h5 is open for writing" in told.get(timeout=60).text
