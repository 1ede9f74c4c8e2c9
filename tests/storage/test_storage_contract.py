"""Optuna's own suite for a storage, run against the mirror and against the forwarding storage."""

import shutil
import socket
import threading
from contextlib import closing, suppress

import optuna
import pytest
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.testing.pytest_storages import StorageTestCase

from freshsweep.orchestrator.study.answers import Responder
from freshsweep.storage import backends
from freshsweep.storage.held import HeldStudy
from freshsweep.storage.locking.local_locks import ProcessLock
from freshsweep.storage.mirror import Mirror
from freshsweep.trials.forwarding import ForwardingStorage
from freshsweep.trials.link import LINK
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import Task


class LateMirror(Mirror):
    """The suite makes its own studies. This holds the first, or each in turn if it `moves_on`."""

    def __init__(self, storage, moves_on):
        self._hold(storage, storage.create_new_study([StudyDirection.MINIMIZE]))
        storage.delete_study(self.held.study_id)  # The suite expects an empty storage.
        self.holds_the_next, self._moves_on = True, moves_on

    def create_new_study(self, directions, study_name=None):
        study_id = super().create_new_study(directions, study_name)
        if self.holds_the_next:
            self.flush()
            self._hold(self.held.storage, study_id)
            self.holds_the_next = self._moves_on
        return study_id

    def _hold(self, storage, study_id):
        name = storage.get_study_name_from_id(study_id)
        super().__init__(HeldStudy(storage, name, ProcessLock(name), pytest.fail))


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    file = tmp_path_factory.mktemp("empty") / "study.db"
    backends.open_storage(backends.sqlite_url(file), create=True)
    return file


class TestMirror(StorageTestCase):
    @pytest.fixture(params=["sqlite", "journal", "memory"])
    def storage(self, request, tmp_path, empty_database):
        if request.param == "sqlite":
            url = backends.sqlite_url(shutil.copy(empty_database, tmp_path))
            return LateMirror(backends.open_storage(url, create=False), moves_on=True)
        if request.param == "journal":
            url = f"journal:{tmp_path}/study"
            return LateMirror(backends.open_storage(url, create=True), moves_on=False)
        return LateMirror(InMemoryStorage(), moves_on=False)


class TestForwardingStorage(StorageTestCase):
    @pytest.fixture
    def storage(self):
        mirror = LateMirror(InMemoryStorage(), moves_on=False)
        study = optuna.create_study(storage=mirror)
        responder = Responder(study.ask(), mirror, lambda name, distribution: None)
        mirror.delete_study(mirror.held.study_id)
        mirror.holds_the_next = True
        worker, driver = map(Channel, socket.socketpair())

        def serve():
            with closing(driver), suppress(EOFError):
                while True:
                    for reply in responder.respond(driver.receive()):
                        driver.send(reply)

        server = threading.Thread(target=serve)
        server.start()
        LINK.open(worker, Task((0, 0), seed=0, trial=b""))
        yield ForwardingStorage()
        LINK.close()
        worker.close()
        server.join()
