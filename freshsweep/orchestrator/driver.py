"""The driver's loop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress

from freshsweep.errors import FreshsweepError, Refused
from freshsweep.model.sweep import Observer, Progress
from freshsweep.orchestrator.decide import bad_gpus, retry
from freshsweep.orchestrator.decide.admission import Placement
from freshsweep.orchestrator.decide.hints import Usage
from freshsweep.orchestrator.decide.packing import Packer
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.pool.ray.client import News, Pool
from freshsweep.orchestrator.pool.ray.protocol import Arrived, Note
from freshsweep.orchestrator.roster import Roster
from freshsweep.orchestrator.state import Flight, SupervisorState
from freshsweep.orchestrator.study.answers import Responder
from freshsweep.orchestrator.study.ledger import Ledger
from freshsweep.orchestrator.study.resume import SpaceCheck
from freshsweep.storage.format import record_of
from freshsweep.wire.messages import (
    Assigned,
    Call,
    Command,
    Down,
    Ended,
    Failure,
    Imported,
    Plan,
    Pulse,
    Result,
    Task,
)

_FLUSH_S = 1.0
_MOST_WANTED = 100_000


class Driver:
    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        goal: Goal,
        pool: Pool,
        observer: Observer,
        space_check: SpaceCheck,
        imported: Callable[[Imported], None],
    ) -> None:
        self._plan, self._settings = plan, plan.settings
        self._ledger, self._goal, self._pool, self._observer = ledger, goal, pool, observer
        self._space_check = space_check
        self._roster = Roster(pool, observer.note, imported)
        self._limit = math.inf if plan.settings.parallel == "auto" else plan.settings.parallel
        self._packer = Packer() if plan.settings.per_gpu == "auto" else None
        self._health = bad_gpus.Health()
        self._usage = Usage()
        self._running: dict[Flight, Responder] = {}
        self._again: list[Flight] = []
        """Trials in flight that wait for their next attempt."""
        self._has_imported = False
        self._next_flush = 0.0

    def run(self, check_signals: Callable[[], None]) -> None:
        try:
            while self._running or self._startable():
                self._dispatch(check_signals)
                self._tick()
                try:
                    arrivals = self._pool.wait()
                finally:  # Slurm signals every process; deaths that it causes are no trial's fault.
                    check_signals()
                for news in arrivals:
                    self._handle(news)
        finally:
            with suppress(FreshsweepError):  # If they stay RUNNING, the next run finds them too.
                for flight in (*self._running, *self._again):
                    if not self._ledger.frozen(flight).state.is_finished():
                        self._ledger.put_back(flight)
                self._ledger.mirror.flush()
        if self._goal.ending:
            raise self._goal.ending
        can_reuse = not (self._plan.ranks or isinstance(self._plan.objective, Command))
        if hint := self._usage.hint(self._settings, can_reuse=can_reuse):
            self._observer.hint(hint)

    def _new_trials(self) -> float:
        allowed = self._goal.trials_to_start(self._ledger.study)
        return allowed if allowed > 0 and self._ledger.has_next() else 0

    def _startable(self) -> float:
        return 0 if self._goal.ending else len(self._again) + self._new_trials()

    def _dispatch(self, check_signals: Callable[[], None]) -> None:
        unplaced = 0
        if len(self._running) < self._limit and not self._goal.ending:
            placement = Placement(self._roster.all, self._packer)
            for flight in list(self._again):
                if len(self._running) < self._limit and (
                    supervisor := placement.for_another_attempt(flight)
                ):
                    self._start(flight, supervisor, placement)
            while (
                len(self._running) + len(self._again) < self._limit
                and (supervisor := placement.for_new_trial())
                and self._new_trials()
            ):
                check_signals()  # A slow sampler can take long to fill many slots.
                self._again.append(flight := self._ledger.begin())
                self._goal.started()
                self._start(flight, supervisor, placement)
            unplaced = int(min(self._limit - len(self._running), self._startable(), _MOST_WANTED))
        self._roster.resize(unplaced)

    def _start(self, flight: Flight, supervisor: SupervisorState, placement: Placement) -> None:
        trial = self._ledger.attempt(flight)
        self._again.remove(flight)
        self._running[flight] = Responder(flight.trial, self._ledger.mirror, self._space_check)
        neighbours = [
            other
            for s in self._roster.all
            if s.node == supervisor.node
            for other in s.running.values()
        ]
        flight.shared_node, flight.width = bool(neighbours), placement.width(supervisor)
        for other in neighbours:
            other.shared_node = True
        supervisor.running[flight.key] = flight
        width = int(min(flight.width, self._limit)) if self._goal.trials > 0 else 0
        task = Task(flight.key, flight.entry.seed, trial, flight.alone is not None, width)
        self._pool.send(supervisor.id, task)

    def _handle(self, news: News) -> None:
        supervisor_id, event = news
        supervisor = self._roster.by_id.get(supervisor_id)
        if isinstance(event, Note):
            self._observer.note(event.text)
        elif isinstance(event, Arrived):
            self._roster.arrived(supervisor_id, event)
        elif isinstance(event, Down):
            for lost in self._roster.lost(supervisor_id, event):
                self._lose(lost, event)
        elif supervisor is None:
            pass  # We have given it up, and its trials run elsewhere.
        elif isinstance(event, Imported):
            self._roster.imported(supervisor, event)
        elif isinstance(event, Pulse):
            supervisor.host_bytes, supervisor.gpu_bytes = event.host_bytes, event.gpu_bytes
            supervisor.room = event.gpu_room_bytes
            self._usage.add_pulse(event)
        elif (flight := supervisor.running.get(event.key)) is None:
            pass
        elif isinstance(event, Assigned):
            self._ledger.assigned(flight, event.worker)
        elif isinstance(event, Call):
            for reply in self._running[flight].respond(event):
                self._pool.send(supervisor.id, reply)
        else:
            del supervisor.running[event.key]
            self._conclude(flight, event, supervisor)

    def _conclude(self, flight: Flight, ended: Ended, supervisor: SupervisorState) -> None:
        result, worker = ended.result, flight.entry.history[-1].worker
        del self._running[flight]
        self._again.append(flight)
        if result.in_import and not self._has_imported:
            self._ledger.attempt_ended(flight, "interrupted")
            self._goal.end_with(Refused(f"The objective cannot be started. {result.failure}"))
            return
        self._has_imported = True
        self._learn(flight, ended, supervisor)
        was = retry.Circumstances(
            retries_left=self._settings.retries - flight.entry.crashes,
            alone=flight.alone,
            reused_worker=bool(worker and worker.trials_before),
            shared_node=flight.shared_node,
        )
        step = retry.next_step(ended, was)
        if step in ("finish", "retry") and self._doubts(flight, result, supervisor):
            step = "again"
        end = "interrupted" if ended.void else result.outcome
        self._ledger.attempt_ended(flight, end, spends_retry=step == "retry")
        if step == "finish":
            self._finish(flight, ended)
            return
        flight.alone = step if step in ("gpu", "node") else flight.alone
        if not ended.void:
            self._observer.note(retry.explain(flight.number, result, step))

    def _learn(self, flight: Flight, ended: Ended, supervisor: SupervisorState) -> None:
        self._usage.add_attempt(ended)
        if self._packer:
            most = int(min(supervisor.slots, self._limit))
            self._packer.learn(ended, 0 if flight.alone else flight.width, most)

    def _doubts(self, flight: Flight, result: Result, supervisor: SupervisorState) -> bool:
        suspect = flight.suspect
        strikes = suspect.strikes if suspect else 0
        doubts = self._health.wants_second_opinion(flight, result, supervisor, self._roster.all)
        if suspect and strikes < bad_gpus.STRIKES <= suspect.strikes:
            self._observer.note(
                f"{suspect} is set aside: {bad_gpus.STRIKES} trials failed there and ran elsewhere."
            )
        return doubts

    def _lose(self, flight: Flight, down: Down) -> None:
        del self._running[flight]
        self._again.append(flight)
        flight.losses += 1
        self._ledger.attempt_ended(flight, "lost")
        if flight.losses >= retry.MOST_LOSSES:
            message = f"{flight.losses} supervisors died while they ran this trial. {down.reason}"
            self._finish(
                flight, Ended(flight.key, Result("crashed", None, Failure("Lost", message)))
            )

    def _finish(self, flight: Flight, ended: Ended) -> None:
        self._ledger.finish(flight, ended)
        self._again.remove(flight)
        trial = self._ledger.frozen(flight)
        self._observer.finished(record_of(trial))
        self._goal.finished(self._ledger.study, trial, ended.result)
        self._ledger.mirror.flush()  # What the callbacks wrote.

    def _tick(self) -> None:
        if time.monotonic() >= self._next_flush:
            self._ledger.mirror.flush()
            self._ledger.mirror.held.check()
            self._next_flush = time.monotonic() + _FLUSH_S
        busy = [supervisor for supervisor in self._roster.all if supervisor.running]
        self._observer.tick(
            Progress(
                running=tuple(flight.number for flight in self._running),
                host_bytes=sum(supervisor.host_bytes or 0 for supervisor in busy) or None,
                gpu_bytes=sum(supervisor.gpu_bytes or 0 for supervisor in busy) or None,
                seconds_until_timeout=self._goal.seconds_left,
            )
        )
