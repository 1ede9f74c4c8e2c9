import itertools
import os
from contextlib import suppress

import pytest

from freshsweep import Halted
from freshsweep.system.folder_entries import FolderEntry, entries_of
from freshsweep.workers.files.staging import FolderChanges, Piece, Staging, settle

FILE = FolderEntry("file", 3, 0o644)


class Killed(BaseException):
    pass


def contents(folder):
    found = entries_of(folder).items()
    return {name: (folder / name).read_text() for name, entry in found if entry.kind == "file"}


def test_a_commit_that_is_killed_at_any_step_is_made_whole_or_not_at_all(tmp_path, monkeypatch):
    old = {"model": "old", "optimizer/state": "old", "step-1/model": "old", "log.txt": "output"}
    new = {"model": "new", "optimizer": "new", "step-2/model": "new", "log.txt": "output"}
    entries = dict.fromkeys(("model", "optimizer", "step-2/model"), FILE)
    found = []
    for fatal in itertools.count():
        folder = tmp_path / str(fatal) / "0"
        for name, text in old.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        staging, steps = Staging(folder), itertools.count()
        staging.write([Piece(number, 0, b"new") for number in range(3)])
        staging.seal(FolderChanges(entries, ["step-1"]), is_at_home=True)

        def mortal(call, fatal=fatal, steps=steps):
            def step(*args, **options):
                if next(steps) >= fatal:
                    raise Killed
                return call(*args, **options)

            return step

        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("rename", "unlink", "mkdir", "rmdir"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            staging.commit()
        settle(folder.parent)
        found.append(contents(folder))
        assert os.listdir(folder.parent) == ["0"]
        if next(steps) <= fatal:
            break
    assert len(found) > 8 and found == [old] + [new] * (len(found) - 1)


@pytest.mark.parametrize("name", ["../1/model", "/tmp/x", "a/../../b", "", ".", "log.txt", "a//b"])
def test_no_name_leads_out_of_the_folder_or_to_its_log(tmp_path, name):
    for changes in (FolderChanges({name: FolderEntry("file")}, []), FolderChanges({}, [name])):
        with pytest.raises(ValueError, match="no place in a trial's folder"):
            Staging(tmp_path / "0").seal(changes, is_at_home=True)


def test_a_link_that_comes_with_a_file_below_it_is_not_followed(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    link = FolderEntry("link", target=str(outside))
    staging = Staging(tmp_path / "0")
    staging.write([Piece(1, 0, b"new")])
    staging.seal(FolderChanges({"a": link, "a/file": FILE, "b": link}, ["b/kept"]), is_at_home=True)
    staging.commit()
    assert os.listdir(outside) == ["kept"] and contents(tmp_path / "0") == {"a/file": "new"}


def test_a_file_that_has_not_all_arrived_is_refused(tmp_path):
    staging = Staging(tmp_path / "0")
    staging.write([Piece(0, 0, b"ne")])
    with pytest.raises(ValueError, match="model has not arrived whole"):
        staging.seal(FolderChanges({"model": FILE}, []), is_at_home=True)


def test_a_commit_that_has_failed_half_way_never_follows_a_later_one(tmp_path, monkeypatch):
    def staged(text):
        staging = Staging(tmp_path / "0")
        staging.write([Piece(0, 0, text)])
        staging.seal(FolderChanges({"a/model": FILE}, []), is_at_home=True)
        return staging

    def refuse(*args, **options):
        raise OSError("No space left on device")

    old = staged(b"old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "mkdir", refuse)
        with pytest.raises(OSError):
            old.commit()
        with pytest.raises(Halted, match=r"or remove .*\.arriving-"):
            settle(tmp_path)
    staged(b"new").commit()
    settle(tmp_path)
    assert contents(tmp_path / "0") == {"a/model": "new"}
