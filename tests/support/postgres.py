"""A private PostgreSQL server on loopback, for the tests and the chaos benchmark."""

import os
import secrets
import shutil
import socket
import subprocess
import uuid
from pathlib import Path


def _programs():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        raise RuntimeError(
            "PostgreSQL's server is not installed (on Debian: apt install postgresql)"
        )
    return Path(found).resolve().parent


class Postgres:
    def __init__(self, folder):
        self.password = f"pw{secrets.token_hex(6)}"
        self._folder = folder
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def __enter__(self):
        (self._folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(self._folder, self._user)
        login = ("-U", "sweeps", "--pwfile=password", "-A", "md5")
        self._run("initdb", "-D", "data", "-E", "UTF8", "--no-sync", *login)
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        """As in a crash: with no checkpoint and no goodbye."""
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def new_database(self):
        """Its URL."""
        name = f"db{uuid.uuid4().hex[:8]}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "sweeps", name)
        return f"postgresql://sweeps:{self.password}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *args):
        subprocess.run(
            [_programs() / program, *args],
            cwd=self._folder,
            user=self._user,
            env={"PGPASSWORD": self.password, "LC_ALL": "C", "PATH": os.defpath},
            stdout=subprocess.DEVNULL,
            check=True,
        )
