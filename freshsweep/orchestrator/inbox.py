"""The one source of what the driver acts on: signals, the pool's news, and timers."""

import signal
import threading
import time
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

from freshsweep.errors import FreshsweepError, Interrupted
from freshsweep.orchestrator.pool.interface import News, Pool


@dataclass(frozen=True)
class Signalled:
    signum: int


class Timer(Enum):
    """Each value is a period in seconds."""

    SHOW_PROGRESS = 0.05
    WATCH = 0.25
    TAKE_REQUESTS = 0.5
    SAVE = 1.0


Arrival = Signalled | News | Timer


class Inbox:
    """While it is entered, a first SIGINT or SIGTERM waits for its turn. A second one does not."""

    def __init__(self) -> None:
        self._signal: Signalled | None = None
        self._was_raised = False
        self._handlers_before: dict[int, Any] = {}
        self._due = dict.fromkeys(Timer, 0.0)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for signum in (signal.SIGINT, signal.SIGTERM):
                self._handlers_before[signum] = signal.signal(signum, self._receive)
        return self

    def __exit__(self, *exception: object) -> None:
        for signum, handler in self._handlers_before.items():
            signal.signal(signum, signal.SIG_DFL if handler is None else handler)
        if not self._was_raised:  # It came as the run was closing, or as something else ended it.
            self.raise_if_signalled()

    def _receive(self, signum: int, frame: object) -> None:
        self.raise_if_signalled()
        self._signal = Signalled(signum)

    def raise_if_signalled(self) -> None:
        """For slow work between two calls of `take`."""
        if self._signal:
            self._was_raised = True
            raise Interrupted(self._signal.signum)

    def take(self, pool: Pool) -> list[Arrival]:
        """Returns within a fraction of a second.

        A signal comes alone. Slurm signals every process of a job, and the deaths that this
        causes are neither a trial's fault nor Ray's.
        """
        news: list[News] = []
        try:
            news = [] if self._signal else pool.wait()
        except FreshsweepError:
            if not self._signal:
                raise
        if self._signal:
            return [self._signal]
        now = time.monotonic()
        timers = [timer for timer, due in self._due.items() if due <= now]
        self._due |= {timer: now + timer.value for timer in timers}
        return [*news, *timers]
