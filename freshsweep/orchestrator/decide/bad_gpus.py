"""Telling a bad GPU or node from a bad trial: a crash or a hardware error gets a second opinion."""

import re
from collections.abc import Collection

from freshsweep.orchestrator.decide.groups import Group, whole_groups
from freshsweep.orchestrator.decide.retry import signature
from freshsweep.orchestrator.state import ActiveTrial, SupervisorState
from freshsweep.wire.attempt_result import Result

STRIKES = 3
_HARDWARE = re.compile(
    r"\bECC\b|\bXid\b|NVML|NVLink|(CUDA|NVIDIA) driver|CUDA (error: )?unknown error"
    r"|busy or unavailable|No (CUDA|HIP) GPUs|no kernel image|unspecified launch failure"
    r"|fallen off"
)


def is_set_aside(supervisor: SupervisorState) -> bool:
    return supervisor.strikes >= STRIKES


def takes_new_trials(supervisor: SupervisorState) -> bool:
    """One that fails fast would otherwise draw the whole budget while it is in doubt."""
    return supervisor.strikes + supervisor.doubts < STRIKES


def elsewhere(here: SupervisorState, there: Group) -> bool:
    return all((here.node, here.gpus) != (s.node, s.gpus) and not is_set_aside(s) for s in there)


class SecondOpinions:
    def __init__(self) -> None:
        self._genuine: set[tuple[str, ...]] = set()
        """Failures that followed a trial to a place where others succeed."""

    def is_wanted(
        self,
        trial: ActiveTrial,
        result: Result,
        here: SupervisorState,
        supervisors: Collection[SupervisorState],
    ) -> bool:
        """Call it for every attempt that would end its trial, or spend a retry."""
        is_hardware = result.outcome == "error" and bool(_HARDWARE.search(str(result.failure)))
        kind = signature(result) if is_hardware or result.outcome == "crashed" else None
        was_trusted = here.trusted
        if result.failure is None:
            for member in (here, *(part.supervisor for part in trial.parts)):
                member.trusted, member.strikes = True, 0
        elif kind is not None:  # Any other failure is the trial's own, and says nothing of here.
            here.trusted = False
        if suspect := trial.suspect:  # This was the second opinion.
            trial.suspect = None
            suspect.doubts -= 1
            if result.failure is None and not suspect.trusted:
                suspect.strikes += 1
            elif kind is not None and was_trusted:
                self._genuine.add(kind)
            return False
        if kind is None or kind in self._genuine:
            return False
        suspicious = is_hardware or not was_trusted
        groups = whole_groups(supervisors, len(trial.parts))
        if not (suspicious and any(elsewhere(here, there) for there in groups)):
            return False
        trial.suspect = here
        here.doubts += 1
        return True
