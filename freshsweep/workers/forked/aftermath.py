"""Keeping what a trial leaves behind from costing it its result."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SPARE_DESCRIPTORS = 16
_NEVER_S = 1e7


@contextmanager
def able_to_report() -> Iterator[None]:
    """Around the user's code. Afterwards there are descriptors to use, and no alarm goes off."""
    spares = [os.open(os.devnull, os.O_RDONLY) for _ in range(_SPARE_DESCRIPTORS)]
    try:
        yield
    finally:
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            if signal.getitimer(timer)[0]:
                signal.setitimer(timer, _NEVER_S)  # It still runs, for the audit to name.
        for spare in spares:
            with suppress(OSError):  # The trial has closed it.
                os.close(spare)
