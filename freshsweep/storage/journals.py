"""A journal's file: opening it on any file system, and mending its end."""

import errno
import os
from pathlib import Path

from optuna.storages import BaseStorage, JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalFileSymlinkLock

from freshsweep.storage import optuna_compat
from freshsweep.storage.optuna_compat.many_steps import LinearJournal

_LOCK_GRACE_S = 3
_NO_SYMLINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class EitherLock(JournalFileSymlinkLock):
    """Optuna's two locks have one file's name, so they keep each other out."""

    def __init__(self, file: str) -> None:
        super().__init__(file, grace_period=_LOCK_GRACE_S)
        self._without_symlinks = JournalFileOpenLock(file, grace_period=_LOCK_GRACE_S)

    def acquire(self) -> bool:
        try:
            return super().acquire()
        except OSError as error:
            if error.errno not in _NO_SYMLINKS:
                raise
            return self._without_symlinks.acquire()


def open_journal(file: Path) -> JournalStorage:
    backend = JournalFileBackend(str(file), EitherLock(str(file)))
    return LinearJournal(backend) if optuna_compat.is_tested() else JournalStorage(backend)


def _is_torn(file: Path) -> bool:
    with file.open("rb") as journal:
        journal.seek(max(0, journal.seek(0, os.SEEK_END) - 1))
        return journal.read(1) not in (b"", b"\n")


def mend(storage: BaseStorage) -> None:
    """Cut off a line that a killed writer or a full disk left unfinished.

    Readers pass over such a line while it is the last; the next entry would bury it for good.
    """
    if not (file := optuna_compat.journal_file(storage)) or not _is_torn(Path(file)):
        return
    with optuna_compat.journal_locked(storage), open(file, "r+b") as journal:
        size = end = journal.seek(0, os.SEEK_END)
        while end > 0:
            start = journal.seek(max(0, end - (1 << 16)))
            if (newline := journal.read(end - start).rfind(b"\n")) >= 0:
                end = start + newline + 1
                break
            end = start
        if end < size:
            journal.truncate(end)
