"""A run's dealings with its trackers."""

from collections.abc import Iterator
from contextlib import contextmanager

from freshsweep.config import Settings
from freshsweep.orchestrator.run import Run


@contextmanager
def tracking(run: Run, settings: Settings) -> Iterator[None]:
    yield
