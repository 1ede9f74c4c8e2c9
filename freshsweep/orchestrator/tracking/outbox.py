"""The trials that one tracker has yet to get, and when to try again."""

import time
from collections import deque
from collections.abc import Callable

from freshsweep.orchestrator.tracking.deliveries import Delivered, TrackedTrial, Undelivered
from freshsweep.orchestrator.tracking.sender_line import SenderLine

SILENCE_S = 60.0
_LONGEST_PAUSE_S = 30.0
_MOST_REFUSALS = 10
"""In a row, in the last round. Then it is not the trials that are at fault."""


class Outbox:
    """It keeps only numbers, and has one trial under way at a time. No method waits."""

    def __init__(
        self,
        start: Callable[[], SenderLine],
        pack: Callable[[int], TrackedTrial],
        complain: Callable[[str], None],
    ) -> None:
        self._start, self._pack, self._complain = start, pack, complain
        self.line: SenderLine | None = None
        self.missing: set[int] = set()
        self._delivered: set[int] = set()
        self._queue: deque[int] = deque()
        self._under_way: int | None = None
        self._sent_at = self._next_try = self._pause_s = 0.0
        self._is_last_round, self._refusals = False, 0

    @property
    def has_work(self) -> bool:
        return bool(self._queue) or self._under_way is not None

    def add(self, number: int) -> None:
        if number not in self._delivered and number not in self.missing:
            self.missing.add(number)
            self._queue.append(number)

    def warm_up(self) -> None:
        """Its library loads while the first trial runs."""
        try:
            self.line = self._start()
        except OSError as error:
            self._failed(Undelivered(str(error), is_unreachable=True))

    def begin_last_round(self) -> None:
        """From now on each trial gets one try, with no pause between them."""
        self._is_last_round, self._next_try = True, 0.0

    def advance(self) -> None:
        if self.line:
            self._listen(self.line)
        if self._under_way is not None:
            if time.monotonic() > self._sent_at + SILENCE_S:
                self._complain(f"It has not answered for {SILENCE_S:.0f} s.")
        elif self._queue and time.monotonic() >= self._next_try:
            self._send_next()

    def close(self) -> None:
        line, self.line = self.line, None
        if line:
            line.close()

    def _listen(self, line: SenderLine) -> None:
        line.channel.flush()
        for answer in line.channel.drain():
            if isinstance(answer, Delivered):
                self._delivered |= answer.numbers
                self.missing -= answer.numbers
                self._under_way, self._pause_s, self._refusals = None, 0.0, 0
                if len(answer.numbers) > 1:
                    self._queue = deque(one for one in self._queue if one in self.missing)
            else:
                self._failed(answer)
        if line.channel.at_end:
            self.close()
            self._failed(Undelivered("The process that sends to it has died.", is_unreachable=True))

    def _send_next(self) -> None:
        self._under_way, self._sent_at = self._queue.popleft(), time.monotonic()
        try:
            trial = self._pack(self._under_way)  # It may call the code of a user's attribute.
            self.line = self.line or self._start()
            self.line.channel.post(trial)
        except Exception as error:
            self._failed(Undelivered(f"{type(error).__name__}: {error}", is_unreachable=False))

    def _failed(self, failure: Undelivered) -> None:
        """The trial goes last, so that one which is refused does not keep the others back."""
        self._complain(failure.cause)
        number, self._under_way = self._under_way, None
        if not self._is_last_round:
            self._queue.extend(() if number is None else [number])
            self._pause_s = min(2 * self._pause_s or 1.0, _LONGEST_PAUSE_S)
            self._next_try = time.monotonic() + self._pause_s
            return
        self._refusals += 1
        if failure.is_unreachable or self._refusals >= _MOST_REFUSALS:
            self._queue.clear()
