"""Which folders are left when `optimize` ends."""

import time

import optuna
import pytest

import freshsweep
from freshsweep.config import Settings
from freshsweep.model.record import Attempt
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.folder.blank_folder import removed_if_blank
from freshsweep.orchestrator.opening import open_study
from freshsweep.storage.format import KEY, TrialEntry
from freshsweep.system.trial_files import TrialFiles

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n'


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "sweeps" / "study"


def run(study, folder, printed="", during=lambda files: None, **settings):
    """One trial that fails on its second attempt. Gives every record's log."""
    with (
        removed_if_blank(study, folder, Settings(**settings)),
        open_study(study, folder, Observer(), 0) as held,
    ):
        held.begin(1, None, None)
        files = TrialFiles(folder, len(study.trials))
        log = files.open_log(2)
        log.write((printed + TRACEBACK).encode())
        log.close()
        entry = TrialEntry(
            seed=0,
            sweep_seed=0,
            history=[Attempt(started=time.time())],
            outcome="error",
            error=f"KeyError: 1\n\n{TRACEBACK}".rstrip(),
        )
        state = optuna.trial.TrialState.FAIL
        study.add_trial(optuna.create_trial(state=state, system_attrs={KEY: entry.stored()}))
        during(files)
    return [record.log for record in freshsweep.records(study)]


def test_only_logs_that_exist_are_named(folder):
    study = optuna.create_study()
    assert run(study, folder) == [None] and not folder.parent.exists()
    assert run(study, folder, "epoch 1\n") == [None, "trials/1/log.txt"]
    assert run(study, folder) == [None, "trials/1/log.txt", "trials/2/log.txt"]
    assert sorted(path.name for path in folder.glob("trials/*")) == ["1", "2"]


@pytest.mark.parametrize(
    "write",
    [
        lambda files: (files.folder / "empty.pt").touch(),
        lambda files: (files.folder / "data").symlink_to(files.folder.parents[3]),
        lambda files: (files.folder.parents[1] / "report.html").touch(),
    ],
)
def test_anything_else_keeps_the_folder_whole(folder, write):
    assert run(optuna.create_study(), folder, during=write) == ["trials/0/log.txt"]
    assert all((folder / name).exists() for name in ("trials/0/log.txt", "driver.log"))


def test_what_an_import_printed_is_kept_only_if_no_trial_got_past_it(folder):
    def import_prints(files=None):
        (folder / "import.log").write_text("Waiting for a lock")

    run(optuna.create_study(), folder, during=import_prints)
    assert not folder.exists()
    with removed_if_blank(optuna.create_study(), folder, Settings()):
        folder.mkdir(parents=True)
        import_prints()
    assert (folder / "import.log").exists()


def test_a_name_a_storage_or_a_dir_keeps_the_folder(tmp_path):
    run(optuna.create_study(study_name="no-name-yet"), tmp_path / "a")
    run(optuna.create_study(storage=f"sqlite:///{tmp_path}/study.db"), tmp_path / "b")
    run(optuna.create_study(), tmp_path / "c", dir=tmp_path / "c")
    assert len(list(tmp_path.glob("*/trials/0/log.txt"))) == 3


def test_sweeps_stays_if_it_was_there_or_is_in_use(tmp_path, folder):
    run(optuna.create_study(), folder, during=lambda files: (folder.parent / "other").mkdir())
    (folder.parent / "other").rmdir()
    run(optuna.create_study(), folder)
    assert list(tmp_path.rglob("*")) == [folder.parent]


def test_a_refused_second_call_takes_nothing_from_the_first(folder):
    def call_again(files):
        with pytest.raises(RuntimeError, match="nested"):
            run(study, folder)
        assert files.log.exists()

    study = optuna.create_study()
    assert run(study, folder, during=call_again) == [None]
