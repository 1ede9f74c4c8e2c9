"""The driver's loop."""

import time

from freshsweep.config import Settings
from freshsweep.model.sweep import Progress
from freshsweep.orchestrator.control.changes import with_settings
from freshsweep.orchestrator.control.desk import Desk
from freshsweep.orchestrator.control.glimpse_writer import GlimpseWriter
from freshsweep.orchestrator.decide.admission import Admission
from freshsweep.orchestrator.foresight import Foresight
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.inbox import Arrival, Signalled, Timer
from freshsweep.orchestrator.life import TrialLife
from freshsweep.orchestrator.pool.concurrency import width_in_words
from freshsweep.orchestrator.pool.interface import Arrived, News, Pool
from freshsweep.orchestrator.project.absences import ProjectPacked
from freshsweep.orchestrator.replies import Replies
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.run_code import RunCode
from freshsweep.orchestrator.state import ActiveTrial, Phase, SupervisorState, TrialTable
from freshsweep.orchestrator.study.proposals import Proposals
from freshsweep.orchestrator.supervisors import Supervisors
from freshsweep.system.machine import usable_cpus
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.messages import (
    Assigned,
    Call,
    Down,
    Ended,
    Imported,
    Note,
    Output,
    Pulse,
    Reply,
    Retime,
)
from freshsweep.wire.plan import Plan
from freshsweep.wire.transfers import BringCheckpoint, Transferred

_MOST_WANTED = 100_000
_SKIPPING_S = 0.25
"""For so long at a time, running trials may have to wait for their answers."""


