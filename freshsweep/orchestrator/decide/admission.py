"""Which supervisor takes a trial."""

from __future__ import annotations

from collections.abc import Collection

from freshsweep.orchestrator.decide import bad_gpus
from freshsweep.orchestrator.decide.packing import Packer
from freshsweep.orchestrator.state import Flight, SupervisorState


class Placement:
    """Made for one round of dispatching, in which trials that run again are placed first."""

    def __init__(self, supervisors: Collection[SupervisorState], packer: Packer | None) -> None:
        self._all = supervisors
        self._packer = packer
        self._closed: set[SupervisorState] = set()
        for supervisor in supervisors:
            for flight in supervisor.running.values():
                self._close_for(flight, supervisor)

    def width(self, supervisor: SupervisorState) -> int:
        if self._packer and supervisor.gpus:
            return min(supervisor.slots, self._packer.allowed(supervisor.room))
        return supervisor.slots

    def for_new_trial(self) -> SupervisorState | None:
        return self._least_loaded([s for s in self._all if bad_gpus.takes_new_trials(s)])

    def for_another_attempt(self, flight: Flight) -> SupervisorState | None:
        """While the answer is None, nothing else starts where this trial will run."""
        candidates = [s for s in self._all if not bad_gpus.is_set_aside(s)]
        if suspect := flight.suspect:
            others = [s for s in candidates if bad_gpus.elsewhere(suspect, s)]
            far = [s for s in others if s.node != suspect.node and not s.strikes]
            candidates = [s for s in others if s.trusted] or far or others or candidates
        if flight.alone is None or (flight.alone == "gpu" and not any(s.gpus for s in candidates)):
            return self._least_loaded(candidates)
        candidates = [s for s in candidates if s.ready and s not in self._closed]
        if not candidates:
            return None

        def neighbours(supervisor: SupervisorState) -> int:
            return sum(len(s.running) for s in self._reach(flight, supervisor))

        chosen = min(candidates, key=neighbours)
        self._close_for(flight, chosen)
        return None if neighbours(chosen) else chosen

    def _least_loaded(self, candidates: list[SupervisorState]) -> SupervisorState | None:
        free = [
            s
            for s in candidates
            if s.ready and s not in self._closed and len(s.running) < self.width(s)
        ]
        # Of equals, the one used last: the others can then give their resources back.
        return min(free, key=lambda s: (len(s.running) / s.slots, -s.last_busy), default=None)

    def _reach(self, flight: Flight, supervisor: SupervisorState) -> list[SupervisorState]:
        if flight.alone == "node":
            return [s for s in self._all if s.node == supervisor.node]
        return [supervisor] if supervisor.gpus else []

    def _close_for(self, flight: Flight, supervisor: SupervisorState) -> None:
        if flight.alone:
            self._closed.update(self._reach(flight, supervisor))
