"""The driver's end of the line to its dispatcher."""

import os
import pickle
import select
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from freshsweep.config import Settings
from freshsweep.errors import Halted, Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.orchestrator.pool.environment import TrialEnvironment, cluster_of
from freshsweep.orchestrator.pool.interface import Arrived, News
from freshsweep.orchestrator.pool.ray import embedded
from freshsweep.orchestrator.pool.ray.protocol import (
    Close,
    Dismiss,
    Heartbeat,
    Impossible,
    Mail,
    Open,
    Want,
)
from freshsweep.system import processes
from freshsweep.system.machine import local_gpus
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import Order, Plan
from freshsweep.workers.supervisor.handles import template_ahead

WAIT_S = 0.1
_JOIN_PATIENCE_S = 60.0
_HEAD_PATIENCE_S = 15.0
_DISPATCHER = "freshsweep.orchestrator.pool.ray.dispatcher"


class RayPool:
    """Making one refuses settings that this machine cannot meet, and starts nothing."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._address, self._runtime_env = cluster_of(settings)
        self.is_cluster = self._address is not None
        if not self.is_cluster:
            local_gpus(settings.gpus)
        self._ray = f"the Ray cluster at {self._address}" if self.is_cluster else "its Ray"
        ranks = settings.rank_count
        self._env = TrialEnvironment.of_driver(settings, ranks, local=not self.is_cluster)
        self._folder = folder
        self._cleanup = ExitStack()
        self._early_template: str | None = None
        self._orders: dict[int, list[Order]] = {}
        self._unpolled: set[int] = set()
        self._supervisors: set[int] = set()
        self._wanted = -1
        self._joined = False
        self._silence_s = 0.0

    def prepare(self) -> None:
        """Start the first template, which imports torch while the study opens and Ray starts."""
        if self.is_cluster or self._early_template:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"The sweep's folder {self._folder} cannot be made: {error.strerror}"
            raise Refused(problem) from None
        ahead = template_ahead(self._env.on_node({}), SweepPaths(self._folder).import_log)
        self._early_template = self._cleanup.enter_context(ahead)

    def start(self, plan: Plan) -> None:
        self.prepare()
        if self.is_cluster:
            witness = _witness(self._folder)
            self._cleanup.callback(witness.unlink, missing_ok=True)
            request = Open(plan, self._env, self._address, "", None, witness, self._runtime_env)
            variables = {"RAY_NUM_REDIS_GET_RETRIES": "3", **os.environ}  # Else a bad token hangs.
        else:
            scratch = embedded.make_scratch()
            request = Open(plan, self._env, None, scratch, self._early_template)
            variables = embedded.variables(scratch)
        self._output = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            self._keeper = processes.start_kept(
                _DISPATCHER,
                theirs.fileno(),
                env=variables | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"},
                output=self._output.fileno(),
                scratch=request.scratch,
            )
        self._channel = Channel(ours)
        self._cleanup.callback(self._end_dispatcher)
        self._channel.post(request)

    def close(self) -> None:
        self._cleanup.close()

    def want(self, units: int) -> None:
        if units != self._wanted:
            self._wanted = units
            self._channel.post(Want(units))

    def send(self, supervisor: int, order: Order) -> None:
        self._orders.setdefault(supervisor, []).append(order)

    def dismiss(self, supervisor: int, shun: str | None = None) -> None:
        self._supervisors.discard(supervisor)
        self._channel.post(Dismiss(supervisor, shun))

    def wait(self) -> list[News]:
        # A supervisor's next poll starts only now, so that it can carry the answers to the last.
        for supervisor in (self._orders.keys() | self._unpolled) & self._supervisors:
            payload = pickle.dumps(self._orders.get(supervisor, []))
            self._channel.post(Mail(supervisor, payload, poll=supervisor in self._unpolled))
        self._orders.clear()
        self._unpolled.clear()
        started, watched = time.monotonic(), select.poll()
        watched.register(self._channel, select.POLLIN | select.POLLOUT * self._channel.has_backlog)
        watched.poll(WAIT_S * 1000)
        self._channel.flush()
        waited = time.monotonic() - started
        self._silence_s += min(waited, 2 * WAIT_S)  # We may have been suspended.
        news = [item for message in self._channel.drain() for item in self._unpack(*message)]
        if not news:
            self._check_connection()
        return news

    def _unpack(self, supervisor: int, message: Any) -> list[News]:
        if isinstance(message, Impossible):
            raise Refused(message.reason)
        if isinstance(message, Heartbeat):
            self._joined, self._silence_s = True, 0.0
            return []
        if isinstance(message, Arrived):
            self._supervisors.add(supervisor)
        if isinstance(message, Arrived | Mail):
            self._unpolled.add(supervisor)
        events = pickle.loads(message.payload) if isinstance(message, Mail) else [message]
        return [News(supervisor, event) for event in events]

    def _check_connection(self) -> None:
        patience = _HEAD_PATIENCE_S if self._joined else _JOIN_PATIENCE_S
        if not self._channel.at_end and self._silence_s < patience * (1 if self.is_cluster else 5):
            return
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 4000))
        words = self._output.read().decode(errors="replace").strip()
        if self._joined:
            cause = "".join(words.partition("Traceback (")[1:])
            raise Halted(
                f"The sweep has lost {self._ray}. Finished trials are stored.\n{cause}".strip()
            )
        raise Refused(f"The sweep cannot reach {self._ray}.\n{words}".strip())

    def _end_dispatcher(self) -> None:
        self._channel.post(Close())
        self._channel.close()
        if self._joined and self._silence_s < _HEAD_PATIENCE_S:
            with suppress(subprocess.TimeoutExpired):
                self._keeper.wait(2.0)
        processes.stop_kept(self._keeper)


def _witness(folder: Path) -> Path:
    for stale in folder.glob(".shared-*"):
        stale.unlink(missing_ok=True)
    witness = folder / f".shared-{uuid.uuid4().hex[:8]}"
    witness.touch()
    return witness