class Driver:
    def __init__(
        self,
        run: Run,
        plan: Plan,
        goal: Goal,
        proposals: Proposals,
        pool: Pool,
        code: RunCode,
        foresight: Foresight,
        desk: Desk,
    ) -> None:
        self._run, self._plan, self._goal, self._desk = run, plan, goal, desk
        self._glimpse = GlimpseWriter(run.mirror)
        self._is_retuned = False
        self._proposals, self._pool, self._code = proposals, pool, code
        self._table = TrialTable(run.log.write)
        self._supervisors = Supervisors(pool, run)
        self._replies = Replies(plan, pool, run.log.write)
        self._life = TrialLife(
            run, plan, goal, pool, self._table, self._supervisors.all, code, foresight
        )

    def loop(self) -> None:
        try:
            while self._has_work() or self._is_given_work():
                self._fill_slots()
                self._resize_pool()
                for arrival in self._run.inbox.take(self._pool):
                    self._run.inbox.raise_if_signalled()  # One trial may have sent very much.
                    self._handle(arrival)
        finally:
            self._life.close()
        self._review_code()
        self._run.inbox.raise_if_signalled()
        if self._goal.ending:
            raise self._goal.ending
        cores = 0 if self._pool.is_cluster else usable_cpus()
        if hint := self._life.usage.hint(self._plan, cores):
            self._run.observer.hint(hint)

    def _has_work(self) -> bool:
        return bool(self._table.having(Phase.RUNNING) or self._startable())

    def _is_given_work(self) -> bool:
        """A last look at the requests, of which one may wait for its answer."""
        self._desk.serve(self)
        if self._proposals.breeding is not None:  # Trials from outside it may have used its count.
            self._desk.recount(self)
        return self._has_work()

    def active(self) -> set[int]:
        return {trial.number for trial in self._table}

    def stop_trial(self, number: int, stopped: Result) -> None:
        self._life.stop(next(one for one in self._table if one.number == number), stopped)

    def retune(self, settings: Settings) -> str:
        self._plan, self._is_retuned = with_settings(self._plan, settings, self._run.study), True
        self._life.retune(self._plan)
        self._pool.reshape(self._plan)
        for supervisor in self._supervisors.by_id:
            self._pool.send(supervisor, Retime(settings.trial_timeout))
        return width_in_words(self._plan, is_cluster=self._pool.is_cluster)

    def has_stale_code(self) -> bool:
        self._review_code()
        return self._code.is_stale

    def _fill_slots(self) -> None:
        """A trial is proposed only when it can start, so that its sampler knows the most."""
        admission = Admission(self._plan, self._table, self._supervisors.all, self._life.packer)
        began, held = time.monotonic(), [trial for trial in self._table if trial.withheld]
        for trial in sorted([*held, *self._queued()], key=lambda trial: trial.number):
            self._admit(trial, admission)
        while len(self._table) < self._plan.limit and admission.has_room() and self._proposable():
            self._run.inbox.raise_if_signalled()  # A slow sampler can take long to fill many slots.
            self._table.add(
                trial := self._proposals.next(self._goal.next_requested(self._run.study))
            )
            self._goal.started(trial.number)
            self._life.take_on(trial)
            if trial.phase is Phase.QUEUED:
                self._admit(trial, admission)
            elif time.monotonic() > began + _SKIPPING_S:
                return

    def _admit(self, trial: ActiveTrial, admission: Admission) -> None:
        if trial.withheld:
            if admission.enlarge(trial):
                self._replies.resume(trial)
        elif parts := admission.reserve(trial):
            self._life.start(trial, parts, list(map(admission.soon_at_once, parts)))

    def _handle(self, arrival: Arrival) -> None:
        match arrival:
            case Signalled():
                self._run.inbox.raise_if_signalled()
            case Timer.SHOW_PROGRESS:
                self._show_progress()
                self._life.look_at_files()
            case Timer.SAVE:
                self._life.save()
                self._review_code()
                self._glimpse.update(self._memory_by_trial(), self._seconds_left())
            case Timer.TAKE_REQUESTS:
                self._desk.serve(self)
            case Timer.WATCH:
                for news in self._supervisors.frozen():
                    self._take_news(*news)
            case News(sender, event):
                self._take_news(sender, event)

    def _take_news(self, sender: int, event: object) -> None:
        supervisor = self._supervisors.by_id.get(sender)
        match event:
            case Note(text, str(topic)):
                self._run.warn_once(text, topic)
            case Note(text):
                self._run.note_seldom(text)
            case Arrived():
                self._supervisors.arrived(sender, event)
                if self._is_retuned:
                    self._pool.send(sender, Retime(self._plan.settings.trial_timeout))
            case Down(reason, for_good):
                if for_good:
                    event = Down(self._life.missing.with_advice(reason, supervisor), for_good)
                if lost := self._supervisors.lost(sender, event):
                    self._life.supervisor_lost(lost, event)
            case ProjectPacked():
                self._life.missing.absences.packed(event)
            case Transferred() if trial := self._table.attempt(event.key):
                self._life.transferred(trial, event)
            case Reply() if trial := self._table.attempt(event.key):  # Its rest is over.
                self._pool.send(trial.parts[0].supervisor.id, event)
            case _ if supervisor:  # Others were given up.
                self._hear(supervisor, event)

    def _hear(self, supervisor: SupervisorState, event: object) -> None:
        self._supervisors.heard(supervisor)
        match event:
            case Imported():
                self._code.imported(event.code)
                self._supervisors.imported(supervisor, event)
            case Pulse():
                supervisor.pulse = event
                self._life.usage.add_pulse(event)
            case Assigned() if found := self._table.find(event.key, supervisor):
                self._life.assigned(*found, event)
            case Output():
                self._life.parts.logs.take(event)
            case Call(mark="rest") if self._table.find(event.key, supervisor):
                self._pool.transfer(BringCheckpoint(event.key, event))
            case Call() if found := self._table.find(event.key, supervisor):
                self._replies.answer(found[0], event)
            case Ended() if found := self._table.find(event.key, supervisor):
                self._life.part_ended(*found, event)

    def _review_code(self) -> None:
        self._code.notice_edits()
        self._run.store_code(self._code.digests)

    def _proposable(self) -> float:
        return proposable(self._goal, self._proposals, self._run)

    def _queued(self) -> list[ActiveTrial]:
        """Those that may still start. After `timeout`, only another attempt may."""
        queued = [] if self._goal.ending else self._table.having(Phase.QUEUED)
        is_late = self._goal.is_cut_short(self._run.study)
        return [trial for trial in queued if trial.parts or not is_late]

    def _startable(self) -> float:
        return len(self._queued()) + self._proposable()

    def _soon_startable(self) -> float:
        """A population has no use for more slots than members, but keeps those of members that
        wait for a result."""
        if (breeding := self._proposals.breeding) is None:
            return self._startable()
        allowed = self._goal.trials_to_start(self._run.study) + len(self._goal.requested)
        in_line = breeding.in_line() + len(self._run.mirror.waiting)
        return len(self._queued()) + min(allowed, in_line)

    def _resize_pool(self) -> None:
        free = self._plan.limit - len(self._table.having(Phase.RUNNING))
        waiting = int(min(free, self._soon_startable(), _MOST_WANTED)) if free else 0
        self._supervisors.resize(self._table.load(), waiting * self._plan.parts)

    def _show_progress(self) -> None:
        pulses = [supervisor.pulse for supervisor in self._table.load()]
        self._run.observer.tick(
            Progress(
                running=tuple(trial.number for trial in self._table.having(Phase.RUNNING)),
                host_bytes=sum(pulse.host_bytes or 0 for pulse in pulses) or None,
                gpu_bytes=sum(pulse.gpu_bytes or 0 for pulse in pulses) or None,
                seconds_left=self._seconds_left(),
                target=self._run.target,
            )
        )

    def _seconds_left(self) -> float | None:
        goal = self._goal
        to_start = goal.trials_to_start(self._run.study) + len(goal.requested)
        estimates = goal.pace.seconds_for(len(self._table) + to_start), goal.seconds_left
        return min((max(one, 0) for one in estimates if one is not None), default=None)

    def _memory_by_trial(self) -> dict[int, tuple[int | None, int | None]]:
        return {n: sizes for one in self._table.load() for n, sizes in one.pulse.by_trial.items()}


def proposable(goal: Goal, proposals: Proposals, run: Run) -> float:
    """How many more trials may be proposed."""
    goal.requested &= run.mirror.waiting  # Another program may have finished one.
    requested = 0 if goal.next_requested(run.study) is None else len(goal.requested)
    allowed = goal.trials_to_start(run.study)
    return requested + (allowed if allowed > 0 and proposals.has_next() else 0)
