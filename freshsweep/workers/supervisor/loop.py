"""The supervisor: owns a template and its workers, and never imports torch."""

import dataclasses
import select
import signal
import threading
import time
import traceback
from collections import deque
from functools import partial

from freshsweep import passwords
from freshsweep.model.record import Worker
from freshsweep.system import node_store
from freshsweep.system.exclusive import says_gpu_is_taken
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.imports import Clashed
from freshsweep.wire.messages import (
    Assigned,
    Begun,
    Call,
    Down,
    Ended,
    Exclusive,
    Exited,
    Forked,
    Imported,
    Key,
    Launch,
    Loaded,
    Note,
    Order,
    Released,
    Reply,
    Retime,
    Siblings,
    Task,
    Unlisted,
)
from freshsweep.workers.supervisor.attempt import LocalAttempt
from freshsweep.workers.supervisor.folder_copies import FolderCopies
from freshsweep.workers.supervisor.handles import WorkerHandle
from freshsweep.workers.supervisor.mailbox import Mailbox
from freshsweep.workers.supervisor.meeting import new_meeting
from freshsweep.workers.supervisor.monitor import Monitor
from freshsweep.workers.supervisor.stalls import Stalls
from freshsweep.workers.supervisor.templates import Templates
from freshsweep.workers.supervisor.worker_set import WorkerSet

_IDLE_WAIT_S = 0.5
_CLOSING_PATIENCE_S = 10.0
_MOST_EARLY_OUTPUT = 1 << 20
_ONE_AT_A_TIME = (
    "GPU {} of {} takes one process at a time (exclusive-process mode), so per_gpu is 1 on such"
    " a GPU."
)


class _Finished(Exception):
    """The template is gone, and with it every worker."""


