"""A trial's line to the driver."""

import itertools
import os
import pickle
import threading
import time
from collections.abc import Callable
from typing import Any, Literal

import cloudpickle

from freshsweep.errors import FreshsweepError
from freshsweep.trials.rests import Rests
from freshsweep.trials.step_gauge import StepGauge
from freshsweep.wire.calls import OneWay, ReportStep, Request, Rest, Saved, Score
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import Call, Task
from freshsweep.wire.relocation import Relocation

_MARKS: dict[type, Literal["report", "rest", "saved"]] = {
    ReportStep: "report",
    Rest: "rest",
    Saved: "saved",
}


class Link:
    """There is one in a process, since a captured study outlives any one trial."""

    def __init__(self) -> None:
        self._line: tuple[Channel, Task, int] | None = None
        self._lock = threading.RLock()  # A signal's handler may call while its thread is calling.
        self._ids = itertools.count(1)
        self.gauge = StepGauge(0.0, self.call)
        """It is not the trial's, since a trial may be copied or pickled."""
        self.gauge.close()
        self.rests: Rests | None = None
        """Only where the trial's folder has to go home."""
        self.moved = Relocation()

    def open(self, channel: Channel, task: Task, began: float | None = None) -> None:
        """`began` is the attempt's start by the monotonic clock, if that was not just now."""
        self.gauge = StepGauge(time.monotonic() if began is None else began, self.call)
        self._line = (channel, task, os.getpid())
        self._lock = threading.RLock()
        self.rests, self.moved = None, task.moved
        if task.folder and not (task.rank or task.descent):  # A segment always starts anew.
            self.rests = Rests(task.folder, not task.meeting, self.call)

    def rest(self) -> None:
        """After a report, at which the trial's files are taken to be whole."""
        if self.rests:
            self.rests.take()

    def close(self) -> None:
        """From now on, a thread that the trial left running cannot write to the channel."""
        with self._lock:
            self._line = self.rests = None
            self.gauge.close()

    def call(self, request: Request | Score | Rest | Saved) -> Any:
        """The driver's answer. What the request raises there is raised here."""
        payload, waits = dumps(request), not isinstance(request, OneWay | Saved)
        channel, task = self._checked_line()
        call = Call(task.key, task.rank, next(self._ids), payload, waits, _MARKS.get(type(request)))
        is_outermost = not self._lock._is_owned()  # type: ignore[attr-defined]
        with self._lock:
            self._checked_line()
            channel.tell(call)
            if not waits:
                return None
            # A call that an exception cut short has left its reply unread.
            reply = channel.await_answer(lambda one: one.id == call.id, is_outermost=is_outermost)
        value, error = pickle.loads(reply.payload)
        if error is not None:
            raise error
        return value

    def _checked_line(self) -> tuple[Channel, Task]:
        if self._line is None:
            raise FreshsweepError("The trial and its study can be used only while the trial runs.")
        channel, task, pid = self._line
        if pid != os.getpid():
            raise FreshsweepError(
                "The trial was used from a child process. Use it in the objective's own process;"
                " for a trial of several processes, set `ranks`."
            )
        return channel, task


def dumps(value: object) -> bytes:
    """By name where possible, so that the other side finds its own copy of a class."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError):
        return bytes(cloudpickle.dumps(value))


def answer(compute: Callable[[], object]) -> bytes:
    """The payload of a `Reply`: what `compute` returned or raised."""
    try:
        return dumps((compute(), None))
    except FreshsweepError:
        raise  # The sweep's trouble, not the trial's.
    except Exception as error:
        try:
            payload = dumps((None, error))
            pickle.loads(payload)
        except Exception:
            payload = dumps((None, RuntimeError(f"{type(error).__name__}: {error}")))
        return payload


LINK = Link()
