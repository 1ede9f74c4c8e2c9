"""SQLite on NFS. Only the table of mounts is pretended."""

import shlex
from types import SimpleNamespace

import optuna
import psutil
import pytest

import freshsweep
from freshsweep.errors import Refused
from freshsweep.storage import backends
from tests.support.simulation import Simulation


@pytest.fixture
def mount(tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir()
    shared = SimpleNamespace(fstype="nfs4", mountpoint=str(tmp_path / "shared"), opts="rw")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [shared])
    return shared


def objective(trial):
    return trial.suggest_float("x", 0, 1)


def run(folder, trials=1, **keys):
    records = (simulation := Simulation(objective)).run(folder, trials=trials, **keys)
    return records, [text for text in simulation.said if "SQLite" in text]


def test_the_advised_key_resumes_the_sweep_whole_and_ends_the_warning(mount, tmp_path):
    folder = tmp_path / "shared/my sweep"
    before, (warning,) = run(folder, 2)
    assert f"{folder}/study.db is on NFS" in warning
    (folder / "trials").mkdir(exist_ok=True)
    url = backends.sqlite_url(folder / "study.db")
    optuna.load_study(study_name=None, storage=url).enqueue_trial({"x": 0.5})
    key = shlex.split(warning.partition("Run the sweep with ")[2].partition(" from now")[0])[0]
    after, warnings = run(folder, 3, storage=key.removeprefix("storage="))
    assert (after[:2], after[2].params, warnings) == (before, {"x": 0.5}, [])
    assert (folder / "study.db.old").exists()
    with pytest.raises(Refused, match=r"belongs to the study .* in journal:"):
        run(folder, 3)


def test_a_named_file_is_followed_through_links_and_stays(mount, tmp_path):
    mount.fstype = "lustre"
    (tmp_path / "link").symlink_to(mount.mountpoint)
    before, (warning,) = run(tmp_path / "sweep", storage=f"sqlite:///{tmp_path}/link/all.db")
    assert "on Lustre" in warning
    assert run(tmp_path / "sweep", storage=f"journal:{tmp_path}/j") == (before, [])
    assert (tmp_path / "shared/all.db").exists()


def test_a_study_that_a_driver_holds_is_not_copied(mount, tmp_path, monkeypatch):
    monkeypatch.setattr("freshsweep.storage.held._LOCK_PATIENCE_S", 0)
    folder, journal = tmp_path / "shared/sweep", tmp_path / "j"

    def moving(trial):
        with pytest.raises(Refused, match="Another driver"):
            run(folder, storage=f"journal:{journal}")
        return 1.0

    assert Simulation(moving).run(folder, trials=1)[0].values == [1.0]
    assert not journal.exists()


@pytest.mark.parametrize(("place", "count"), [("shared", 1), (".", 0)])
def test_the_callers_own_storage_is_warned_of_only_on_the_network(mount, tmp_path, place, count):
    study = optuna.create_study(storage=f"sqlite:///{tmp_path / place}/db")
    (simulation := Simulation(objective)).optimize(study, 1)
    assert sum("JournalStorage" in text for text in simulation.said) == count
    assert len(freshsweep.records(study)) == 1
