"""The dispatcher: the driver's child, and the one process of a sweep that is connected to Ray.

Ray takes over signal handlers, blocks without limit on a lost head, and may end its client's
process. Here none of that reaches the driver, which holds the study and the caller's program.
"""

import functools
import pickle
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray

from freshsweep.errors import Refused
from freshsweep.orchestrator.pool.interface import Arrived
from freshsweep.orchestrator.pool.ray import embedded, sizing
from freshsweep.orchestrator.pool.ray.nodes import Nodes, connect
from freshsweep.orchestrator.pool.ray.protocol import (
    Close,
    Dismiss,
    Heartbeat,
    Impossible,
    Mail,
    Open,
    Reshape,
    Want,
)
from freshsweep.orchestrator.pool.ray.remote_files import RemoteFiles
from freshsweep.orchestrator.pool.ray.reservations import Reservation, Reservations
from freshsweep.orchestrator.pool.ray.waiting import Waiting
from freshsweep.system.processes import PACKAGE_PARENT
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import Down, Note
from freshsweep.wire.plan import Plan
from freshsweep.wire.relocation import SEES_ALL, Sight
from freshsweep.wire.transfers import Transfer

_SURVEY_S = 1.0


def main(descriptor: int) -> None:
    channel = Channel.inherited(descriptor)
    request: Open = channel.receive()
    try:
        connect(request)
        Dispatcher(channel, request).serve()
    except Refused as refusal:
        channel.send((None, Impossible(str(refusal))))


