"""PostgreSQL's lock on a study."""

from contextlib import suppress

import sqlalchemy
from sqlalchemy.exc import ProgrammingError, SQLAlchemyError

from freshsweep.errors import Refused
from freshsweep.storage import backends
from freshsweep.storage.locking.local_locks import digest
from freshsweep.storage.outages import abandoned_connections, call_threads, faults

_HOLDER = sqlalchemy.text(
    "SELECT coalesce(application_name, '') FROM pg_locks"
    " JOIN pg_database ON database = pg_database.oid LEFT JOIN pg_stat_activity USING (pid)"
    " WHERE locktype = 'advisory' AND pg_database.datname = current_database() AND objsubid = 2"
    " AND classid::bigint = :a AND objid::bigint = :b AND granted"
)
_TAKE = sqlalchemy.text("SELECT pg_try_advisory_lock(:a, :b)")
_LET_GO = sqlalchemy.text("SELECT pg_advisory_unlock(:a, :b)")


class AdvisoryLock:
    """The driver writes on the lock's connection, so it cannot write without it."""

    def __init__(self, engine: sqlalchemy.Engine, name: str) -> None:
        self._engine = engine
        self._keys = {"a": digest(name)[0] + 0x66737700, "b": int(digest(name).hex()[2:9], 16)}
        self.connection: sqlalchemy.Connection | None = None

    def acquire(self) -> bool:
        if self.confirm():
            return True
        connection = self._engine.connect()
        connection.detach()  # Closing it must end the session, not return it to a pool.
        taken = False
        try:
            self._refuse_a_pooler(connection)
            taken = self._take(connection)
        finally:
            if not taken:
                with suppress(SQLAlchemyError):
                    connection.close()
        if taken:
            self.connection = connection
        return taken

    def release(self) -> None:
        """The server has to confirm it: a goodbye can be lost on the way."""
        if self.connection is not None and self.confirm():
            with self.connection as connection:
                connection.execute(_LET_GO, self._keys)
        elif self.connection is not None:
            self._engine.connect().close()  # A new connection ends the abandoned one.
        self.connection = None

    def is_taken(self) -> bool:
        with self._engine.connect() as connection:
            holder = connection.scalar(_HOLDER, self._keys)
        return holder is not None and not abandoned_connections.is_of_a_dead_process(holder)

    def confirm(self) -> bool:
        connection = self.connection
        return not (
            connection is None or connection.closed or abandoned_connections.is_given_up(connection)
        )

    def _take(self, connection: sqlalchemy.Connection) -> bool:
        holder = connection.scalar(_HOLDER, self._keys)
        connection.commit()
        # A proxy keeps a dead driver's connection open.
        if holder and abandoned_connections.is_of_a_dead_process(holder):
            with suppress(ProgrammingError):  # It was another role's.
                abandoned_connections.end(connection, holder)
            connection.rollback()
        with connection.begin():
            taken = bool(connection.scalar(_TAKE, self._keys))
            # So that the server notices within a minute that the driver's machine has vanished.
            connection.exec_driver_sql("SET tcp_keepalives_idle = 30")
            connection.exec_driver_sql("SET tcp_keepalives_interval = 3")
        call_threads.stop_if_abandoned()
        return taken

    def _refuse_a_pooler(self, ours: sqlalchemy.Connection) -> None:
        """Behind one, a connection changes its server process, or shares it with another."""

        def process(connection: sqlalchemy.Connection) -> object:
            with connection.begin():
                return connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()

        with self._engine.connect() as other:
            own, others = set(), set()
            for _ in range(2):
                own |= {process(ours), process(ours)}
                others.add(process(other))
            if len(own) > 1 or own & others:
                url = backends.shown(self._engine.url.render_as_string(hide_password=False))
                raise Refused(f"The storage {url} cannot be used: {faults.POOLER}.")
