"""A supervisor's attempts: the driver's orders for them, and what their workers say."""

import dataclasses
import pickle
import signal
import time
from collections import deque
from functools import partial

from freshsweep.model.record import Worker
from freshsweep.system.exclusive import says_gpu_is_taken
from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.messages import (
    Assigned,
    Call,
    Ended,
    Exclusive,
    Key,
    Launch,
    Note,
    Order,
    Reply,
    Retime,
    Task,
)
from freshsweep.wire.node_messages import Begun, Loaded, Released
from freshsweep.wire.plan import Command
from freshsweep.workers.files.failures import blamed_on_a_full_disk
from freshsweep.workers.files.project_writes import stray_files
from freshsweep.workers.files.trial_folders import Activity, TrialFolders
from freshsweep.workers.supervisor.attempt import LocalAttempt
from freshsweep.workers.supervisor.folder_copies import FolderCopies
from freshsweep.workers.supervisor.handles import WorkerHandle
from freshsweep.workers.supervisor.mailbox import Mailbox
from freshsweep.workers.supervisor.mailed_log import MailedLog
from freshsweep.workers.supervisor.meeting import new_meeting
from freshsweep.workers.supervisor.monitor import Monitor
from freshsweep.workers.supervisor.stalls import Stalls
from freshsweep.workers.supervisor.templates import Templates
from freshsweep.workers.supervisor.worker_set import WorkerSet

_MOST_EARLY_OUTPUT = 1 << 20
_ONE_AT_A_TIME = (
    "GPU {} of {} takes one process at a time (exclusive-process mode), so per_gpu is 1 on such"
    " a GPU."
)


