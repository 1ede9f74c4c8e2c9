import os
import stat

import pytest

from freshsweep.system import file_trees
from freshsweep.system.trial_files import HEAD_BYTES, TAIL_BYTES, TrialFiles


def test_a_long_log_keeps_both_ends_and_a_later_attempt_follows_it(tmp_path):
    files = TrialFiles(tmp_path, 3)
    for attempt, data in enumerate([b"first" + b"." * 2 * HEAD_BYTES + b"last", b"again"], 1):
        log = files.open_log(attempt)
        log.write(data)
        log.close()
    text = (tmp_path / "trials/3/log.txt").read_text()
    assert text.startswith("first") and text.endswith("last\n--- attempt 2 ---\nagain")
    assert "left out" in text and len(text) < HEAD_BYTES + TAIL_BYTES + 100


def test_an_old_folder_is_set_aside_whole(tmp_path):
    files = TrialFiles(tmp_path, 3)
    files.folder.mkdir(parents=True)
    (files.folder / "checkpoint").write_text("weights")
    files.set_aside()
    assert not files.folder.exists()
    assert [file.read_text() for file in tmp_path.glob("trials/3.old-*/checkpoint")] == ["weights"]


@pytest.fixture
def parent(tmp_path):
    files = TrialFiles(tmp_path, 1)
    (files.folder / "shards").mkdir(parents=True)
    (files.folder / "shards/log.txt").write_text("a log of the user's")
    (files.folder / "model.pt").write_text("weights")
    files.log.write_text("parent's log")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.csv").write_text("rows")
    return files


def test_a_child_starts_from_a_copy_through_which_it_cannot_reach_its_parent(tmp_path, parent):
    links = {"near": "model.pt", "whole": parent.folder / "model.pt", "round": "../1/model.pt"}
    for name, target in (links | {"data": "../../data", "shards/up": parent.folder}).items():
        (parent.folder / name).symlink_to(target)
    (parent.folder / "rows").symlink_to(parent.folder / "data/train.csv")
    os.link(parent.folder / "model.pt", parent.folder / "hard")
    os.mkfifo(parent.folder / "pipe")
    os.utime(parent.folder / "model.pt", (5, 5))
    child = TrialFiles(tmp_path, 2)
    list(child.starting_from(parent))
    assert set(os.listdir(parent.folder)) - set(os.listdir(child.folder)) == {"log.txt", "pipe"}
    assert (child.folder / "model.pt").stat().st_mtime == 5
    assert (child.folder / "shards/log.txt").exists()
    assert (child.folder / "data").readlink() == tmp_path.resolve() / "data"
    assert str((child.folder / "rows").readlink()) == "data/train.csv"
    for name in [*links, "hard", "shards/up/model.pt"]:
        (child.folder / name).write_text(name)
        assert (parent.folder / "model.pt").read_text() == "weights"
    assert (child.folder / "model.pt").read_text() == "shards/up/model.pt"


def test_another_attempt_starts_anew_and_keeps_its_log(tmp_path, parent):
    child = TrialFiles(tmp_path, 2)
    list(child.starting_from(parent))
    for name in ("model.pt", "more.pt", "log.txt"):
        (child.folder / name).write_text("first attempt")
    list(child.starting_from(parent))
    assert (child.folder / "model.pt").read_text() == "weights"
    assert not (child.folder / "more.pt").exists()
    list(child.starting_from(None))
    assert os.listdir(child.folder) == ["log.txt"] and child.log.read_text() == "first attempt"


def test_a_parent_that_loses_its_files_during_the_copy_is_no_start(tmp_path, parent):
    steps = TrialFiles(tmp_path, 2).starting_from(parent)
    next(steps)
    next(parent.removing())
    with pytest.raises(FileNotFoundError):
        list(steps)


def test_a_reflink_spares_the_copy(tmp_path, parent, monkeypatch):
    def clone(target, request, source):
        os.write(target.fileno(), b"cloned " + os.read(source, 7))

    monkeypatch.setattr(file_trees.fcntl, "ioctl", clone)
    list((child := TrialFiles(tmp_path, 2)).starting_from(parent))
    assert (child.folder / "model.pt").read_text() == "cloned weights"


def test_removing_follows_no_link_and_counts_what_it_frees(tmp_path, parent):
    (parent.folder / "shards/data").symlink_to(tmp_path / "data")
    os.link(tmp_path / "data/train.csv", parent.folder / "shared.csv")
    link_bytes = (parent.folder / "shards/data").lstat().st_size
    (parent.folder / "shards").chmod(stat.S_IRUSR | stat.S_IXUSR)
    assert sum(parent.removing()) == len("weights") + len("a log of the user's") + link_bytes
    assert os.listdir(parent.folder) == ["log.txt"] and not parent.has_files()
    (linked := TrialFiles(tmp_path, 2)).folder.symlink_to(tmp_path / "data")
    with pytest.raises(NotADirectoryError):
        list(linked.removing())
    assert (tmp_path / "data/train.csv").read_text() == "rows"
