import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from freshsweep.system import nvml
from tests.support.waiting import until

ROOT = Path(__file__).parent.parent
MARK = "FRESHSWEEP_TEST_MARK"
WITHOUT_RAY = """
from freshsweep.cli import main
from freshsweep.orchestrator.pool.local import LocalPool
from freshsweep.orchestrator.pool.ray import client

class OneSlot(LocalPool):
    def __init__(self, settings, folder):
        super().__init__(settings)

    def prepare(self):
        pass

client.RayPool = OneSlot
main()
"""

# Idle threads of OpenMP and OpenBLAS would spin, on cores that other tests are waiting for.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_collection_modifyitems(items):
    # The long files go first, so that no core is idle at the end.
    items.sort(key=lambda item: item.path.parent.name not in ("runs", "examples"))
    if not nvml.visible_devices():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


class Cli:
    """Runs freshsweep as a user does, in a folder of its own, and knows every process it starts."""

    until = staticmethod(until)

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if k != "RAY_ADDRESS"}
        self.env[MARK] = uuid.uuid4().hex
        self.prefix = ()
        self._program = ("-m", "freshsweep")

    def without_ray(self):
        """From now on `run` has its supervisor in the driver: one slot, at half the cost."""
        self._program = ("-c", WITHOUT_RAY)
        return self

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start_python(self, *args, env=None, prefix=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        command = [*(self.prefix if prefix is None else prefix), sys.executable, *map(str, args)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env | (env or {}), **options)

    def start(self, *args, **options):
        return self.start_python(*self._program, *args, **options)

    def finish(self, process, timeout=500):
        out, err = process.communicate(timeout=timeout)
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def python(self, *args, **options):
        return self.finish(self.start_python(*args, **options))

    def __call__(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def ok(self, *args, **options):
        done = self(*args, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def records(self, sweep):
        """What `export` prints, read without the cost of a process."""
        from freshsweep.storage.lookup import find_sweep
        from freshsweep.views.export import to_json

        return json.loads(to_json(find_sweep(self.folder / sweep).read().records))

    def records_so_far(self, sweep):
        from freshsweep import Refused

        with suppress(Refused):
            return self.records(sweep)
        return []

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == self.env[MARK]:
                    found.append(process)
        return found

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    cli.close()


@pytest.fixture(scope="module")
def shared_cli(tmp_path_factory):
    """For a sweep that several tests read."""
    cli = Cli(tmp_path_factory.mktemp("shared"))
    yield cli
    cli.close()


@pytest.fixture
def cases(cli):
    """The objectives of tests/cases, beside the test's own files."""
    for file in (ROOT / "tests" / "cases").glob("*.py"):
        shutil.copy(file, cli.folder)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres

    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as server:
        yield server
