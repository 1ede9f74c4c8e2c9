"""SIGINT and SIGTERM set a flag that the driver's loop reads. A second one does not wait."""

from __future__ import annotations

import signal
import threading
from typing import Any, Self

from freshsweep.errors import Interrupted


class Signals:
    def __init__(self) -> None:
        self._received: int | None = None
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for signum in (signal.SIGINT, signal.SIGTERM):
                self._before[signum] = signal.signal(signum, self._receive)
        return self

    def __exit__(self, *exception: object) -> None:
        for signum, handler in self._before.items():
            signal.signal(signum, signal.SIG_DFL if handler is None else handler)

    def _receive(self, signum: int, frame: object) -> None:
        self.check()
        self._received = signum

    def check(self) -> None:
        if self._received is not None:
            raise Interrupted(self._received)
