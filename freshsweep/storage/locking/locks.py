"""One driver at a time holds a study, by a lock that dies with it."""

from typing import Protocol

from optuna.storages import BaseStorage, InMemoryStorage

from freshsweep.storage import backends, journals, optuna_compat
from freshsweep.storage.locking.advisory import AdvisoryLock
from freshsweep.storage.locking.lease import Lease
from freshsweep.storage.locking.local_locks import FileLock, ProcessLock


class Lock(Protocol):
    """A call that was cut short may be repeated."""

    def acquire(self) -> bool: ...

    def release(self) -> None:
        """It does nothing to a lock that another holds."""

    def is_taken(self) -> bool:
        """Whether a driver holds it. For a process that only looks."""

    def confirm(self) -> bool:
        """Whether it is still ours. The holder asks before it writes."""


def file_lock_for(url: str | None, name: str) -> FileLock | None:
    if url and (file := backends.file_of(url)):
        return FileLock(file, name, needed=not url.startswith(backends.JOURNAL))
    return None


def lock_for(storage: BaseStorage, name: str, on_file: FileLock | None = None) -> Lock:
    """`on_file` is the lock of a file that had to be locked before it was opened."""
    if on_file := on_file or file_lock_for(backends.url_of(storage), name):
        is_journal = optuna_compat.journal_file(storage)
        return JournalLock(storage, on_file, Lease(storage, name)) if is_journal else on_file
    database = optuna_compat.database_of(storage)
    if database and database.engine.dialect.name == "postgresql":
        return AdvisoryLock(database.engine, name)
    if isinstance(storage, InMemoryStorage):
        return ProcessLock((id(storage), name))
    return Lease(storage, name)


class JournalLock:
    """`lockf` where there is one, and a lease for the drivers on machines where there is not."""

    def __init__(self, storage: BaseStorage, on_file: FileLock, lease: Lease) -> None:
        self._storage, self._on_file, self._lease = storage, on_file, lease

    def acquire(self) -> bool:
        if not self._on_file.acquire():
            return False
        journals.mend(self._storage)
        return self._lease.acquire(beside_lockf=self._on_file.reaches_other_machines())

    def release(self) -> None:
        try:
            self._lease.release()
        except OSError:  # The disk is full, and may have taken half of the line.
            journals.mend(self._storage)
        finally:
            self._on_file.release()

    def is_taken(self) -> bool:
        return self._on_file.is_taken() or self._lease.is_taken()

    def confirm(self) -> bool:
        return self._on_file.confirm() and self._lease.confirm()
