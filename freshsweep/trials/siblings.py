"""Asking the template for a sibling: a new fork of it that runs a job for this trial.

Nothing that the trial has done reaches a sibling, and it dies with the trial's worker.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from freshsweep.wire.channel import MOST_DESCRIPTORS, Channel

TEMPLATE_VARIABLE = "FRESHSWEEP_TEMPLATE_SOCKET"


@dataclass(frozen=True)
class JobInput:
    """What a job finds in its sibling."""

    descriptors: list[int]
    load_program: Callable[[], object] | None
    """Imports the user's code. None if the template has done so."""


Job = Callable[[JobInput], int]
"""It is pickled, and returns the sibling's exit status."""


@dataclass(frozen=True)
class WantSibling:
    """Answered with a pid or an OSError. The connection then leads to the sibling."""

    worker_pid: int


@dataclass(frozen=True)
class WantStatus:
    """Answered with the wait status, or None for a sibling that still runs."""

    pid: int
    blocking: bool


_template: str | None = None


def attach(address: str, worker_pid: int) -> None:
    """This process and all that it starts belong to that worker."""
    global _template
    _template = os.environ[TEMPLATE_VARIABLE] = f"{address}:{worker_pid}"


def detach() -> None:
    """For a template, which may have been started from inside another sweep's trial."""
    os.environ.pop(TEMPLATE_VARIABLE, None)


def available() -> bool:
    return bool(_template or os.environ.get(TEMPLATE_VARIABLE))


def _connect() -> tuple[Channel, int]:
    address, _, worker_pid = (_template or os.environ[TEMPLATE_VARIABLE]).rpartition(":")
    return Channel.connect(address), int(worker_pid)


def _answer(channel: Channel) -> int | None:
    try:
        answer: int | OSError | None = channel.receive()
    except EOFError:
        raise ConnectionError("the trial's template has gone") from None
    if isinstance(answer, OSError):
        raise answer
    return answer


def start(job: Job, descriptors: Sequence[int] = ()) -> int:
    """Gives the sibling's pid."""
    channel, worker_pid = _connect()
    with closing(channel):
        channel.send(WantSibling(worker_pid))
        pid = _answer(channel)
        assert pid is not None
        channel.send(len(descriptors))
        for first in range(0, len(descriptors), MOST_DESCRIPTORS):
            channel.send(None, descriptors[first : first + MOST_DESCRIPTORS])
        channel.send(job)
        return pid


def receive_job(channel: Channel) -> tuple[Job, list[int]]:
    """The sibling's end of `start`."""
    with closing(channel):
        count = channel.receive()
        for _ in range(0, count, MOST_DESCRIPTORS):
            channel.receive()
        return channel.receive(), [channel.take_descriptor() for _ in range(count)]


def wait_status(pid: int, *, blocking: bool = True) -> int | None:
    """As `os.waitpid` gives it, and likewise only once: then it raises ChildProcessError."""
    channel, _ = _connect()
    with closing(channel):
        channel.send(WantStatus(pid, blocking))
        return _answer(channel)
