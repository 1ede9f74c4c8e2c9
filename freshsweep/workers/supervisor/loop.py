"""The supervisor: owns a template and its workers, and never imports torch."""

import select
import threading
import time
import traceback
from functools import partial

from freshsweep import passwords
from freshsweep.system import node_store
from freshsweep.wire.imports import Clashed
from freshsweep.wire.messages import Down, Imported, Launch, Output, Unlisted
from freshsweep.wire.node_messages import Exited, Forked, Siblings
from freshsweep.workers.files.homeward import homeward
from freshsweep.workers.files.trial_folders import TrialFolders
from freshsweep.workers.supervisor.attempts import Attempts
from freshsweep.workers.supervisor.mailbox import Mailbox
from freshsweep.workers.supervisor.monitor import Monitor
from freshsweep.workers.supervisor.stalls import Stalls
from freshsweep.workers.supervisor.templates import Templates
from freshsweep.workers.supervisor.worker_set import WorkerSet

_IDLE_WAIT_S = 0.5
_CLOSING_PATIENCE_S = 10.0


class _Finished(Exception):
    """The template is gone, and with it every worker."""


class Supervisor:
    """Its loop runs on a thread of its own, which is also the parent of the template."""

    def __init__(self, launch: Launch, folders: TrialFolders | None = None) -> None:
        passwords.know(launch.passwords)
        self._folders = folders or TrialFolders(launch)
        self.mailbox = Mailbox(partial(homeward, folders=self._folders))
        self._launch = launch
        self._plan = launch.plan
        self._closing = False
        # A template holds it too; this bridges the gap to one that replaces a spoilt one.
        self._store = node_store.hold(node_store.folder_of(launch.plan.run_id, launch.env))
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self.mailbox.send([])
        self._thread.join(_CLOSING_PATIENCE_S)

    def _run(self) -> None:
        try:
            self._monitor = Monitor(self._launch)
            self._templates = Templates(
                self._launch, lambda data: self.mailbox.emit(Output(None, data))
            )
            self._workers = WorkerSet(self._plan, self._templates)
            self._stalls = Stalls(self._plan, self._templates, self.mailbox.emit)
            self._attempts = Attempts(
                self._launch,
                self.mailbox,
                self._folders,
                self._templates,
                self._workers,
                self._monitor,
                self._stalls,
            )
            try:
                if self._monitor.cards.are_exclusive():
                    self._attempts.take_turns()
                self._poll()  # The driver knows the room by the time it can start a trial.
                while not self._closing:
                    self._turn()
            finally:
                self._attempts.close()
                self._workers.close()
        except _Finished as end:
            self.mailbox.emit(end.args[0])
        except OSError as error:
            self.mailbox.emit(Down(f"The supervisor cannot go on: {error}"))
        except Exception:
            self.mailbox.emit(Down(f"The supervisor failed:\n{traceback.format_exc()}"))
        finally:
            self._store.close()
            self._folders.close()
            node_store.remove_unheld(self._launch.env)

    def _turn(self) -> None:
        readable = self._wait()
        for order in self.mailbox.take_orders():
            self._attempts.obey(order)
        self._hear_templates()
        for worker in self._workers.alive.values():
            worker.channel.flush()
            if worker.output in readable or worker.channel.fileno() in readable:
                self._attempts.hear(worker)
        self._poll()
        self._attempts.advance()
        workers, attempts = self._workers.alive.values(), self._attempts
        if down := self._stalls.review(workers, attempts.running, attempts.waiting):
            self._templates.abandon()
            raise _Finished(down)

    def _poll(self) -> None:
        if pulse := self._monitor.poll(self._attempts.running, self._workers.gpu_pids):
            self.mailbox.emit(pulse)

    def _wait(self) -> set[int]:
        watched = select.poll()
        watched.register(self.mailbox.bell, select.POLLIN)
        watched.register(self._templates.news, select.POLLIN)
        watched.register(self._templates.log.pipe, select.POLLIN)
        workers = self._workers.alive.values()
        for channel in (*self._templates.channels(), *(worker.channel for worker in workers)):
            if not channel.at_end:
                watched.register(channel, select.POLLIN | select.POLLOUT * channel.has_backlog)
        for worker in workers:
            if worker.output is not None:
                watched.register(worker.output, select.POLLIN)
        alarms = [min(a.next_alarm, self._monitor.next_poll) for a in self._attempts.running]
        wait_s = min([_IDLE_WAIT_S, *(alarm - time.monotonic() for alarm in alarms)])
        return {descriptor for descriptor, _ in watched.poll(max(0.0, wait_s) * 1000)}

    def _hear_templates(self) -> None:
        alive = self._workers.alive
        for message in self._templates.messages():
            match message:
                case Forked(worker, pid):
                    alive[worker].forked(pid)
                    self._attempts.announce(alive[worker])
                case Siblings(worker, pids):
                    alive[worker].siblings = pids
                case Exited(worker, status):
                    self._attempts.exited(alive[worker], status)
                case Clashed(worker, reasons) if worker in alive:
                    self._attempts.clashed(alive[worker], reasons)
                case Unlisted():
                    self.mailbox.emit(message)
                case Down():
                    raise _Finished(message)
                case Imported():
                    self._workers.spares.can_import = message.may_be_ahead and not message.is_shared
                    self._stalls.imported(message.seconds)
                    self._store.close()
                    self.mailbox.emit(message)
