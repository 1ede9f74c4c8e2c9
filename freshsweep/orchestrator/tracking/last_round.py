"""How long a run that has ended waits for its trackers."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from freshsweep.orchestrator.tracking.outbox import Outbox

_POLL_S = 0.01
_WINDOW_S = 0.5
_BUSY_SHARE = 0.05
_UNSAID_S = 3.0


@dataclass(frozen=True)
class Allowance:
    idle_s: float
    """Time in which a sender waits for its tracker. Loading a library or writing to a local store
    is not that, and takes as long as this machine needs."""
    total_s: float
    is_for_each_trial: bool = False
    """Then `idle_s` begins again with each delivery."""


class _IdleClock:
    def __init__(self, outbox: Outbox) -> None:
        self.seconds = 0.0
        self._outbox = outbox
        self._time, self._cpu, self._missing = time.monotonic(), self._used(), len(outbox.missing)

    def _used(self) -> float:
        return self._outbox.line.cpu_seconds() if self._outbox.line else 0.0

    def advance(self, *, restarts: bool) -> None:
        if (span := time.monotonic() - self._time) < _WINDOW_S:
            return
        cpu, missing = self._used(), len(self._outbox.missing)
        if restarts and missing < self._missing:
            self.seconds = 0.0
        elif cpu - self._cpu < _BUSY_SHARE * span:
            self.seconds += span
        self._time, self._cpu, self._missing = self._time + span, cpu, missing


def wait_for(
    outboxes: Mapping[str, Outbox],
    allowance: Allowance,
    raise_if_signalled: Callable[[], None],
    say: Callable[[str], None],
) -> None:
    """All at once. `say` hears once of each tracker that takes a while."""
    began, unsaid = time.monotonic(), set(outboxes)
    clocks = {tracker: _IdleClock(outbox) for tracker, outbox in outboxes.items()}
    for outbox in outboxes.values():
        outbox.begin_last_round()
    while clocks and (waited := time.monotonic() - began) < allowance.total_s:
        raise_if_signalled()
        for tracker, clock in list(clocks.items()):
            outboxes[tracker].advance()
            clock.advance(restarts=allowance.is_for_each_trial)
            if not outboxes[tracker].has_work or clock.seconds >= allowance.idle_s:
                del clocks[tracker]
            elif waited > _UNSAID_S and tracker in unsaid:
                unsaid.remove(tracker)
                say(tracker)
        time.sleep(_POLL_S if clocks else 0)
