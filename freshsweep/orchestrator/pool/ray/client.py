"""Where the driver gets its supervisors: from Ray, or one in its own process."""

from __future__ import annotations

import os
import pickle
import select
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

from freshsweep.errors import Halted, Refused
from freshsweep.orchestrator.early import early_template
from freshsweep.orchestrator.pool.environment import TrialEnvironment, cluster_of
from freshsweep.orchestrator.pool.ray import embedded
from freshsweep.orchestrator.pool.ray.protocol import (
    Arrived,
    Close,
    Dismiss,
    Heartbeat,
    Impossible,
    Mail,
    Note,
    Open,
    Want,
)
from freshsweep.system import processes
from freshsweep.system.machine import local_gpus
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import Event, Launch, Order, Plan
from freshsweep.workers.supervisor.loop import Supervisor

News = tuple[int, Event | Arrived | Note]
"""With the id of the supervisor that it concerns."""

WAIT_S = 0.1
_JOIN_PATIENCE_S = 60.0
_HEAD_PATIENCE_S = 15.0
_DISPATCHER = "freshsweep.orchestrator.pool.ray.dispatcher"


class Pool(Protocol):
    is_cluster: bool

    def want(self, units: int) -> None: ...

    def send(self, supervisor: int, order: Order) -> None:
        """It leaves at the next `wait`."""

    def dismiss(self, supervisor: int, shun: str | None = None) -> None: ...

    def wait(self) -> list[News]:
        """Returns within a fraction of a second."""


@contextmanager
def ray_pool(plan: Plan, head_start: str | None = None) -> Iterator[Pool]:
    address, runtime_env = cluster_of(plan.settings)
    env = TrialEnvironment.of_driver(plan.settings, plan.ranks, local=address is None)
    with ExitStack() as stack:
        if address is None:
            early = head_start or stack.enter_context(
                early_template(plan.settings, plan.ranks, plan.dir)
            )
            scratch = embedded.make_scratch()
            request, variables = Open(plan, env, None, scratch, early), embedded.variables(scratch)
        else:
            witness = _witness(plan.dir)
            stack.callback(witness.unlink, missing_ok=True)
            request = Open(plan, env, address, witness=witness, runtime_env=runtime_env)
            variables = {"RAY_NUM_REDIS_GET_RETRIES": "3", **os.environ}  # Else a bad token hangs.
        pool = RayPool(request, variables, stack.enter_context(tempfile.TemporaryFile()))
        stack.callback(pool.close)
        yield pool


def _witness(folder: Path) -> Path:
    for stale in folder.glob(".shared-*"):
        stale.unlink(missing_ok=True)
    witness = folder / f".shared-{uuid.uuid4().hex[:8]}"
    witness.touch()
    return witness


class RayPool:
    """The driver's end of the line to its dispatcher."""

    def __init__(self, request: Open, variables: dict[str, str], output: IO[bytes]) -> None:
        self.is_cluster = request.address is not None
        self._ray = f"the Ray cluster at {request.address}" if request.address else "its Ray"
        self._output = output
        ours, theirs = socket.socketpair()
        with theirs:
            self._keeper = processes.start_kept(
                _DISPATCHER,
                theirs.fileno(),
                env=variables | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"},
                output=output.fileno(),
                scratch=request.scratch,
            )
        self._channel = Channel(ours)
        self._channel.post(request)
        self._orders: dict[int, list[Order]] = {}
        self._unpolled: set[int] = set()
        self._supervisors: set[int] = set()
        self._wanted = -1
        self._joined = False
        self._silence_s = 0.0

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
        self._silence_s += min(
            time.monotonic() - started, 2 * WAIT_S
        )  # We may have been suspended.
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
        return [(supervisor, event) for event in events]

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

    def close(self) -> None:
        self._channel.post(Close())
        self._channel.close()
        if self._joined and self._silence_s < _HEAD_PATIENCE_S:
            with suppress(subprocess.TimeoutExpired):
                self._keeper.wait(2.0)
        processes.stop_kept(self._keeper)


class LocalPool:
    """One supervisor on a thread of this process, for the commands that need no Ray."""

    is_cluster = False

    def __init__(self, plan: Plan) -> None:
        count = 1 if plan.settings.gpus == "auto" else plan.settings.gpus
        gpus = tuple(local_gpus(plan.settings.gpus)[:count])
        env = TrialEnvironment.of_driver(plan.settings, plan.ranks, local=True).on_node({})
        self._launch = Launch(plan, env, socket.gethostname(), gpus)
        self._supervisor: Supervisor | None = None
        self._id = 0

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.dismiss(self._id)

    def want(self, units: int) -> None:
        pass

    def send(self, supervisor: int, order: Order) -> None:
        if self._supervisor and supervisor == self._id:
            self._supervisor.mailbox.send([order])

    def dismiss(self, supervisor: int, shun: str | None = None) -> None:
        if self._supervisor:
            self._supervisor.close()
        self._supervisor, self._id = None, self._id + 1

    def wait(self) -> list[News]:
        if self._supervisor is None:
            self._supervisor = Supervisor(self._launch)
            return [(self._id, Arrived(self._launch.node, self._launch.gpus, 1))]
        return [(self._id, event) for event in self._supervisor.mailbox.exchange([])]
