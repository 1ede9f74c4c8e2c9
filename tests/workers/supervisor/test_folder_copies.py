"""What a supervisor hears of the copy that a population's trial starts from."""

import errno
import threading

import pytest

from freshsweep.system import file_trees
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.messages import Descent, Ended, Stop, Task
from freshsweep.workers.supervisor.folder_copies import FolderCopies

TASK = Task((2, 1), 0, b"")


@pytest.fixture
def copies(tmp_path):
    (tmp_path / "trials/1").mkdir(parents=True)
    for name in "ab":
        (tmp_path / "trials/1" / name).touch()
    woken = threading.Event()
    copies = FolderCopies(tmp_path, woken.set)
    copies.outcome = lambda: woken.wait() and next(copies.take_finished())
    return copies


def test_a_missing_checkpoint_fails_the_trial_instead_of_starting_it_from_nothing(copies):
    copies.begin(TASK, Descent(7, has_files=True))
    ended = copies.outcome()
    assert "files of trial 7 cannot be copied" in str(ended.result.failure)
    assert not ended.is_blocked


def test_a_full_disk_is_not_the_trials_fault(copies, monkeypatch):
    def refuse(*files):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(file_trees, "_clone", refuse)
    copies.begin(TASK, Descent(1, has_files=True))
    assert copies.outcome().is_blocked


def test_no_fault_in_the_copy_lets_the_trial_start(copies, monkeypatch):
    monkeypatch.setattr(file_trees, "_clone", lambda *files: int("not a number"))
    copies.begin(TASK, Descent(1, has_files=True))
    assert copies.outcome().result.failure.kind == "NoCheckpoint"


def test_a_trial_can_be_stopped_during_its_copy(copies, monkeypatch):
    cloned = []

    def clone(*files):
        cloned.append(list(copies.take_finished()))
        copies.stop(Stop(TASK.key, Result("stopped")))

    monkeypatch.setattr(file_trees, "_clone", clone)
    copies.begin(TASK, Descent(1, has_files=True))
    assert copies.outcome() == Ended(TASK.key, Result("stopped"))
    assert cloned == [[]]
