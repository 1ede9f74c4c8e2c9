import json
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import optuna
import pytest
from optuna.storages import InMemoryStorage, JournalStorage
from optuna.storages.journal import BaseJournalBackend

from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.opening import open_study
from freshsweep.storage import backends
from tests.support.servers import GrpcServer, MariaDb


class ListJournal(BaseJournalBackend):
    """A storage that freshsweep knows nothing about, so that it gets a lease."""

    def __init__(self):
        self.logs = []

    def read_logs(self, start):
        return json.loads(json.dumps(self.logs[start:]))

    def append_logs(self, logs):
        self.logs += logs


class Notes(Observer, list):
    """A test may set `on_note`, to act when the driver speaks."""

    def note(self, text):
        self.append(text)
        self.on_note()

    def on_note(self):
        pass


@pytest.fixture(scope="session")
def mysql():
    with tempfile.TemporaryDirectory() as folder, MariaDb(Path(folder)) as server:
        yield server


@pytest.fixture(scope="session")
def databases():
    """One for each server, since Optuna's tables take long to make."""
    return {}


@pytest.fixture
def emptied(databases):
    """Gives a server's database, as a storage with no study."""

    def emptied(server):
        if server not in databases:
            databases[server] = backends.open_storage(server.new_database(), create=True)
        databases[server].engine.dispose()
        for study in databases[server].get_all_studies():
            databases[server].delete_study(study._study_id)
        return databases[server]

    return emptied


@pytest.fixture(params=["sqlite", "journal", "postgres", "mysql", "grpc", "memory", "other"])
def storage(request, tmp_path, emptied):
    with ExitStack() as stack:
        match request.param:
            case "memory":
                yield InMemoryStorage()
            case "other":
                yield JournalStorage(ListJournal())
            case "grpc":
                yield stack.enter_context(GrpcServer(InMemoryStorage())).client()
            case "postgres" | "mysql":
                yield emptied(request.getfixturevalue(request.param))
            case kind:
                url = f"{'journal:' if kind == 'journal' else 'sqlite:///'}{tmp_path}/study"
                yield backends.open_storage(url, create=True)


@pytest.fixture(params=["tested", "untested"])
def either_optuna(request, monkeypatch):
    """An untested Optuna is written to through its public interface."""
    if request.param == "untested":
        monkeypatch.setattr(optuna, "__version__", "5.99.0")


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
def hold(tmp_path, notes):
    """Opens a run of a study, or of the study "a" in a storage."""

    @contextmanager
    def hold(study, **options):
        if not isinstance(study, optuna.Study):
            study = optuna.create_study(
                study_name="a", storage=study, load_if_exists=True, **options
            )
        with open_study(study, tmp_path, notes, 0) as run:
            yield run

    return hold
