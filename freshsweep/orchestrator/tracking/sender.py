"""A sender: the one process that imports a tracker's library, and that may wait for it."""

import os
from collections.abc import Callable
from contextlib import suppress

from freshsweep.orchestrator.tracking.deliveries import (
    Assignment,
    Delivered,
    Destination,
    TrackedTrial,
    Undelivered,
)
from freshsweep.system.processes import import_quickly
from freshsweep.wire.channel import Channel

_DESTINATIONS = {
    "mlflow": ("to_mlflow", "MlflowRuns"),
    "wandb": ("to_wandb", "WandbRuns"),
    "tensorboard": ("to_tensorboard", "EventFiles"),
}


def main(descriptor: int) -> None:
    channel = Channel.inherited(descriptor)
    with suppress(EOFError, ConnectionError):
        sender = Sender(channel.receive())
        with suppress(Exception):  # While the first trial runs. Its delivery names a failure.
            sender.load()
        while True:
            channel.send(sender.deliver(channel.receive()))


class Sender:
    """It opens its tracker only once a trial has finished. Until then, the first trials' own code
    may be creating the same database, and would fail beside another who does."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._destination: Destination | None = None

    def load(self) -> Callable[[Assignment], Destination]:
        os.chdir(self._assignment.working_folder)
        module, name = _DESTINATIONS[self._assignment.tracker]
        return getattr(import_quickly(f"{__package__}.{module}"), name)  # type: ignore[no-any-return]

    def deliver(self, trial: TrackedTrial) -> Delivered | Undelivered:
        """A request that has failed may yet have been carried out, so the next one looks first."""
        destination, self._destination = self._destination, None
        found: set[int] = set()
        try:
            if destination is None:
                destination = self.load()(self._assignment)
                found = destination.delivered()
        except Exception as error:
            return Undelivered(_in_words(error), is_unreachable=True)
        try:
            if trial.number not in found:
                destination.send(trial)
        except Exception as error:
            return Undelivered(_in_words(error), is_unreachable=False)
        self._destination = destination
        return Delivered(frozenset({trial.number, *found}))


def _in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