class Dispatcher:
    """Mail passes through on its own threads; all else happens on the main one."""

    def __init__(self, channel: Channel, request: Open) -> None:
        self._channel = channel
        self._sending = threading.Lock()
        self._chores: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._open = request
        self._early_template = request.early_template
        self._nodes = Nodes("CPU" if request.address else embedded.CPU_RESOURCE)
        self._survey_for(request.plan)
        settings = request.plan.settings
        has_gpus = any(node.gpus for node in self._nodes.alive.values())
        gpus = int(has_gpus) if settings.gpus == "auto" else settings.gpus
        self._shape = sizing.Shape(settings.cpus, gpus, settings.per_gpu, settings.nodes)
        self._files = RemoteFiles(request.plan, functools.partial(self._tell, None))
        self._reservations = Reservations(request, self._nodes, self._inspect)
        self._actors = self._reservations.by_id
        self._waiting = Waiting()
        self._wanted = 0

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            with suppress(queue.Empty):
                if (chore := self._chores.get(timeout=_SURVEY_S)) is None:
                    break
                chore()
            if self._chores.empty():
                self._survey()
        self._reservations.close()

    def _tell(self, supervisor: int | None, message: object) -> None:
        with self._sending, suppress(OSError):
            self._channel.send((supervisor, message))

    def _listen(self) -> None:
        with suppress(EOFError):
            while not isinstance(message := self._channel.receive(), Close):
                if isinstance(message, Mail):
                    self._forward(message)
                elif isinstance(message, Transfer):
                    handles = {n: actor.handle for n, actor in self._actors.copy().items()}
                    self._files.take(message, handles)
                elif isinstance(message, Want):
                    before, self._wanted = self._wanted, message.units
                    if self._wanted > before:
                        self._chores.put(lambda: None)  # Brings the next survey forward.
                elif isinstance(message, Reshape):
                    self._chores.put(functools.partial(self._reshape, message.plan))
                else:
                    self._chores.put(functools.partial(self._dismiss, message))
        self._chores.put(None)

    def _forward(self, mail: Mail) -> None:
        if (actor := self._actors.get(mail.supervisor)) is None:
            return
        method = actor.handle.exchange if mail.poll else actor.handle.send

        def deliver(answer: Future[bytes | None]) -> None:
            actor.heard = time.monotonic()
            if error := answer.exception():
                self._chores.put(lambda: self._lose(mail.supervisor, error))
            elif events := answer.result():
                self._tell(mail.supervisor, Mail(mail.supervisor, events))

        method.remote(mail.payload).future().add_done_callback(deliver)

    def _then(self, supervisor: int, answer: Future[Any], step: Callable[[int, Any], None]) -> None:
        def chore(done: Future[Any]) -> None:
            if supervisor not in self._actors:
                return
            if isinstance(error := done.exception(), Refused):
                self._rule_out(supervisor, str(error))
            elif error:
                self._lose(supervisor, error)
            else:
                step(supervisor, done.result())

        answer.add_done_callback(lambda done: self._chores.put(lambda: chore(done)))

    def _survey(self) -> None:
        self._nodes.refresh()
        self._tell(None, Heartbeat())
        for name in map(self._nodes.name_of, self._reservations.review()):
            self._tell(None, Note(f"A supervisor on {name} has not started; asking again."))
        self._reservations.resize(self._wanted, self._shape)
        nodes, objections = self._nodes, self._nodes.shunned.values()
        if not self._open.address:  # An embedded Ray has room; the driver replaces a stuck one.
            if objections:
                raise Refused("\n".join(objections))
        elif not self._wanted or any(actor.has_room for actor in self._actors.values()):
            self._waiting.end()
        elif text := self._waiting.explain(
            self._shape, nodes.usable, objections, can_grow=nodes.can_grow
        ):
            self._tell(None, Note(text))

    def _inspect(self, supervisor: int) -> None:
        inspection = self._actors[supervisor].handle.inspect.remote(PACKAGE_PARENT)
        self._then(supervisor, inspection.future(), self._prepare)

    def _prepare(self, supervisor: int, inspection: tuple[str, dict[str, str] | str]) -> None:
        actor = self._actors[supervisor]
        node, found = inspection
        self._reservations.placed(supervisor, node)
        name = self._nodes.name_of(node)
        if objection := self._nodes.objection(found):
            self._rule_out(supervisor, objection)
            return
        request = self._open
        early = self._early_template
        payload = pickle.dumps((request.plan, request.env, request.gpus, early, request.passwords))
        self._early_template, self._waiting.was_ever_served = None, True

        def prepared(_: int, gpus: tuple[str, ...]) -> None:
            launch = functools.partial(self._launch, Arrived(name, gpus, 0, group=actor.group))
            if request.address:
                actor.awaits_project = True
                self._then(supervisor, self._files.provide(name, actor.handle), launch)
            else:
                launch(supervisor, SEES_ALL)

        self._then(supervisor, actor.handle.prepare.remote(payload, name).future(), prepared)

    def _launch(self, arrival: Arrived, supervisor: int, sight: Sight) -> None:
        actor = self._actors[supervisor]
        actor.awaits_project, actor.asked = False, time.monotonic()

        def arrived(*_: object) -> None:
            actor.arrival = replace(arrival, slots=self._slots(actor), sight=sight)
            members = self._reservations.members(supervisor)
            if all(member.arrival for member in members.values()):
                for number, member in members.items():
                    member.is_announced = True
                    self._tell(number, member.arrival)

        self._then(supervisor, actor.handle.launch.remote(sight).future(), arrived)

    def _rule_out(self, supervisor: int, objection: str) -> None:
        name = self._nodes.name_of(self._actors[supervisor].node or "")
        self._dismiss(Dismiss(supervisor, f"Node {name} is not used: {objection}."))

    def _slots(self, actor: Reservation) -> int:
        return sizing.slots(actor.request, self._nodes.alive.get(actor.node or ""), self._shape)

    def _survey_for(self, plan: Plan) -> None:
        """An embedded Ray never shrinks: its supervisors keep what they were given."""
        if not self._open.address:
            slots = embedded.slots_for(plan.settings, plan.ranks, len(self._open.gpus or ()))
            self._nodes.most_cpus = max(self._nodes.most_cpus or 0, slots * plan.settings.cpus)
        self._nodes.refresh()

    def _reshape(self, plan: Plan) -> None:
        self._survey_for(plan)
        self._shape = replace(self._shape, per_gpu=plan.settings.per_gpu)
        for supervisor, actor in self._actors.items():
            if (arrival := actor.arrival) and actor.is_announced:
                self._tell(supervisor, replace(arrival, slots=self._slots(actor), is_known=True))

    def _lose(self, supervisor: int, error: BaseException) -> None:
        if supervisor in self._actors:
            gone = isinstance(error, ray.exceptions.RayActorError)
            self._tell(supervisor, Down("It or its node has died." if gone else str(error)))
            self._dismiss(Dismiss(supervisor))

    def _dismiss(self, order: Dismiss) -> None:
        if (actor := self._actors.get(order.supervisor)) is None:
            return
        self._reservations.dismiss(order.supervisor)
        if order.shun and actor.node and actor.node not in self._nodes.shunned:
            self._nodes.shunned[actor.node] = order.shun
            if self._shape.count_fitting(self._nodes.usable) >= self._shape.nodes:
                self._tell(None, Note(order.shun))
