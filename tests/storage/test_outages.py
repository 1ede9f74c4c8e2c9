"""A database that is silent, locked, restarted or full. The waits are shortened."""

import errno
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import optuna
import pytest
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

import freshsweep
from freshsweep.config import Config
from freshsweep.errors import Interrupted
from freshsweep.orchestrator.opening import open_config
from freshsweep.storage import backends
from freshsweep.storage.locking.locks import lock_for
from freshsweep.storage.outages import patience
from freshsweep.storage.outages.call_threads import CallThread
from tests.support.servers import GrpcServer
from tests.support.silent_proxy import SilentProxy
from tests.support.waiting import until

WAITING = "Waiting for the database"


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    for name, seconds in {"_LOOK_S": 0.02, "QUIET_S": 0.1, "REPLACE_S": 0.4}.items():
        monkeypatch.setattr(patience, name, seconds)
    for module in ("run", "opening"):
        monkeypatch.setattr(f"freshsweep.orchestrator.{module}._PAUSE_S", 0.02)


@pytest.fixture(params=["postgres", "mysql"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def direct(server, emptied):
    """The study, as it is seen without the proxy."""
    return optuna.create_study(study_name="a", storage=emptied(server))


@pytest.fixture
def proxy(server):
    with SilentProxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def config(direct, proxy, tmp_path):
    url = backends.url_of(direct._storage)
    return Config(objective="a:b", name="a", storage=proxy.before(url), dir=tmp_path)


def let_abandoned_calls_end(proxy):
    proxy.forward()
    until(lambda: not any(isinstance(thread, CallThread) for thread in threading.enumerate()))


@pytest.mark.parametrize("arrives", [False, True], ids=["commit held", "answer held"])
def test_a_silent_connection_is_replaced_and_each_write_made_once(
    config, direct, proxy, notes, arrives
):
    with open_config(config, notes) as run:
        study = run.study
        proxy.silence_at(b"INSERT INTO trials", b"COMMIT", arrives=arrives)
        study.enqueue_trial({"x": 0.5})
        trial = study.ask()
        proxy.silence_at(b"study_user_attributes", b"COMMIT", arrives=arrives)
        for value in ("old", "new"):
            study.set_user_attr("k", value)
        proxy.silence_at(b"trial_values", b"COMMIT", arrives=arrives)
        study.tell(trial, trial.suggest_float("x", 0, 1))
        told = run.mirror.trials[0]
        run.mirror.flush()
        assert run.mirror.trials[0] is told, "our own write was taken for another's"
        let_abandoned_calls_end(proxy)
    assert [trial.value for trial in direct.trials] == [0.5]
    assert direct.user_attrs == {"k": "new"}
    assert notes.count(f"{WAITING} (it does not answer). No result is lost.") == 1


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("postgres", b"pg_try_advisory_lock"),
        ("mysql", b"version_info"),
        ("postgres", b"FROM trials"),
    ],
    indirect=["server"],
)
def test_silence_while_the_study_is_opened_is_waited_out(config, proxy, notes, words):
    proxy.silence_at(words)
    with open_config(config, notes) as run:
        assert run.study.trials == [] and proxy.has_held_back.is_set()
    assert WAITING in notes[0]


def test_silence_at_the_end_does_not_leave_the_study_locked(config, direct, proxy, notes):
    with open_config(config, notes):
        proxy.silence()
    assert WAITING in notes[-1]
    assert not lock_for(direct._storage, "a").is_taken()


def test_the_first_signal_ends_a_wait_and_the_next_run_gets_in(config, direct, proxy, notes):
    with pytest.raises(Interrupted), open_config(config, notes) as run:
        run.study.tell(run.study.ask(), 1.0)
        proxy.silence(new_ones_too=True)
        signal.raise_signal(signal.SIGINT)
        notes.clear()
        run.mirror.flush()
    assert not notes, "it went on waiting"
    proxy.admit_new_ones()
    with open_config(config, notes) as run:
        let_abandoned_calls_end(proxy)
        assert [trial.state for trial in run.study.trials] == [TrialState.RUNNING]
    assert [trial.state for trial in direct.trials] == [TrialState.RUNNING]


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_a_dead_drivers_connection_that_a_proxy_keeps_open_is_ended(config, direct, proxy, notes):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    with open_config(config, notes) as run, run.mirror.held._begin() as connection:
        tag = connection.exec_driver_sql("SHOW application_name").scalar().split()
    abandoned = lock_for(backends.open_storage(config.storage_url, create=False), "a")
    assert abandoned.acquire()
    tag[2] = str(dead.pid)
    with abandoned.connection.begin():
        abandoned.connection.exec_driver_sql(f"SET application_name = '{' '.join(tag)}'")
    assert not abandoned.is_taken()
    with open_config(config, notes):
        assert abandoned.is_taken()


def test_a_locked_sqlite_is_named_whatever_its_own_timeout(tmp_path, hold, notes):
    options = {"connect_args": {"timeout": 3600}}
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/db", options)
    with hold(storage) as run, closing(sqlite3.connect(tmp_path / "db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        notes.on_note = other.rollback
        run.study.tell(run.study.ask(), 1.0)
    assert "locked" in notes[0] and run.study.best_value == 1.0
    with storage.engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA busy_timeout").scalar() == 3_600_000


def test_a_restarted_grpc_proxy_is_waited_for(hold, notes):
    def restart():
        del notes.on_note
        server.__enter__()

    with GrpcServer(InMemoryStorage()) as server, hold(server.client()) as run:
        trial = run.study.ask()
        server.__exit__()
        notes.on_note = restart
        run.study.tell(trial, 1.0)
        run.mirror.flush()
        assert optuna.load_study(study_name="a", storage=server.client()).best_value == 1.0
    assert WAITING in notes[0]


def test_a_lease_that_could_not_be_given_back_does_not_lock_its_process_out(hold):
    with GrpcServer(InMemoryStorage()) as server:
        with hold(server.client()) as run:
            run.study.ask()
            server.__exit__()
        server.__enter__()
        with hold(server.client()) as run:
            assert len(run.study.trials) == 1


def test_a_silent_grpc_connection_is_replaced(hold, notes):
    with GrpcServer(InMemoryStorage()) as server, SilentProxy(server.port) as proxy:
        with hold(server.client(proxy.port)) as run:
            trial = run.study.ask()
            proxy.silence()
            run.study.tell(trial, 1.0)
        assert run.study.best_value == 1.0 and WAITING in notes[0]


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_after_a_full_disk_the_run_shows_what_the_database_has(storage, hold, monkeypatch):
    write = storage.set_trial_state_values

    def with_room_for_one(trial_id, state, values):
        if values != [0.0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(trial_id, state, values)

    monkeypatch.setattr(storage, "set_trial_state_values", with_room_for_one)
    with hold(storage) as run:
        for trial in [run.study.ask() for _ in range(3)]:
            run.study.tell(trial, float(trial.number))
        with pytest.raises(freshsweep.Halted, match="disk may be full"):
            run.mirror.flush()
        shown = [record.state for record in run.sweep(alive=False).records]
        assert run.finished == 1
    assert shown == [t.state.name for t in run.study.trials] == ["COMPLETE", "RUNNING", "RUNNING"]
