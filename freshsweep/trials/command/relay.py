"""How a command's processes reach their trial: through a socket that the worker serves."""

import os
import pickle
from contextlib import suppress

from freshsweep.system.trial_files import TrialFiles
from freshsweep.trials.context import Context
from freshsweep.trials.forwarding import ForwardingStudy, ForwardingTrial
from freshsweep.trials.link import LINK, answer
from freshsweep.trials.scores import Scores
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.calls import Score
from freshsweep.wire.channel import Channel, listen
from freshsweep.wire.messages import Call, Task
from freshsweep.wire.plan import Plan


class Relay:
    """The worker's end."""

    def __init__(self, plan: Plan, task: Task, scores: Scores) -> None:
        self._listener, self.address = listen()
        self.script_result: Result | None = None
        self._greeting = (plan, task, LINK.gauge.began)
        self._scores = scores
        self._clients: list[Channel] = []
        self._listener.setblocking(False)

    def descriptors(self) -> list[int]:
        return [self._listener.fileno(), *(c.fileno() for c in self._clients if not c.at_end)]

    def serve(self) -> None:
        self._accept()
        for client in self._clients:
            for message in client.drain():
                if isinstance(message, Result):
                    self.script_result = message
                else:
                    self._answer(client, message)

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            if client := Channel.accept(self._listener):
                client.send(self._greeting)
                self._clients.append(client)

    def _answer(self, client: Channel, call: Call) -> None:
        request = pickle.loads(call.payload)
        if isinstance(request, Score):
            payload = answer(
                lambda: self._scores.add(request.values, request.step, request.reading)
            )
        else:
            payload = answer(lambda: LINK.call(request))
        if call.wants_reply:
            try:
                client.send(call.reply(payload))
            except OSError:
                client.close()


def connect(address: str) -> tuple[Channel, Context]:
    """The command's end."""
    channel = Channel.connect(address)
    plan, task, began = channel.receive()
    LINK.open(channel, task, began)
    trial = ForwardingTrial(ForwardingStudy(plan), task)

    def score(values: tuple[float, ...], step: int | None) -> bool:
        return _is_rank_0() and bool(LINK.call(Score(values, step, LINK.gauge.read())))

    def log(metrics: dict[str, float], step: int | None) -> None:
        if _is_rank_0():
            trial.send_metrics(metrics, step)

    if not _is_rank_0():
        LINK.rests = None
    folder = task.folder or TrialFiles(plan.dir, task.key[0]).folder
    return channel, Context(trial, folder, task.key[1], score, log, LINK.rest)


def _is_rank_0() -> bool:
    return os.environ.get("RANK", "0") == "0"
