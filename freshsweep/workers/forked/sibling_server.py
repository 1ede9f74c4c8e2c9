"""The template's side of `trials.siblings`. It never waits for a client."""

import errno
import os
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from freshsweep.trials import siblings
from freshsweep.trials.siblings import JobInput, WantSibling, WantStatus
from freshsweep.wire.channel import Channel, listen
from freshsweep.wire.node_messages import Siblings
from freshsweep.wire.plan import Plan
from freshsweep.workers.forked import exiting, services, warmup
from freshsweep.workers.forked.program import Program


@dataclass
class _Family:
    """A living worker, and its siblings."""

    worker: int
    output: int
    running: set[int] = field(default_factory=set)
    statuses: dict[int, int] = field(default_factory=dict)
    """Of those that have exited, until somebody asks."""


class SiblingServer:
    def __init__(
        self,
        plan: Plan,
        has_program: bool,
        leave_template: Callable[[int, int], None],
        tell_supervisor: Callable[[Siblings], None],
    ) -> None:
        """`leave_template` gets the template's pid and the output, in a new fork."""
        self._plan = plan
        self._has_program = has_program
        self._leave_template = leave_template
        self._tell_supervisor = tell_supervisor
        self._listener, self.address = listen()
        self._listener.setblocking(False)
        self._families: dict[int, _Family] = {}  # By the worker's pid.
        self._clients: dict[Channel, WantStatus | None] = {}

    def close(self) -> None:
        """For a fork of the template."""
        self._listener.close()
        for client in self._clients:
            client.close()
        for family in self._families.values():
            os.close(family.output)
        self._clients, self._families = {}, {}

    def descriptors(self) -> list[int]:
        """Call `serve` when one of them can be read."""
        return [self._listener.fileno(), *(client.fileno() for client in self._clients)]

    def add_worker(self, pid: int, worker: int, output: int) -> None:
        """It takes over the descriptor."""
        self._families[pid] = _Family(worker, output)

    def of_worker(self, pid: int) -> list[int]:
        return list(self._families[pid].running)

    def belongs_to_a_worker(self, pid: int) -> bool:
        """Whether this child of the template is a living worker's sibling, or was left by one."""
        if any(pid in family.running for family in self._families.values()):
            return True
        with suppress(ProcessLookupError):
            return os.getpgid(pid) in self._families
        return False

    def reaped(self, pid: int, status: int) -> None:
        """Of any child. A dead worker's siblings are orphans, which the template kills."""
        if gone := self._families.pop(pid, None):
            os.close(gone.output)
        for family in self._families.values():
            if pid in family.running:
                family.running.remove(pid)
                family.statuses[pid] = status
                self._tell_supervisor(Siblings(family.worker, tuple(family.running)))

    def serve(self) -> None:
        """Call it after reaping too, since a client may wait for a status."""
        with suppress(OSError):  # Nobody else is waiting, or there is no descriptor for now.
            while True:
                if client := Channel.accept(self._listener):
                    self._clients[client] = None
        for client, waiting in list(self._clients.items()):
            request = next(iter(client.drain()), waiting)
            if client.at_end:
                self._dismiss(client)
            elif isinstance(request, WantSibling):
                self._fork(client, request.worker_pid)
            elif isinstance(request, WantStatus):
                self._report(client, request)

    def _dismiss(self, client: Channel, answer: int | OSError | None = None) -> None:
        client.post(answer)
        client.close()
        del self._clients[client]

    def _report(self, client: Channel, request: WantStatus) -> None:
        for family in self._families.values():
            if request.pid in family.running and request.blocking:
                self._clients[client] = request
                return
            if request.pid in family.running or request.pid in family.statuses:
                self._dismiss(client, family.statuses.pop(request.pid, None))
                return
        self._dismiss(client, OSError(errno.ECHILD, os.strerror(errno.ECHILD)))

    def _fork(self, client: Channel, worker_pid: int) -> None:
        template, pid = os.getpid(), None
        # The template's handler would swallow a TERM that came before the sibling has left it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            if (family := self._families.get(worker_pid)) is None:
                raise OSError(errno.ESRCH, "the trial's worker has gone")
            pid = os.fork()
        except OSError as error:
            self._dismiss(client, error)
            return
        finally:
            if pid != 0:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        if pid == 0:
            del self._clients[client]
            self._become_sibling(template, client, worker_pid, os.dup(family.output))
        family.running.add(pid)
        self._dismiss(client, pid)
        self._tell_supervisor(Siblings(family.worker, tuple(family.running)))

    def _become_sibling(
        self, template: int, client: Channel, worker_pid: int, output: int
    ) -> NoReturn:
        status = 1
        try:
            with suppress(OSError):  # The worker has died this instant, and we are next.
                os.setpgid(0, worker_pid)
            self._leave_template(template, output)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            services.enter_worker(self.address, worker_pid)
            exiting.disown_exit_handlers()
            warmup.renew_thread_pool()
            status = self._run_job(client)
            exiting.exit_as_python_does()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _run_job(self, client: Channel) -> int:
        """All that a sibling does of the user's, and so all that it imports, happens in here."""
        job, descriptors = siblings.receive_job(client)
        load = None if self._has_program else lambda: Program.load(self._plan)
        return job(JobInput(descriptors, load))
