"""Opening a storage by its URL, and telling what kind an open one is."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from optuna.storages import BaseStorage, RDBStorage

from freshsweep.errors import Refused
from freshsweep.passwords import know_url, url_without_password
from freshsweep.storage import journals, optuna_compat
from freshsweep.storage.optuna_compat.containers import quiet_about_containers
from freshsweep.storage.outages import faults

JOURNAL = "journal:"
_ESCAPE_IN_PASSWORD = re.compile(r"[^:]*://[^:]*:[^@]*%(?!40)[0-9A-Fa-f]{2}[^@]*@")
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


def open_storage(url: str, *, create: bool) -> BaseStorage:
    with refusing(url):
        return connect(url, create=create)


def connect(url: str, *, create: bool) -> BaseStorage:
    """`open_storage`, for a caller that waits for some of the storage's own errors."""
    quiet_about_containers()
    if file := file_of(url):
        if create:
            file.parent.mkdir(parents=True, exist_ok=True)
        elif not file.exists():
            raise Refused(f"The study's database {file} does not exist.")
        if url.startswith(JOURNAL):
            return journals.open_journal(file)
    return RDBStorage(url, _engine_options(url, create), skip_table_creation=not create)


@contextmanager
def refusing(url: str) -> Iterator[None]:
    """A storage that cannot be opened or read becomes a message, with no password in it."""
    know_url(url)
    try:
        yield
    except ImportError as error:
        extra = "'freshsweep[postgres]'" if url.startswith("postgresql") else "its driver"
        problem = f"{error.__cause__ or error}; run: pip install {extra}"
        raise Refused(f"The storage {shown(url)} cannot be used: {problem}") from None
    except Exception as error:
        is_known = faults.is_of_storage(error) or isinstance(error, RuntimeError | ValueError)
        if isinstance(error, Refused) or not is_known:
            raise
        cause = faults.cause_of(error)
        if "password" in cause and _ESCAPE_IN_PASSWORD.match(url):
            cause += ". A % in a password starts an escape, also in a variable; write it as %25."
        raise Refused(f"The storage {shown(url)} cannot be opened: {cause}") from None


def _engine_options(url: str, writing: bool) -> dict[str, Any]:
    parsed = sqlalchemy.make_url(url)
    if parsed.get_backend_name() == "sqlite":
        # The driver waits for a locked file in short turns, between which it can be stopped.
        return {"connect_args": {"timeout": 2 if writing else 60}}
    options: dict[str, Any] = {"pool_pre_ping": True}
    if parsed.get_driver_name().startswith("psycopg"):
        timeouts = _POSTGRES_TIMEOUTS.items()
        options["connect_args"] = {k: v for k, v in timeouts if k not in parsed.query}
    return options


def shown(url: str) -> str:
    """Without its password, which is hidden everywhere from now on."""
    know_url(url)
    return url_without_password(url)


def file_of(url: str) -> Path | None:
    """The file of a SQLite or journal storage."""
    if url.startswith(JOURNAL):
        return Path(url.removeprefix(JOURNAL)).absolute()
    if not url.startswith("sqlite"):
        return None
    name = (sqlalchemy.make_url(url).database or "").removeprefix("file:")
    return None if name in ("", ":memory:") else Path(name).absolute()


def sqlite_url(file: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()


def url_of(storage: BaseStorage) -> str | None:
    """The URL at which another process could open the storage, if there is one."""
    if database := optuna_compat.database_of(storage):
        if database.engine.dialect.name != "sqlite":
            return database.url
        file = file_of(database.url)
        return sqlite_url(file) if file else None
    journal = optuna_compat.journal_file(storage)
    return journal and JOURNAL + os.path.abspath(journal)