class Supervisor:
    """Its loop runs on a thread of its own, which is also the parent of the template."""

    def __init__(self, launch: Launch) -> None:
        passwords.know(launch.passwords)
        self.mailbox = Mailbox()
        self._launch = launch
        self._plan = launch.plan
        self._waiting: deque[Task] = deque()
        self._attempts: dict[Key, LocalAttempt] = {}
        self._copies = FolderCopies(launch.plan.dir, partial(self.mailbox.send, []))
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
            self._templates = Templates(self._launch)
            self._workers = WorkerSet(self._plan, self._templates)
            self._stalls = Stalls(self._plan, self._templates, self.mailbox.emit)
            try:
                if self._monitor.cards.are_exclusive():
                    self._take_turns()
                self._poll()  # The driver knows the room by the time it can start a trial.
                while not self._closing:
                    self._turn()
            finally:
                self._copies.close()
                for attempt in self._attempts.values():
                    attempt.log.close()
                    if attempt.is_decided:  # It need not run again.
                        self.mailbox.emit(attempt.end())
                self._workers.close()
        except _Finished as end:
            self.mailbox.emit(end.args[0])
        except OSError as error:
            self.mailbox.emit(Down(f"The supervisor cannot go on: {error}"))
        except Exception:
            self.mailbox.emit(Down(f"The supervisor failed:\n{traceback.format_exc()}"))
        finally:
            self._store.close()
            node_store.remove_unheld(self._launch.env)

    def _turn(self) -> None:
        readable = self._wait()
        for order in self.mailbox.take_orders():
            self._obey(order)
        for copied in self._copies.take_finished():
            if isinstance(copied, Task):
                self._waiting.append(copied)
            else:
                self.mailbox.emit(copied)
        self._hear_templates()
        for worker in self._workers.alive.values():
            worker.channel.flush()
            if worker.output in readable or worker.channel.fileno() in readable:
                self._hear_worker(worker)
        self._poll()
        now = time.monotonic()
        for attempt in list(self._attempts.values()):
            if attempt.is_over:
                self._end(attempt)
            else:
                attempt.enforce(now)
        while self._templates.is_ready and self._waiting and self._start(self._waiting[0]):
            self._waiting.popleft()
        workers, attempts = self._workers.alive.values(), self._attempts.values()
        if down := self._stalls.review(workers, attempts, self._waiting):
            self._templates.abandon()
            raise _Finished(down)

    def _poll(self) -> None:
        if pulse := self._monitor.poll(self._attempts.values(), self._workers.gpu_pids):
            self.mailbox.emit(pulse)

    def _obey(self, order: Order) -> None:
        if isinstance(order, Retime):
            settings = self._plan.settings.model_copy(update={"trial_timeout": order.limit_s})
            self._plan = dataclasses.replace(self._plan, settings=settings)
            for running in self._attempts.values():
                running.retime(order.limit_s)
            return
        attempt = self._attempts.get(order.key)
        if isinstance(order, Task) and order.descent and not order.rank:
            self._copies.begin(order, order.descent)
        elif isinstance(order, Task):
            self._waiting.append(order)
        elif isinstance(order, Reply):
            if attempt:
                attempt.answered()
                attempt.workers[order.rank - attempt.task.rank].channel.post(order)
        elif attempt:
            attempt.impose(order.result)
        elif task := next((task for task in self._waiting if task.key == order.key), None):
            self._waiting.remove(task)
            self.mailbox.emit(Ended(task.key, order.result))
        else:
            self._copies.stop(order)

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
        alarms = [min(a.next_alarm, self._monitor.next_poll) for a in self._attempts.values()]
        wait_s = min([_IDLE_WAIT_S, *(alarm - time.monotonic() for alarm in alarms)])
        return {descriptor for descriptor, _ in watched.poll(max(0.0, wait_s) * 1000)}

    def _hear_templates(self) -> None:
        alive = self._workers.alive
        for message in self._templates.messages():
            match message:
                case Forked(worker, pid):
                    alive[worker].forked(pid)
                    self._announce(alive[worker])
                case Siblings(worker, pids):
                    alive[worker].siblings = pids
                case Exited(worker, status):
                    self._exited(alive[worker], status)
                case Clashed(worker, reasons) if worker in alive:
                    self._clashed(alive[worker], reasons)
                case Unlisted():
                    self.mailbox.emit(message)
                case Down():
                    raise _Finished(message)
                case Imported():
                    self._workers.spares.can_import = message.may_be_ahead and not message.is_shared
                    self._stalls.imported(message.seconds)
                    self._store.close()
                    self.mailbox.emit(message)

    def _clashed(self, worker: WorkerHandle, reasons: dict[str, str]) -> None:
        self._templates.clashed(worker, reasons)
        if place := self._place_of(worker):
            place[0].clashed()
        else:
            worker.kill(signal.SIGKILL)

    def _place_of(self, worker: WorkerHandle) -> tuple[LocalAttempt, int] | None:
        for attempt in self._attempts.values():
            if worker in attempt.workers:
                return attempt, attempt.workers.index(worker)
        return None

    def _hear_worker(self, worker: WorkerHandle) -> None:
        messages, output = worker.channel.drain(), worker.read_output()
        for loaded in (message for message in messages if isinstance(message, Loaded)):
            self._workers.spares.loaded(loaded)
            self._stalls.imported(loaded.seconds)
        if any(isinstance(message, Exclusive) for message in messages):
            self._take_turns()
        if (place := self._place_of(worker)) is None:
            if not worker.trials:
                worker.early_output = (worker.early_output + output)[-_MOST_EARLY_OUTPUT:]
            return
        attempt, rank = place
        attempt.log.write(output)
        for message in messages:
            if isinstance(message, Begun):
                attempt.begin(rank, message.host_bytes)
            elif isinstance(message, Call):
                if message.wants_reply and message.rank == 0:  # Other ranks may wait for rank 0.
                    attempt.asked()
                self.mailbox.emit(message)
            elif isinstance(message, Result):
                if worker.result is None:
                    self._review_gpu(attempt, message)
                attempt.take(rank, message)
            elif isinstance(message, Note):
                self.mailbox.emit(message)
            elif isinstance(message, Released):
                worker.released = message

    def _review_gpu(self, attempt: LocalAttempt, result: Result) -> None:
        """What a rank's result says of the GPU, and of the other workers on it."""
        if self._monitor.learn(result.cuda) and self._monitor.cards.are_exclusive():
            self._take_turns()
        if result.exhausted == "gpu":
            attempt.shared |= self._workers.rivals(attempt) and not self._monitor.met_its_cap()
        is_refused = bool(result.failure) and says_gpu_is_taken(str(result.failure))
        if is_refused and self._launch.gpus and self._workers.had_company(attempt):
            attempt.was_locked_out = True
            self._take_turns()

    def _take_turns(self) -> None:
        if self._workers.spares.is_exclusive:
            return
        self._workers.spares.is_exclusive = True
        self.mailbox.emit(Exclusive())
        if self._plan.settings.per_gpu != 1:
            text = _ONE_AT_A_TIME.format(",".join(self._launch.gpus), self._launch.node)
            self.mailbox.emit(Note(text, topic="exclusive GPU"))

    def _exited(self, worker: WorkerHandle, status: int) -> None:
        self._hear_worker(worker)
        worker.status = status
        if place := self._place_of(worker):
            attempt, rank = place
            if attempt.is_untouched and worker.idled and len(attempt.workers) == 1:
                # It died in waiting, which says nothing of this trial.
                attempt.log.close()
                del self._attempts[attempt.task.key]
                self._waiting.appendleft(dataclasses.replace(attempt.task, width=0))
            else:
                attempt.exited(rank, status)
        self._workers.forget(worker)

    def _start(self, task: Task) -> bool:
        workers = self._workers.assign(task)
        if workers is None:
            return False
        if self._plan.ranks and not task.meeting:
            task = dataclasses.replace(task, meeting=new_meeting(self._launch))
        attempt = LocalAttempt(self._plan, task, workers, self._stalls.start_s)
        self._attempts[task.key] = attempt
        for rank, worker in enumerate(workers):
            worker.channel.post(dataclasses.replace(task, rank=task.rank + rank))
            attempt.log.write(worker.early_output)
            worker.early_output = b""
            self._announce(worker)
        self._workers.keep_spares(task, self._monitor.room, self._monitor.host_free)
        return True

    def _announce(self, worker: WorkerHandle) -> None:
        place = self._place_of(worker)
        if place and place[1] == 0 and worker.pid is not None and worker.name is not None:
            described = Worker(
                id=worker.name,
                node=self._launch.node,
                pid=worker.pid,
                gpus=list(self._launch.gpus),
                trials_before=worker.trials,
            )
            task = place[0].task
            is_awaited = self._plan.parts > 1 and not task.rank
            self.mailbox.emit(Assigned(task.key, described, task.meeting if is_awaited else None))

    def _end(self, attempt: LocalAttempt) -> None:
        if any(worker.pid is None for worker in attempt.workers):
            return  # The template's word of the fork is still on its way.
        for worker in attempt.workers:
            attempt.log.write(worker.read_output())
        del self._attempts[attempt.task.key]
        ended = attempt.end()
        if ended.result.exhausted == "gpu":
            ended = self._monitor.naming_strangers(ended, self._workers.gpu_pids())
        hazards = self._templates.spoilt.hazards if self._templates.spoilt else ()
        result = ended.result.measuring(findings=[*ended.result.measured.findings, *hazards])
        self.mailbox.emit(dataclasses.replace(ended, result=result))
        self._workers.release(attempt.workers, ended)
