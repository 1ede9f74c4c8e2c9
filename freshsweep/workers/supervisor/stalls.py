"""Naming a supervisor's long waits, and finding which of its processes have frozen."""

import signal
import time
from collections.abc import Callable, Collection, Iterator

from freshsweep.model.paths import SweepPaths
from freshsweep.model.units import format_seconds
from freshsweep.system import processes, procfs
from freshsweep.system.stopwatch import Stopwatch
from freshsweep.wire.messages import QUIET_WAIT_S, Down, Note, Task
from freshsweep.wire.plan import Plan
from freshsweep.workers.supervisor.attempt import LocalAttempt
from freshsweep.workers.supervisor.handles import WorkerHandle
from freshsweep.workers.supervisor.templates import Templates

FROZEN_S = 15.0
FIRST_IMPORT_S = 600.0
START_S = 30.0
_SLOWER_IMPORT = 3  # Several at once share a disk.
_ROUND_S = 0.5


class Stalls:
    def __init__(self, plan: Plan, templates: Templates, say: Callable[[Note], None]) -> None:
        self._templates, self._say = templates, say
        self._timeout = plan.settings.trial_timeout
        self._importing = (
            "Waiting for the objective to be imported. What it prints is in"
            f" {SweepPaths(plan.dir).import_log}."
        )
        self._waits: Stopwatch[str] = Stopwatch()
        self._stopped: Stopwatch[int] = Stopwatch()
        self._unreported: Stopwatch[int] = Stopwatch()
        self._next_round = 0.0
        self._import_s: float | None = None

    def imported(self, seconds: float | None) -> None:
        """By a template or a worker."""
        if seconds is not None:
            self._import_s = max(seconds, self._import_s or 0.0)

    @property
    def start_s(self) -> float:
        """An import that has ended once tells how long a sound one takes."""
        if self._import_s is None:
            return FIRST_IMPORT_S
        return START_S + _SLOWER_IMPORT * self._import_s

    def review(
        self,
        workers: Collection[WorkerHandle],
        attempts: Collection[LocalAttempt],
        waiting: Collection[Task],
    ) -> Down | None:
        """Not None if the template must go."""
        if time.monotonic() < self._next_round:
            return None
        self._next_round = time.monotonic() + _ROUND_S
        self._waits.advance(self._describe(attempts, waiting))
        for text in self._waits.just_past(QUIET_WAIT_S):
            self._say(Note(text))
        if self._timeout:
            patience_s = FIRST_IMPORT_S + self._timeout
            if self._importing in self._waits.just_past(patience_s):
                reason = f"The objective's import has not ended in {format_seconds(patience_s)}."
                return Down(reason, for_good=True)
        # Only its template can tell of a worker's fork, or of its exit.
        self._unreported.advance(w.id for w in workers if w.pid is None or procfs.has_ended(w.pid))
        if self._has_stopped_template(workers, attempts) or self._unreported.just_past(FROZEN_S):
            return Down(f"The template process has not answered for {format_seconds(FROZEN_S)}.")
        return None

    def _describe(
        self, attempts: Collection[LocalAttempt], waiting: Collection[Task]
    ) -> Iterator[str]:
        if not self._templates.is_ready:
            yield self._importing
        elif waiting and self._templates.is_learning:
            yield "Trials wait while their late imports are preloaded (preload=false: never)."
        elif waiting:
            yield "A trial that is to run alone waits for earlier workers to exit."
        for attempt in attempts:
            if attempt.begun is None:
                yield f"Trial {attempt.task.key[0]} waits for its worker to import the objective."
            elif attempt.is_decided:
                yield f"Trial {attempt.task.key[0]} has ended, and waits for its worker to exit."

    def _has_stopped_template(
        self, workers: Collection[WorkerHandle], attempts: Collection[LocalAttempt]
    ) -> bool:
        """A stopped worker is continued instead, since it may hold hours of work."""
        if (keeper := self._templates.keeper_pid) is None:
            return False
        # A command is stopped while its folder goes home.
        held = {pid for one in attempts if one.awaits_the_driver for pid in one.processes()}
        pids = {keeper, *processes.descendants(keeper)} - held
        self._stopped.advance(filter(procfs.is_stopped, pids))
        for pid in self._stopped.just_past(FROZEN_S):
            if any(worker.pid == pid for worker in workers):
                processes.signal_all([pid], signal.SIGCONT)
                self._say(Note(f"A signal had stopped the worker with pid {pid}; it goes on now."))
            elif any(pid in worker.started() for worker in workers):
                self._say(Note(f"A trial's process is stopped; to continue it: kill -CONT {pid}"))
            else:
                return True
        return False
