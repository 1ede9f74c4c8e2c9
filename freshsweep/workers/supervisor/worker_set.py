"""A supervisor's workers: which one takes a trial, which wait, and which go."""

import signal
import time

from freshsweep.wire.messages import Command, Ended, Plan, Task
from freshsweep.workers.supervisor.attempt import LocalAttempt
from freshsweep.workers.supervisor.handles import TemplateHandle, WorkerHandle
from freshsweep.workers.supervisor.spares import Spares

_JUST_NOW_S = 0.5


class WorkerSet:
    def __init__(self, plan: Plan, template: TemplateHandle) -> None:
        self.template = template
        self.alive: dict[int, WorkerHandle] = {}
        """Every worker that has not exited yet."""
        self._plan = plan
        self._idle: list[WorkerHandle] = []
        self._spares = Spares(can_warm=not isinstance(plan.objective, Command))
        self._reusing = plan.settings.isolation == "audited"
        self._last_busy_exit = 0.0

    def assign(self, task: Task) -> list[WorkerHandle] | None:
        """A worker for each rank; None while a task that must be alone waits for others to go."""
        if task.alone:
            self._dismiss([worker for worker in self._idle if worker.may_hold_gpu])
            if any(worker.retired for worker in self.alive.values()):
                return None
        self._idle.sort(key=lambda worker: (not worker.trials, not worker.warmed))
        chosen = [
            self._idle.pop(0) if self._idle else self._fork() for _ in range(self._plan.ranks or 1)
        ]
        number, attempt = task.key
        for worker in chosen:
            worker.name = worker.name or (f"w{number}" + f".{attempt}" * (attempt > 1))
            worker.result = worker.released = None
        return chosen

    def keep_spares(self, task: Task, room: int | None) -> None:
        if task.alone or not task.width or self._plan.ranks:
            return
        busy = sum(not w.retired and w not in self._idle for w in self.alive.values())
        used = [worker for worker in self._idle if worker.trials]
        self._dismiss(used[max(0, task.width - busy) :])
        if self._reusing:
            return
        count, warm = self._spares.wanted(task.width, room)
        while len(self._idle) < count:
            self._rest(self._fork())
        for worker in self._idle:
            if warm and not worker.may_hold_gpu:
                worker.warmed = True
                worker.channel.post(warm)

    def release(self, workers: list[WorkerHandle], ended: Ended) -> None:
        self._spares.learn(ended)
        for worker in workers:
            worker.trials += 1
            fit = worker.status is None and not worker.retired and not ended.void
            self._reusing = bool(fit and worker.released and worker.released.reusable)
            if self._reusing:
                self._rest(worker)
            elif worker.released and worker.released.reusable:
                self._dismiss([worker])
            else:
                worker.retired = True
        if not self._spares.can_warm:
            self._dismiss([w for w in self._idle if w.warmed and not w.trials])

    def forget(self, worker: WorkerHandle) -> None:
        del self.alive[worker.id]
        if worker in self._idle:
            self._idle.remove(worker)
        if worker.name and not (worker.released and worker.released.clean):
            self._last_busy_exit = time.monotonic()
        worker.close()

    def rivals(self, attempt: LocalAttempt) -> bool:
        """Whether other workers hold GPU memory, or did a moment ago."""
        others = (w for w in self.alive.values() if w not in attempt.workers)
        just_left = self._last_busy_exit > max(attempt.assigned, time.monotonic() - _JUST_NOW_S)
        return just_left or any(worker.may_hold_gpu for worker in others)

    def gpu_pids(self) -> set[int]:
        return {w.pid for w in self.alive.values() if w.pid and w.may_hold_gpu}

    def close(self, patience_s: float) -> None:
        self.template.close(patience_s)
        for worker in self.alive.values():
            worker.close()

    def _fork(self) -> WorkerHandle:
        worker = self.template.fork()
        self.alive[worker.id] = worker
        return worker

    def _rest(self, worker: WorkerHandle) -> None:
        worker.idled = True
        self._idle.append(worker)

    def _dismiss(self, workers: list[WorkerHandle]) -> None:
        for worker in workers:
            worker.retired = True
            if worker in self._idle:
                self._idle.remove(worker)
            self.template.kill(worker, signal.SIGKILL)
