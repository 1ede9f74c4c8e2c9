"""Private servers on loopback, beside PostgreSQL: MariaDB, PgBouncer and Optuna's gRPC proxy."""

import getpass
import os
import shutil
import socket
import subprocess
import uuid
from contextlib import closing

import optuna
import sqlalchemy

from tests.support.waiting import until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Server:
    """A program that runs in the foreground, and listens once it is ready."""

    user = None

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()

    def __enter__(self):
        name, *arguments = self._prepare()
        program = shutil.which(name) or shutil.which(name, path="/usr/sbin")
        assert program, f"{name} is not installed; run tests/install-programs.sh"
        with open(self.folder / "log", "w") as log:
            self._process = subprocess.Popen(
                [program, *arguments], cwd=self.folder, user=self.user, stdout=log, stderr=log
            )
        until(self._listens)
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class MariaDb(_Server):
    def _prepare(self):
        (self.folder / "data").mkdir()
        return [
            *("mariadbd", "--no-defaults", f"--user={getpass.getuser()}", "--skip-grant-tables"),
            *(f"--datadir={self.folder}/data", f"--socket={self.folder}/socket"),
            *("--bind-address=127.0.0.1", f"--port={self.port}", "--innodb-log-file-size=8M"),
            *("--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"),
        ]

    def new_database(self):
        """Its URL."""
        import pymysql

        name = f"db{uuid.uuid4().hex[:8]}"
        with closing(pymysql.connect(host="127.0.0.1", port=self.port, user="root")) as server:
            server.query(f"CREATE DATABASE {name} CHARACTER SET latin1")
        return f"mysql+pymysql://root@127.0.0.1:{self.port}/{name}"


class PgBouncer(_Server):
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __init__(self, folder, url, **settings):
        super().__init__(folder)
        self._server, self._settings = sqlalchemy.make_url(url), settings
        self.url = self._server.set(port=self.port).render_as_string(hide_password=False)

    def _prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        (self.folder / "users").write_text(f'"{self._server.username}" "{self._server.password}"\n')
        settings = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        settings |= {"auth_type": "md5", "auth_file": "users", **self._settings}
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._server.port}", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in settings.items()]
        (self.folder / "ini").write_text("\n".join(lines))
        return ["pgbouncer", "ini"]


class GrpcServer:
    """Optuna's own server, in this process, so that it restarts at once."""

    def __init__(self, storage):
        self.port, self._storage = free_port(), storage

    def __enter__(self):
        from optuna.storages._grpc.server import make_server

        self._server = make_server(self._storage, "127.0.0.1", self.port)
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(None).wait()

    def client(self, port=None):
        return optuna.storages.GrpcStorageProxy(host="127.0.0.1", port=port or self.port)
