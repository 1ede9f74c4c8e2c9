"""Telling a bad GPU or node from a bad trial: a suspicious failure gets a second opinion."""

import re
from collections.abc import Collection

from freshsweep.orchestrator.decide.retry import signature
from freshsweep.orchestrator.state import ActiveTrial, SupervisorState
from freshsweep.wire.messages import Result

STRIKES = 3
_HARDWARE = re.compile(r"\bECC\b|\bXid\b|NVML|CUDA driver|unknown error|busy or unavailable")


def is_set_aside(supervisor: SupervisorState) -> bool:
    return supervisor.strikes >= STRIKES


def takes_new_trials(supervisor: SupervisorState) -> bool:
    """One that fails fast would otherwise draw the whole budget while it is in doubt."""
    return supervisor.strikes + supervisor.doubts < STRIKES


def elsewhere(here: SupervisorState, there: SupervisorState) -> bool:
    return (here.node, here.gpus) != (there.node, there.gpus) and not is_set_aside(there)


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
        kind = signature(result) if result.exhausted != "cap" else None
        was_trusted, here.trusted = here.trusted, kind is None
        if kind is None:
            here.strikes = 0
        if suspect := trial.suspect:  # This was the second opinion.
            trial.suspect = None
            suspect.doubts -= 1
            if kind is None and not suspect.trusted:
                suspect.strikes += 1
            elif kind is not None and was_trusted:
                self._genuine.add(kind)
            return False
        if kind is None or result.failure is None or kind in self._genuine:
            return False
        suspicious = not was_trusted or _HARDWARE.search(result.failure.message)
        others = sum(elsewhere(here, there) for there in supervisors)
        if not suspicious or others < len(trial.parts):
            return False
        trial.suspect = here
        here.doubts += 1
        return True
