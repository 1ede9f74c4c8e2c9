"""The template and the workers, as their supervisor holds them."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from freshsweep.model.paths import SweepPaths
from freshsweep.system import processes
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.channel import Channel, listen
from freshsweep.wire.imports import ImportNews, Preload
from freshsweep.wire.messages import EarlyTemplate, Launch
from freshsweep.wire.node_messages import Boot, Fork, Kill, Released
from freshsweep.wire.plan import Inherited
from freshsweep.workers.supervisor.import_log import ImportLog

TEMPLATE = "freshsweep.workers.forked.template"


@dataclass(eq=False)
class WorkerHandle:
    id: int
    template: TemplateHandle
    channel: Channel
    output: int | None
    """The pipe that carries its stdout and stderr, while it is open."""
    pid: int | None = None
    siblings: tuple[int, ...] = ()
    name: str | None = None
    """After the first trial that it ran."""
    trials: int = 0
    warmed: bool = False
    """It was told to start CUDA while it waited."""
    loading: bool = False
    """It was told to import the user's code while it waited."""
    on_gpu: bool = False
    """One of those two takes GPU memory."""
    early_output: bytes = b""
    """What it wrote while it waited, for the log of its trial."""
    idled: bool = False
    """It has waited for a trial."""
    retired: bool = False
    """It takes no further trial."""
    status: int | None = None
    result: Result | None = None
    released: Released | None = None
    _process: psutil.Process | None = None

    @property
    def may_hold_gpu(self) -> bool:
        return self.on_gpu or self.name is not None

    def kill(self, signum: int) -> None:
        self.template.kill(self.id, signum)
        if self._process and signum == signal.SIGKILL:  # The template may have frozen.
            with suppress(psutil.Error):
                self._process.kill()

    def forked(self, pid: int) -> None:
        self.pid = pid
        with suppress(psutil.Error):  # It can tell the worker from a later process of that pid.
            self._process = psutil.Process(pid)

    def started(self) -> list[int]:
        """The processes that run for its trial, beside itself."""
        roots = (self.pid, *self.siblings) if self.pid else ()
        return [*self.siblings, *(pid for root in roots for pid in processes.descendants(root))]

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
    def __init__(self, channel: Channel) -> None:
        self.channel = channel

    def fork(self, worker_id: int) -> WorkerHandle:
        ours, theirs = socket.socketpair()
        output, inlet = os.pipe()
        os.set_blocking(output, False)
        with theirs:
            self._order(Fork(worker_id), theirs.fileno(), inlet)
        os.close(inlet)
        return WorkerHandle(worker_id, self, Channel(ours), output)

    def fork_template(self, order: Preload) -> TemplateHandle:
        ours, theirs = socket.socketpair()
        with theirs:
            self._order(order, theirs.fileno())
        return TemplateHandle(Channel(ours))

    def kill(self, child_id: int, signum: int) -> None:
        self._order(Kill(child_id, signum))

    def _order(self, message: object, *descriptors: int) -> None:
        with suppress(ConnectionError):  # The loop meets the template's end next.
            self.channel.send(message, descriptors)


class FirstTemplate(TemplateHandle):
    """One that is a new interpreter, or a fork of the snapshot."""

    def __init__(
        self, launch: Launch, news: socket.socket, log: ImportLog, *, imports: bool
    ) -> None:
        self._keeper: subprocess.Popen[bytes] | None = None
        self.keeper_pid: int | None = None
        if isinstance(objective := launch.plan.objective, Inherited):
            super().__init__(_ask_snapshot(objective))
        else:
            super().__init__(self._adopt(launch.early_template) or self._start(launch))
        self._order(ImportNews(), news.fileno(), log.inlet)
        self.channel.post(Boot(launch.plan, launch.gpus, imports))

    def _adopt(self, early: EarlyTemplate | None) -> Channel | None:
        with suppress(OSError):  # It has died, or has served an earlier supervisor.
            if early:
                self.keeper_pid = early.keeper_pid
                return Channel.connect(early.address)
        return None

    def _start(self, launch: Launch) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs:
            log = SweepPaths(launch.plan.dir).import_log
            self._keeper = _start_template(theirs, launch.env, log)
        self.keeper_pid = self._keeper.pid
        return Channel(ours)

    def abandon(self) -> None:
        """For one that has frozen, and so would not notice that its channel closes."""
        for signum in (signal.SIGTERM, signal.SIGCONT):
            processes.signal_all([self.keeper_pid] if self.keeper_pid else [], signum)

    def close(self, patience_s: float = 0.0) -> None:
        """A template that is given time runs the exit handlers of the user's import."""
        self.channel.close()
        if self._keeper:
            end_template(self._keeper, patience_s)


def _ask_snapshot(objective: Inherited) -> Channel:
    try:
        return Channel.connect(objective.address)
    except ConnectionError:
        raise OSError("the fork of your program that trials start from has died") from None


@contextmanager
def template_ahead(env: Mapping[str, str], log: Path) -> Iterator[EarlyTemplate]:
    """Start a template now, for a supervisor to take over."""
    listener, address = listen()
    with listener:
        keeper = _start_template(listener, env, log)
    try:
        yield EarlyTemplate(address, keeper.pid)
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
        return processes.start_kept(TEMPLATE, line.fileno(), env=env, output=output.fileno())
