"""Connections that we gave up, and that a SQL server still holds with their locks.

A commit may yet reach one. So a `CallThread` tags each connection that it uses, and has the server
end the abandoned ones before it does anything on another. Other threads are left alone.
"""

import functools
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable

import sqlalchemy
from sqlalchemy import Connection, event
from sqlalchemy.exc import OperationalError

from freshsweep.storage.locking import liveness
from freshsweep.storage.outages import call_threads

_TAG = "freshsweep.tag"
_SERVERS: dict[str, sqlalchemy.URL] = {}
"""Where each tag that is in use belongs."""
_ABANDONED: defaultdict[sqlalchemy.URL, set[str]] = defaultdict(set)
"""They outlast a run, so that the next one of this process is not locked out."""


@functools.cache
def watch_connections() -> None:
    """On the class, since Optuna connects before it lets anybody see its engine."""
    event.listen(sqlalchemy.Engine, "engine_connect", _connected)
    event.listen(sqlalchemy.Engine, "before_cursor_execute", _used)
    event.listen(sqlalchemy.Engine, "commit", _used)


def give_up(tags: Iterable[str]) -> None:
    for tag in list(tags):
        if server := _SERVERS.pop(tag, None):
            _ABANDONED[server].add(tag)


def is_given_up(connection: Connection) -> bool:
    return connection.invalidated or _is_abandoned(connection)


def _is_abandoned(connection: Connection) -> bool:
    return _TAG in connection.info and connection.info[_TAG] not in _SERVERS


def is_of_a_dead_process(tag: str) -> bool:
    match tag.split():
        case ["freshsweep", machine, pid, _] if pid.isdigit():
            return liveness.has_died(machine, int(pid))
    return False


def end(connection: Connection, tag: str) -> None:
    """Returns once the server has let go of all that the connection with this tag held."""
    is_postgres = connection.dialect.name == "postgresql"
    find = (
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = :tag"
        if is_postgres
        else "SELECT IS_USED_LOCK(:tag)"
    )
    while (found := connection.scalar(sqlalchemy.text(find), {"tag": tag})) is not None:
        if not is_postgres:
            _kill(connection, int(found))
        connection.commit()  # PostgreSQL shows one transaction the same activity throughout.
        time.sleep(0.05)
    connection.commit()


def _kill(connection: Connection, number: int) -> None:
    try:
        connection.exec_driver_sql(f"KILL {number}")
    except OperationalError as error:
        if "Unknown thread" not in str(error):
            raise


def _connected(connection: Connection) -> None:
    dialect, server = connection.dialect.name, connection.engine.url
    if not call_threads.current_call() or dialect not in ("postgresql", "mysql", "mariadb"):
        return
    if _is_abandoned(connection):  # A pool has kept it. The next statement gets a new one.
        connection.invalidate()
    if _TAG not in connection.info:
        tag = f"freshsweep {liveness.this_machine()} {os.getpid()} {secrets.token_hex(6)}"
        connection.info[_TAG], _SERVERS[tag] = tag, server
        mark = (
            "SELECT set_config('application_name', :tag, false)"
            if dialect == "postgresql"
            else "SELECT GET_LOCK(:tag, 0)"
        )
        connection.execute(sqlalchemy.text(mark), {"tag": tag})
        connection.commit()
    for abandoned in list(_ABANDONED[server]):
        end(connection, abandoned)
        _ABANDONED[server].discard(abandoned)


def _used(connection: Connection, *_: object) -> None:
    if call := call_threads.current_call():
        if call.is_abandoned:
            connection.invalidate()
        call_threads.stop_if_abandoned()
        if tag := connection.info.get(_TAG):
            call.tags.add(tag)
