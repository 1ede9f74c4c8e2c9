"""The template and the workers, as their supervisor holds them."""

import itertools
import os
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freshsweep.model.paths import SweepPaths
from freshsweep.model.record import Finding
from freshsweep.system import processes
from freshsweep.wire.channel import Channel, listen
from freshsweep.wire.messages import Boot, Fork, Kill, Launch, Released, Result

_TEMPLATE = "freshsweep.workers.forked.template"


@dataclass(eq=False)
class WorkerHandle:
    id: int
    channel: Channel
    output: int | None
    """The pipe that carries its stdout and stderr, while it is open."""
    pid: int | None = None
    siblings: tuple[int, ...] = ()
    name: str | None = None
    """After the first trial that it ran."""
    trials: int = 0
    warmed: bool = False
    idled: bool = False
    """It has waited for a trial."""
    retired: bool = False
    """It takes no further trial."""
    status: int | None = None
    result: Result | None = None
    released: Released | None = None

    @property
    def may_hold_gpu(self) -> bool:
        return self.warmed or self.name is not None

    def read_output(self) -> bytes:
        if self.output is None:
            return b""
        try:
            data = os.read(self.output, 1 << 20)
        except BlockingIOError:
            return b""
        if not data:
            self._close_output()
        return data

    def close(self) -> None:
        self.channel.close()
        self._close_output()

    def _close_output(self) -> None:
        if self.output is not None:
            os.close(self.output)
        self.output = None


class TemplateHandle:
    def __init__(self, launch: Launch, hazards: tuple[Finding, ...] = ()) -> None:
        self._log = SweepPaths(launch.plan.dir).import_log
        self._log_start = self._log.stat().st_size if self._log.exists() else 0
        self._keeper: subprocess.Popen[bytes] | None = None
        self._ids = itertools.count()
        self.channel = self._adopt(launch.early_template) or self._start(launch.env)
        self.channel.post(Boot(launch.plan, launch.gpus, hazards))

    def _adopt(self, address: str | None) -> Channel | None:
        with suppress(OSError):  # It has died, or has served an earlier supervisor.
            return Channel.connect(address) if address else None
        return None

    def _start(self, env: Mapping[str, str]) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs:
            self._keeper = _start_template(theirs, env, self._log)
        return Channel(ours)

    def fork(self) -> WorkerHandle:
        ours, theirs = socket.socketpair()
        output, inlet = os.pipe()
        os.set_blocking(output, False)
        worker = WorkerHandle(next(self._ids), Channel(ours), output)
        with theirs, suppress(ConnectionError):  # The loop meets the template's end next.
            self.channel.send(Fork(worker.id), [theirs.fileno(), inlet])
        os.close(inlet)
        return worker

    def kill(self, worker: WorkerHandle, signum: int) -> None:
        with suppress(ConnectionError):
            self.channel.send(Kill(worker.id, signum))

    def last_words(self) -> str:
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(self._log_start, self._log.stat().st_size - 8192))
            return log.read().decode(errors="replace").strip()
        return ""

    def close(self, patience_s: float = 0.0) -> None:
        """A template that is given time runs the exit handlers of the user's import."""
        self.channel.close()
        if self._keeper:
            end_template(self._keeper, patience_s)


@contextmanager
def template_ahead(env: Mapping[str, str], log: Path) -> Iterator[str]:
    """Start a template now, and give the address at which a supervisor can take it over."""
    listener, address = listen()
    with listener:
        keeper = _start_template(listener, env, log)
    try:
        yield address
    finally:
        end_template(keeper, 0.2)


def end_template(keeper: subprocess.Popen[Any], patience_s: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        keeper.wait(patience_s)
    processes.stop_kept(keeper)


def _start_template(
    line: socket.socket, env: Mapping[str, str], log: Path
) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return processes.start_kept(_TEMPLATE, line.fileno(), env=env, output=output.fileno())