class Attempts:
    def __init__(
        self,
        launch: Launch,
        mailbox: Mailbox,
        folders: TrialFolders,
        templates: Templates,
        workers: WorkerSet,
        monitor: Monitor,
        stalls: Stalls,
    ) -> None:
        self.waiting: deque[Task] = deque()
        self._running: dict[Key, LocalAttempt] = {}
        self.running = self._running.values()
        self._launch, self._plan, self._mailbox, self._folders = (
            launch,
            launch.plan,
            mailbox,
            folders,
        )
        self._templates, self._workers, self._monitor, self._stalls = (
            templates,
            workers,
            monitor,
            stalls,
        )
        self._copies = FolderCopies(launch.plan.dir, partial(mailbox.send, []))
        folders.activity = self._activity

    def advance(self) -> None:
        """End those that are over, hold the others to their limits, and start those that can."""
        for copied in self._copies.take_finished():
            if isinstance(copied, Task):
                self.waiting.append(copied)
            else:
                self._mailbox.emit(copied)
        now = time.monotonic()
        for attempt in list(self.running):
            if attempt.is_over:
                self._end(attempt)
            else:
                attempt.enforce(now)
        while self._templates.is_ready and self.waiting and self._start(self.waiting[0]):
            self.waiting.popleft()

    def close(self) -> None:
        self._copies.close()
        for attempt in self.running:
            attempt.log.close()
            if attempt.is_decided:  # It need not run again.
                self._mailbox.emit(attempt.end())

    def obey(self, order: Order) -> None:
        if isinstance(order, Retime):
            settings = self._plan.settings.model_copy(update={"trial_timeout": order.limit_s})
            self._plan = dataclasses.replace(self._plan, settings=settings)
            for running in self._running.values():
                running.retime(order.limit_s)
            return
        attempt = self._running.get(order.key)
        if isinstance(order, Task) and order.descent and not (order.rank or order.is_away):
            self._copies.begin(order, order.descent)
        elif isinstance(order, Task):
            self.waiting.append(order)
        elif isinstance(order, Reply):
            if attempt:
                attempt.answered()
                attempt.workers[order.rank - attempt.task.rank].channel.post(order)
        elif attempt:
            attempt.stop(order.result, has_other_parts=self._plan.parts > 1)
        elif task := next((task for task in self.waiting if task.key == order.key), None):
            self.waiting.remove(task)
            self._mailbox.emit(Ended(task.key, order.result))
        else:
            self._copies.stop(order)

    def clashed(self, worker: WorkerHandle, reasons: dict[str, str]) -> None:
        self._templates.clashed(worker, reasons)
        if place := self._place_of(worker):
            place[0].clashed()
        else:
            worker.kill(signal.SIGKILL)

    def _place_of(self, worker: WorkerHandle) -> tuple[LocalAttempt, int] | None:
        for attempt in self._running.values():
            if worker in attempt.workers:
                return attempt, attempt.workers.index(worker)
        return None

    def hear(self, worker: WorkerHandle) -> None:
        messages, output = worker.channel.drain(), worker.read_output()
        for loaded in (message for message in messages if isinstance(message, Loaded)):
            self._workers.spares.loaded(loaded)
            self._stalls.imported(loaded.seconds)
        if any(isinstance(message, Exclusive) for message in messages):
            self.take_turns()
        if (place := self._place_of(worker)) is None:
            if not worker.trials:
                worker.early_output = (worker.early_output + output)[-_MOST_EARLY_OUTPUT:]
            return
        attempt, rank = place
        attempt.log.write(output)
        for message in messages:
            if isinstance(message, Begun):
                attempt.begin(rank, message.host_bytes)
            elif isinstance(message, Call) and message.mark == "saved":
                self._folders.reported[message.key] = pickle.loads(message.payload).state
            elif isinstance(message, Call):
                if message.wants_reply and message.rank == 0:  # Other ranks may wait for rank 0.
                    attempt.asked()
                attempt.reports[rank] += message.mark == "report"
                self._mailbox.emit(message)
            elif isinstance(message, Result):
                if worker.result is None:
                    self._review_gpu(attempt, message)
                attempt.take(rank, message)
            elif isinstance(message, Note):
                self._mailbox.emit(message)
            elif isinstance(message, Released):
                worker.released = message

    def _review_gpu(self, attempt: LocalAttempt, result: Result) -> None:
        """What a rank's result says of the GPU, and of the other workers on it."""
        if self._monitor.learn(result.cuda) and self._monitor.cards.are_exclusive():
            self.take_turns()
        if result.exhausted == "gpu":
            attempt.shared |= self._workers.rivals(attempt) and not self._monitor.met_its_cap()
        is_refused = bool(result.failure) and says_gpu_is_taken(str(result.failure))
        if is_refused and self._launch.gpus and self._workers.had_company(attempt):
            attempt.was_locked_out = True
            self.take_turns()

    def take_turns(self) -> None:
        if self._workers.spares.is_exclusive:
            return
        self._workers.spares.is_exclusive = True
        self._mailbox.emit(Exclusive())
        if self._plan.settings.per_gpu != 1:
            text = _ONE_AT_A_TIME.format(",".join(self._launch.gpus), self._launch.node)
            self._mailbox.emit(Note(text, topic="exclusive GPU"))

    def exited(self, worker: WorkerHandle, status: int) -> None:
        self.hear(worker)
        worker.status = status
        if place := self._place_of(worker):
            attempt, rank = place
            if attempt.is_untouched and worker.idled and len(attempt.workers) == 1:
                # It died in waiting, which says nothing of this trial.
                attempt.log.close()
                del self._running[attempt.task.key]
                self.waiting.appendleft(dataclasses.replace(attempt.task, width=0))
            else:
                attempt.exited(rank, status)
        self._workers.forget(worker)

    def _start(self, task: Task) -> bool:
        workers = self._workers.assign(task)
        if workers is None:
            return False
        if self._plan.ranks and not task.meeting:
            task = dataclasses.replace(task, meeting=new_meeting(self._launch))
        task = self._folders.placed(task)
        files = TrialFiles(self._plan.dir, task.key[0])
        log = (
            MailedLog(task.key, self._mailbox) if task.mails_output else files.open_log(task.key[1])
        )
        attempt = LocalAttempt(self._plan, task, workers, log, self._stalls.start_s)
        self._running[task.key] = attempt
        for rank, worker in enumerate(workers):
            worker.channel.post(dataclasses.replace(task, rank=task.rank + rank))
            attempt.log.write(worker.early_output)
            worker.early_output = b""
            self.announce(worker)
        self._workers.keep_spares(task, self._monitor.room, self._monitor.host_free)
        return True

    def _activity(self, key: Key) -> Activity:
        """On another thread. Only rank 0 of a command reports."""
        if (attempt := self._running.get(key)) is None:
            return Activity()
        is_command = isinstance(self._plan.objective, Command)
        return Activity(attempt.processes(), () if is_command else tuple(attempt.reports))

    def announce(self, worker: WorkerHandle) -> None:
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
            self._mailbox.emit(Assigned(task.key, described, task.meeting if is_awaited else None))

    def _end(self, attempt: LocalAttempt) -> None:
        if any(worker.pid is None for worker in attempt.workers):
            return  # The template's word of the fork is still on its way.
        for worker in attempt.workers:
            attempt.log.write(worker.read_output())
        del self._running[attempt.task.key]
        ended = attempt.end()
        if ended.result.exhausted == "gpu":
            ended = self._monitor.naming_strangers(ended, self._workers.gpu_pids())
        if attempt.task.folder:
            ended = blamed_on_a_full_disk(ended, attempt.task.folder, self._launch.node)
        hazards = self._templates.spoilt.hazards if self._templates.spoilt else ()
        result = ended.result.measuring(findings=[*ended.result.measured.findings, *hazards])
        if warning := stray_files(self._plan):
            self._mailbox.emit(Note(warning, topic="stray files"))
        self._mailbox.emit(dataclasses.replace(ended, result=result))
        self._workers.release(attempt.workers, ended)
