"""The driver's supervisors: their arrival, their vetting, their loss and their release."""

import time
from collections.abc import Container

from freshsweep.errors import Halted, Refused
from freshsweep.model.units import format_seconds
from freshsweep.orchestrator.decide import bad_gpus
from freshsweep.orchestrator.decide.groups import Group, all_groups
from freshsweep.orchestrator.pool.interface import Arrived, News, Pool
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.state import SupervisorState
from freshsweep.system.stopwatch import Stopwatch
from freshsweep.wire.messages import QUIET_WAIT_S, Down, Imported

IDLE_S = 3.0
SILENT_S = 25.0
_MOST_FALSE_STARTS = 8


class Supervisors:
    def __init__(self, pool: Pool, run: Run) -> None:
        self.by_id: dict[int, SupervisorState] = {}
        self.all = self.by_id.values()
        self._pool = pool
        self._run = run
        self._false_starts = 0
        self._broken: set[int] = set()
        """Groups that have lost a member. The others go once their parts have ended."""
        self._silences: Stopwatch[int] = Stopwatch()

    def arrived(self, supervisor_id: int, news: Arrived) -> None:
        if known := self.by_id.get(supervisor_id):
            known.slots = news.slots
            self._run.log.write(f"Supervisor {supervisor_id} has {news.slots} slot(s)")
            return
        supervisor = SupervisorState(
            supervisor_id, news.node, news.gpus, news.slots, news.sight, news.group
        )
        self.by_id[supervisor_id] = supervisor
        self._run.log.write(
            f"Supervisor {supervisor_id} arrived: {supervisor}, {news.slots} slot(s)"
            + f", group {news.group}" * (news.group is not None)
        )

    def imported(self, supervisor: SupervisorState, news: Imported) -> None:
        supervisor.ready, supervisor.last_busy, self._false_starts = True, time.monotonic(), 0
        self._run.log.write(f"Supervisor {supervisor.id} ready")
        for warning in news.warnings:
            self._run.warn_once(warning)

    def heard(self, supervisor: SupervisorState) -> None:
        self._silences.restart(supervisor.id)

    def frozen(self) -> list[News]:
        """The end of those that have given no pulse for too long."""
        self._silences.advance(self.by_id)
        for silent in self._silences.just_past(QUIET_WAIT_S):
            self._run.note(f"Waiting for the supervisor on {self.by_id[silent]}, which is silent.")
        down = Down(f"It has not answered for {format_seconds(SILENT_S)}.")
        return [News(silent, down) for silent in self._silences.just_past(SILENT_S)]

    def lost(self, supervisor_id: int, news: Down) -> SupervisorState | None:
        """The supervisor, if trials could have been running there."""
        self._run.log.write(f"Supervisor {supervisor_id} down: {news.reason}")
        supervisor = self.by_id.get(supervisor_id)
        if news.is_planned:
            self.by_id.pop(supervisor_id, None)
            return None
        if supervisor and news.for_good:
            if not self._pool.is_cluster:
                raise Refused(news.reason)
            self._drop(supervisor, f"Node {supervisor.node} is not used. {news.reason}")
            return None
        if not (supervisor and supervisor.ready):
            self._false_starts += 1
            if self._false_starts >= _MOST_FALSE_STARTS and not any(s.ready for s in self.all):
                raise Halted(f"{self._false_starts} supervisors failed to start. {news.reason}")
        if supervisor:
            self._drop(supervisor)
        return supervisor

    def resize(self, busy: Container[SupervisorState], unplaced: int) -> None:
        """Ask for room for the parts that could start now, and give back what lies idle."""
        now, kept = time.monotonic(), 0
        for group in all_groups(self.all):
            if group[0].group in self._broken:
                self._drop_all(tuple(one for one in group if one not in busy))
                kept += sum(one in busy for one in group)
            elif any(one in busy for one in group) or _is_held_for_its_faults(group):
                for supervisor in group:
                    supervisor.last_busy = now
                    kept += supervisor.units
            elif any(map(bad_gpus.is_set_aside, group)) or (not unplaced and _is_idle(group, now)):
                self._drop_all(group)
        self._pool.want(kept + unplaced)

    def _drop_all(self, group: Group) -> None:
        for one in group:
            shun = f"Node {one.node} is not used, since trials fail there and run elsewhere."
            self._drop(one, shun if bad_gpus.is_set_aside(one) else None)

    def _drop(self, supervisor: SupervisorState, shun: str | None = None) -> None:
        del self.by_id[supervisor.id]
        if supervisor.group is not None:
            self._broken.add(supervisor.group)
        self._run.log.write(f"Supervisor {supervisor.id} dismissed. {shun or ''}".strip())
        self._pool.dismiss(supervisor.id, shun)


def _is_held_for_its_faults(group: Group) -> bool:
    """Ray would hand a bad GPU to us again. But holding a group would waste its sound members, so
    there the bad one's node is left out instead."""
    if len(group) > 1 and any(map(bad_gpus.is_set_aside, group)):
        return False
    return not all(map(bad_gpus.takes_new_trials, group))


def _is_idle(group: Group, now: float) -> bool:
    return all(one.ready and now - one.last_busy > IDLE_S for one in group)
