"""`keep`: whose files go, when, and what a killed driver leaves."""

import itertools
import os
import signal
import sys
import threading
import warnings

import optuna
import pytest

from freshsweep.errors import Halted, Interrupted, Refused
from freshsweep.orchestrator.folder.full_disk import advising_keep
from freshsweep.storage.lookup import find_sweep
from freshsweep.storage.replica import Replica
from freshsweep.system import file_trees
from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.attempt_result import Result
from tests.support.populations import UNIT, WithFolders, with_files
from tests.support.simulation import OOM, Job

CHECKPOINT = ["model.pt", "shards/0.pt"]


def saving(trial):
    for name in CHECKPOINT:
        (trial.dir / name).parent.mkdir(exist_ok=True)
        (trial.dir / name).write_bytes(b"." * 512)
    x = trial.params["x"]
    return OOM if x == 0.99 else 1 / 0 if x == 1 else Job(x, seconds=50 if x == 0.98 else 1)


def swept(folder, values, objective=saving, script=(), slots=1, **keys):
    sweep = WithFolders(objective, folder, script, slots=slots)
    points = [{"x": value} for value in values]
    sweep.sweep_with(space={"x": UNIT}, enqueue=points, trials=len(points), **keys)
    return sweep


@pytest.mark.parametrize(("direction", "kept"), [("minimize", [1, 3]), ("maximize", [0, 6])])
def test_only_the_best_keep_their_files_and_every_log_stays(tmp_path, direction, kept):
    sweep = swept(tmp_path, [0.5, 0.1, 1, 0.2, 0.99, 0.2, 0.7], keep=2, direction=direction)
    assert with_files(tmp_path) == kept
    assert len(list(tmp_path.glob("trials/*/log.txt"))) == 7
    assert sweep.said[-1] == "keep freed 5 KiB, the files of 5 trial(s)."


def test_nothing_goes_until_enough_better_results_are_there(tmp_path):
    assert swept(tmp_path, [1, 0.99, 0.5], keep=2).said == []
    assert with_files(tmp_path) == [0, 1, 2]


def test_the_pareto_front_keeps_its_files(tmp_path):
    class TwoValues(WithFolders):
        def _end(self, trial, result, *more):
            super()._end(trial, Result("complete", pairs[trial.number]), *more)

    pairs = [(1.0, 5.0), (3.0, 3.0), (2.0, 2.0), (5.0, 1.0), (6.0, 6.0)]
    keys = {"direction": ["minimize"] * 2, "trials": 5, "space": {"x": UNIT}}
    TwoValues(saving, tmp_path).sweep_with(keep=1, **keys)
    assert with_files(tmp_path) == [0, 2, 3]


def test_an_unfinished_trial_keeps_its_files_while_others_lose_theirs(tmp_path):
    values = [0.98, 0.5, 0.4, 0.3]
    with pytest.raises(Interrupted):
        swept(tmp_path, values, script={3: [{"action": "stop"}]}, slots=2, keep=1)
    assert {0, 2, 3} <= set(with_files(tmp_path))
    swept(tmp_path, values, keep=1)
    assert with_files(tmp_path) == [3]


def test_it_cleans_a_finished_sweep_and_nothing_that_is_not_its_trials(tmp_path):
    folder, outside = tmp_path / "sweep", tmp_path / "outside"
    swept(folder, values := [0.1, 0.2, 0.3])
    (folder / "trials/2").rename(outside)
    (folder / "trials/2").symlink_to(outside)
    (folder / "trials/1/data").symlink_to(outside)
    strangers = [folder / f"trials/{name}/model.pt" for name in ("1.old-5", "3", "9")]
    for file in strangers:
        file.parent.mkdir()
        file.touch()
    stored = find_sweep(folder).study
    stored.add_trial(optuna.create_trial(value=0.0))  # It is the best, but has no files to offer.
    swept(folder, values, keep=1)
    assert os.listdir(folder / "trials/1") == ["log.txt"]
    spared = [*strangers, *(one / n for one in (outside, folder / "trials/0") for n in CHECKPOINT)]
    assert all(file.exists() for file in spared)


def test_what_cannot_be_removed_is_named_and_the_sweep_goes_on(tmp_path, monkeypatch):
    def refuse(name, dir_fd):
        raise PermissionError(13, "Permission denied", name)

    monkeypatch.setattr(file_trees.os, "rmdir", refuse)
    sweep = swept(tmp_path, [0.3, 0.2, 0.1], keep=1)
    [warning] = [text for text in sweep.said if text.startswith("Warning")]
    assert "files of trial 0" in warning and "Permission denied: 'shards'" in warning
    assert not (tmp_path / "trials/0/model.pt").exists()


def die_at(kind, step, folder, values):
    """In a fork. A step is the moment before or after a write to the study, or before a removal.
    The two kinds are counted apart, since they happen on different threads."""
    steps, flush = itertools.count(), Replica.flush

    def count():
        if (folder / "trials/1").exists() and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted_flush(self):
        writes = bool(self._stored)
        writes and count()
        flush(self)
        writes and count()

    def audit(event, args):
        is_marking = event == "open" and args[0] == ".freshsweep-removing"
        is_removing = event in ("os.remove", "os.rmdir")
        if is_marking or (
            is_removing and threading.current_thread().name.startswith("freshsweep-keep")
        ):
            count()

    if kind == "write":
        Replica.flush = counted_flush
    else:
        sys.addaudithook(audit)
    swept(folder, values, keep=1)


@pytest.mark.parametrize("kind", ["write", "removal"])
def test_a_driver_that_is_killed_at_any_step_has_removed_only_what_is_beaten(tmp_path, kind):
    values, states = [0.5, 0.2], []
    for step in itertools.count():
        folder = tmp_path / str(step)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            if (pid := os.fork()) == 0:
                try:
                    die_at(kind, step, folder, values)
                    os._exit(0)
                finally:
                    os._exit(1)
        if (status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) == 0:
            break
        assert status == -signal.SIGKILL
        records = find_sweep(folder).read().records
        is_whole = [all((folder / f"trials/{n}/{f}").exists() for f in CHECKPOINT) for n in (0, 1)]
        assert is_whole[records[1].state == "COMPLETE"]
        assert is_whole[0] or not TrialFiles(folder, 0).has_files()
        states.append((records[1].state, TrialFiles(folder, 0).is_half_removed()))
        swept(folder, values, keep=1)
        assert with_files(folder) == [1] and (folder / "trials/0/log.txt").exists()
    if kind == "write":
        assert {state for state, _ in states} == {"RUNNING", "COMPLETE"}
    else:
        assert states == [("COMPLETE", False)] + [("COMPLETE", True)] * 4


def test_a_trial_that_fails_for_a_full_disk_names_the_key_once(tmp_path):
    def objective(trial):
        raise RuntimeError("PytorchStreamWriter failed writing file data/0: file write failed")

    [warning] = swept(tmp_path, [0.1, 0.2], objective).said
    assert "full disk" in warning and "keep=3" in warning


def test_only_a_refusal_that_speaks_of_a_full_disk_names_the_key():
    with pytest.raises(Refused, match=r"left on device\. The key keep"), advising_keep():
        raise Refused("The sweep's folder cannot be written: No space left on device")
    with pytest.raises(Halted, match=r"^Permission denied$"), advising_keep():
        raise Halted("Permission denied")
