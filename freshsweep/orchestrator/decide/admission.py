"""Whether a queued trial can start now, and on which supervisors."""

from collections.abc import Collection

from freshsweep.orchestrator.decide import bad_gpus
from freshsweep.orchestrator.decide.groups import Group, whole_groups
from freshsweep.orchestrator.decide.memory_room import MemoryRoom
from freshsweep.orchestrator.decide.packing import Packer
from freshsweep.orchestrator.state import ActiveTrial, Part, SupervisorState, TrialTable
from freshsweep.wire.plan import Plan

_MOST_WAITING = 4
"""For each supervisor. More would fill more gaps, but be sampled knowing fewer results."""


class Admission:
    """Made for one round, in which the trials that have waited are asked about first."""

    def __init__(
        self,
        plan: Plan,
        table: TrialTable,
        supervisors: Collection[SupervisorState],
        packer: Packer | None,
    ) -> None:
        self._parts = plan.parts
        self._all = supervisors
        self._groups = whole_groups(supervisors, plan.parts)
        self._packer = packer
        self._load = table.load()
        self._memory = MemoryRoom(table, supervisors) if packer else None
        self._waiting = 0
        """Trials that have been refused for their memory alone."""
        self._closed: set[SupervisorState] = set()
        for trial in (trial for trial in table if trial.alone):
            for part in (part for part in trial.parts if not part.end):
                self._closed.update(self._reach(trial, part.supervisor))

    def has_room(self) -> bool:
        """Whether a trial that is proposed now could start, if it is small enough."""
        return self._waiting < _MOST_WAITING * len(self._free(self._for_new_trials()))

    def reserve(self, trial: ActiveTrial) -> list[Part]:
        """A slot for each part of its next attempt, or for none."""
        candidates = self._for_another_attempt(trial) if trial.parts else self._for_new_trials()
        if trial.alone == "node" or (trial.alone and any(group[0].gpus for group in candidates)):
            chosen = self._drained(trial, candidates)
        else:
            chosen = self._with_memory(trial, self._free(candidates))
        self._load.update(chosen)
        return [Part(one, self._width(one), granted=trial.claim) for one in chosen]

    def enlarge(self, trial: ActiveTrial) -> bool:
        """Give a running trial its new claim, if that fits."""
        parts = [part for part in trial.parts if not part.end]
        if len(parts) < self._parts:  # It is being stopped.
            return True
        if not (trial.alone or self._with_memory(trial, [tuple(p.supervisor for p in parts)])):
            return False
        for part in parts:
            part.granted = trial.claim
        return True

    def soon_at_once(self, part: Part) -> int:
        """How many trials its supervisor should keep workers for."""
        return min(part.width, self._load[part.supervisor] + 1) if self._waiting else part.width

    def _for_new_trials(self) -> list[Group]:
        return [group for group in self._groups if all(map(bad_gpus.takes_new_trials, group))]

    def _for_another_attempt(self, trial: ActiveTrial) -> list[Group]:
        usable = [group for group in self._groups if not any(map(bad_gpus.is_set_aside, group))]
        if (suspect := trial.suspect) is None:
            return usable
        others = [group for group in usable if bad_gpus.elsewhere(suspect, group)]
        trusted = [group for group in others if all(s.trusted for s in group)]
        far = [g for g in others if all(s.node != suspect.node and not s.strikes for s in g)]
        return trusted or far or others or usable

    def _width(self, supervisor: SupervisorState) -> int:
        if self._packer and supervisor.gpus:
            return min(supervisor.slots, self._packer.width)
        return supervisor.slots

    def _open(self, candidates: list[Group]) -> list[Group]:
        return [g for g in candidates if all(s.ready and s not in self._closed for s in g)]

    def _free(self, candidates: list[Group]) -> list[Group]:
        """Those with a slot on each supervisor, the least loaded first."""
        free = [g for g in self._open(candidates) if all(self._load[s] < self._width(s) for s in g)]
        # Of equals, the one used last: the others can then give their resources back.
        free.sort(key=lambda g: (self._load[g[0]] / g[0].slots, -g[0].last_busy))
        return free

    def _with_memory(self, trial: ActiveTrial, free: list[Group]) -> Group:
        memory = self._memory
        if memory is None or not free:
            return free[0] if free else ()
        chosen = next((g for g in free if all(memory.admits(trial, s) for s in g)), ())
        if not chosen:
            memory.keep_for(trial, [supervisor for group in free for supervisor in group])
            self._waiting += 1
        for supervisor in chosen:
            memory.grant(trial, supervisor, trial.claim)
        return chosen

    def _drained(self, trial: ActiveTrial, candidates: list[Group]) -> Group:
        """Until the trial has them to itself, nothing else starts where it will run."""

        def reach(group: Group) -> set[SupervisorState]:
            return {other for one in group for other in self._reach(trial, one)}

        def neighbours(group: Group) -> int:
            return sum(self._load[supervisor] for supervisor in reach(group))

        chosen = min(self._open(candidates), key=neighbours, default=())
        self._closed |= reach(chosen)
        return () if neighbours(chosen) else chosen

    def _reach(self, trial: ActiveTrial, supervisor: SupervisorState) -> list[SupervisorState]:
        if trial.alone == "node":
            return [s for s in self._all if s.node == supervisor.node]
        return [supervisor] if supervisor.gpus else []
