"""A supervisor's rounds: it polls its attempts' memory and its cards."""

import dataclasses
import time
from collections.abc import Callable, Collection

from freshsweep.system.machine import free_memory
from freshsweep.wire.attempt_result import CudaUse
from freshsweep.wire.messages import Ended, Launch, Pulse
from freshsweep.workers.supervisor import cards
from freshsweep.workers.supervisor.attempt import LocalAttempt

_POLL_S = 0.05
_PULSE_S = 0.5
_SHARE_OF_A_CORE = 0.05
_CONTEXT_BYTES = 1 << 30


class Monitor:
    def __init__(self, launch: Launch) -> None:
        self.cards = cards.Cards(launch.gpus, launch.env)
        self.next_poll = 0.0
        self.room: int | None = None
        """The cards' memory, less what other people's processes hold."""
        self.host_free = 0
        """As of the last pulse."""
        self._cap = launch.plan.settings.gpu_memory
        self._next_pulse = 0.0
        self._reported = CudaUse()

    def learn(self, cuda: CudaUse) -> bool:
        """From a trial. True if that is news, which the next poll then passes on."""
        if not cuda.uuids or cuda.uuids == self._reported.uuids:
            return False
        self._reported, self._next_pulse = cuda, 0.0
        if self.cards.learn(cuda.uuids):
            self.room = None
        return True

    def poll(
        self, attempts: Collection[LocalAttempt], workers: Callable[[], set[int]]
    ) -> Pulse | None:
        """The driver takes a supervisor that gives no pulse to be frozen."""
        started, cpu_before, pulse = time.monotonic(), time.thread_time(), None
        if is_due := started >= self.next_poll:
            by_pid = self.cards.by_pid() if attempts else {}
            for attempt in attempts:
                attempt.measure(by_pid)
        if started >= self._next_pulse:
            self._next_pulse = started + _PULSE_S
            pulse = self._pulse(attempts, workers().union(*(a.pids for a in attempts)))
        if is_due:
            cost = time.thread_time() - cpu_before
            self.next_poll = time.monotonic() + max(_POLL_S, cost / _SHARE_OF_A_CORE)
        return pulse

    def _pulse(self, attempts: Collection[LocalAttempt], ours: set[int]) -> Pulse:
        self.cards.find(ours)
        if self._reported.is_integrated:
            self.room = None
        elif card := self.cards.occupancy():
            own = sum(size for pid, size in card.by_pid.items() if pid in ours)
            if own or not ours:
                self.room = card.free + own
            else:  # NVML can't tell our processes from others', so the most ever free must do.
                self.room = max(self.room or 0, card.free)
        else:
            self.room = self._reported.total_bytes or self.room
        self.host_free = free_memory()
        return Pulse(
            host_bytes=sum(attempt.host_bytes or 0 for attempt in attempts) or None,
            gpu_bytes=sum(attempt.gpu_bytes or 0 for attempt in attempts) or None,
            gpu_room_bytes=self.room,
            gpu_utilization=self.cards.utilization(),
            host_added_bytes=sum(attempt.host_added_bytes for attempt in attempts),
            host_free_bytes=self.host_free,
            by_trial={one.task.key[0]: (one.host_bytes, one.gpu_bytes) for one in attempts},
        )

    def met_its_cap(self) -> bool:
        """Whether the card has room for a whole trial, so that nobody else caused its OOM."""
        card = self.cards.occupancy() if self._cap else None
        return bool(card and self._cap and card.free > self._cap + _CONTEXT_BYTES)

    def naming_strangers(self, ended: Ended, ours: set[int]) -> Ended:
        card, failure = self.cards.occupancy(), ended.result.failure
        if ended.shared or self.met_its_cap() or not (card and failure):
            return ended
        if not (remark := cards.strangers(card, ours)):
            return ended
        failure = dataclasses.replace(failure, message=f"{remark} {failure.message}")
        return dataclasses.replace(ended, result=dataclasses.replace(ended.result, failure=failure))
