"""A second driver is kept out: from another thread, without `lockf`, and behind a pooler."""

import errno
import fcntl
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from freshsweep import Refused
from freshsweep.config import Config
from freshsweep.orchestrator.opening import open_config
from freshsweep.storage import backends, held
from freshsweep.storage.locking.lease import LEASE_KEY
from freshsweep.storage.locking.locks import lock_for
from tests.support.servers import PgBouncer


@pytest.fixture(autouse=True)
def refused_at_once(monkeypatch):
    monkeypatch.setattr(held, "_LOCK_PATIENCE_S", 0)


def enter(manager):
    with manager:
        pass


def test_a_second_thread_is_refused_and_the_first_is_unharmed(storage, hold):
    with hold(storage) as run, ThreadPoolExecutor() as threads:
        study, trial = run.study, run.study.ask()
        others = [optuna.load_study(study_name="a", storage=s) for s in (storage, run.mirror)]
        for second in (study, *others):
            with pytest.raises(Refused, match="Another driver"):
                threads.submit(enter, hold(second)).result()
        study.tell(trial, 1.0)
        late = threads.submit(study.ask).result()
    late.suggest_int("x", 7, 7)
    study.tell(late, 2.0)
    study.optimize(lambda trial: 3.0, n_trials=1)
    with hold(study) as run:
        trials = run.study.trials
    assert [(t.value, t.params) for t in trials] == [(1.0, {}), (2.0, {"x": 7}), (3.0, {})]


def test_of_threads_that_start_together_one_gets_the_lock(storage):
    optuna.create_study(study_name="a", storage=storage)
    locks = [lock_for(storage, "a") for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(lambda lock: lock.acquire(), locks)) == 1
    for lock in locks:
        lock.release()


def lacking(monkeypatch, module, name, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(module, name, refuse)


def config_of(tmp_path, url):
    return Config(objective="a:b", name="a", storage=url, dir=tmp_path / "sweep")


def lease_elsewhere(storage, **fields):
    lease = {"token": "t", "host": "elsewhere", "pid": 1, "until": time.time() + 600} | fields
    storage.set_study_system_attr(storage.get_study_id_from_name("a"), LEASE_KEY, lease)


@pytest.mark.parametrize("lack", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, "nolock"])
def test_a_journal_needs_neither_lockf_nor_symlinks(tmp_path, notes, monkeypatch, lack):
    if lack == "nolock":
        mount = SimpleNamespace(fstype="nfs", mountpoint=str(tmp_path), opts="rw,nolock")
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    else:
        lacking(monkeypatch, fcntl, "lockf", lack)
    lacking(monkeypatch, os, "symlink", errno.EOPNOTSUPP)
    config = config_of(tmp_path, url := f"journal:{tmp_path}/log")
    with open_config(config, notes) as run:
        run.study.tell(run.study.ask(), 1.0)
    storage = backends.open_storage(url, create=False)
    assert optuna.load_study(study_name="a", storage=storage).best_value == 1.0
    lease_elsewhere(storage, lockf=True)
    with pytest.raises(Refused, match="Another driver"):
        enter(open_config(config, notes))


@pytest.mark.parametrize("storage", ["journal"], indirect=True)
def test_where_lockf_works_only_a_driver_without_it_holds_a_lease(storage, hold, tmp_path):
    enter(hold(storage))
    assert [file.name for file in tmp_path.glob("*.driver")] == ["study.eb8069f1.driver"]
    lease_elsewhere(storage, lockf=True)
    enter(hold(storage))
    lease_elsewhere(storage, lockf=False)
    with pytest.raises(Refused, match="Another driver"):
        enter(hold(storage))


def test_sqlite_without_lockf_is_refused_with_the_way_out(tmp_path, notes, monkeypatch):
    lacking(monkeypatch, fcntl, "lockf", errno.ENOLCK)
    with pytest.raises(Refused, match=r"no locks.*journal:"):
        enter(open_config(config_of(tmp_path, f"sqlite:///{tmp_path}/db"), notes))


def test_a_journal_is_mended_under_its_own_lock(tmp_path, hold, monkeypatch):
    monkeypatch.setattr(os, "symlink", lambda *_: pytest.fail("another lock was taken"))
    file = str(tmp_path / "log")
    study = optuna.create_study(
        storage=JournalStorage(JournalFileBackend(file, JournalFileOpenLock(file)))
    )
    with open(file, "a") as journal:
        journal.write('{"cut off')
    with hold(study):
        study.tell(study.ask(), 1.0)
    again = optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(file)))
    assert again.best_value == 1.0


@contextmanager
def pooled(url, **settings):
    with tempfile.TemporaryDirectory() as folder, PgBouncer(Path(folder), url, **settings) as pool:
        yield pool.url


@pytest.mark.parametrize("settings", [{}, {"server_round_robin": 1}])
def test_a_pooler_in_transaction_mode_is_refused_by_name(postgres, tmp_path, notes, settings):
    direct = postgres.new_database()
    with pooled(direct, pool_mode="transaction", **settings) as url:
        for _ in range(2):
            with pytest.raises(Refused, match="pooler in transaction mode"):
                enter(open_config(config_of(tmp_path, url), notes))
        assert not lock_for(backends.open_storage(direct, create=False), "a").is_taken()


def test_a_pooler_that_keeps_sessions_keeps_a_second_driver_out(postgres, tmp_path, notes):
    with pooled(postgres.new_database(), pool_mode="session") as url:
        config = config_of(tmp_path, url)
        with open_config(config, notes), pytest.raises(Refused, match="Another driver"):
            enter(open_config(config, notes))
        enter(open_config(config, notes))
