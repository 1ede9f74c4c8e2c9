"""The dispatcher: the driver's child, and the one process of a sweep that is connected to Ray.

Ray takes over signal handlers, blocks without limit on a lost head, and may end its client's
process. Here none of that reaches the driver, which holds the study and the caller's program.
"""

import functools
import itertools
import pickle
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from freshsweep.errors import Refused
from freshsweep.orchestrator.pool.interface import Arrived
from freshsweep.orchestrator.pool.ray import embedded, sizing
from freshsweep.orchestrator.pool.ray.actor import actor_class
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
from freshsweep.system.processes import PACKAGE_PARENT
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import Down, Note
from freshsweep.wire.plan import Plan
from freshsweep.wire.relocation import SEES_ALL, Sight
from freshsweep.wire.transfers import Transfer

_SURVEY_S = 1.0
_PINNED_PATIENCE_S = 60.0
_NODE_PATIENCE_S = 20.0
_QUIET_WAIT_S = 10.0


def main(descriptor: int) -> None:
    channel = Channel.inherited(descriptor)
    request: Open = channel.receive()
    try:
        connect(request)
        Dispatcher(channel, request).serve()
    except Refused as refusal:
        channel.send((None, Impossible(str(refusal))))


@dataclass
class _Actor:
    request: sizing.Request
    handle: Any
    node: str | None = None
    """Known once Ray has placed it."""
    awaits_project: bool = False
    """That may take long."""
    arrival: Arrived | None = None
    asked: float = field(default_factory=time.monotonic)


class Dispatcher:
    """Mail passes through on its own threads; all else happens on the main one."""

    def __init__(self, channel: Channel, request: Open) -> None:
        self._channel = channel
        self._sending = threading.Lock()
        self._chores: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._open = request
        self._early_template = request.early_template
        self._cpu = "CPU" if request.address else embedded.CPU_RESOURCE
        self._nodes = Nodes(self._cpu)
        self._survey_for(request.plan)
        settings = request.plan.settings
        has_gpus = any(node.gpus for node in self._nodes.alive.values())
        gpus = int(has_gpus) if settings.gpus == "auto" else settings.gpus
        self._shape = sizing.Shape(settings.cpus, gpus, settings.per_gpu)
        self._class = actor_class()
        self._files = RemoteFiles(request.plan, functools.partial(self._tell, None))
        self._actors: dict[int, _Actor] = {}
        self._ids = itertools.count(request.first_id)
        self._shunned: dict[str, str] = {}
        self._wanted = 0
        self._last_served = time.monotonic()
        self._ever_served = self._said_waiting = False

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            with suppress(queue.Empty):
                if (chore := self._chores.get(timeout=_SURVEY_S)) is None:
                    break
                chore()
            if self._chores.empty():
                self._survey()
        closing = [actor.handle.close.remote() for actor in self._actors.values() if actor.node]
        ray.wait(closing, num_returns=len(closing), timeout=2)
        for supervisor in list(self._actors):
            self._dismiss(Dismiss(supervisor))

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
        for supervisor, actor in list(self._actors.items()):
            place = None if actor.arrival else actor.node or actor.request.node
            if place and place not in self._nodes.alive:
                self._dismiss(Dismiss(supervisor))
            elif actor.awaits_project:
                actor.asked = time.monotonic()
            elif place and time.monotonic() - actor.asked > _PINNED_PATIENCE_S:
                name = self._nodes.names[place]
                self._tell(None, Note(f"A supervisor on {name} has not started; asking again."))
                self._dismiss(Dismiss(supervisor))
        usable = [node for node in self._nodes.alive.values() if node.id not in self._shunned]
        self._ask_for_more(usable)
        self._explain_waiting(usable)

    def _ask_for_more(self, usable: list[sizing.Node]) -> None:
        demand = [n for n, a in self._actors.items() if not (a.node or a.request.node)]
        held = [actor for n, actor in self._actors.items() if n not in demand]
        missing = self._wanted - sum(actor.request.units for actor in held)
        # Ray's figures for a node lag behind the requests that it is still placing there.
        unsettled = {actor.request.node for actor in held if actor.node is None}
        settled = [node for node in usable if node.id not in unsettled]
        for request in sizing.requests_for_free_room(settled, self._shape, missing):
            self._ask(request)
            missing -= request.units
        needed = sizing.requests_as_demand(usable, self._shape, missing) if missing > 0 else []
        for request in needed[len(demand) :] if self._open.address else ():
            self._ask(request)
        for supervisor in demand[len(needed) :]:
            self._dismiss(Dismiss(supervisor))

    def _explain_waiting(self, usable: list[sizing.Node]) -> None:
        now = time.monotonic()
        if not self._open.address:  # An embedded Ray has room; the driver replaces a stuck one.
            self._refuse_if_shunned(fitting=False)
            return
        if any(actor.arrival for actor in self._actors.values()) or not self._wanted:
            self._last_served, self._said_waiting = now, False
            return
        fitting = any(node.fits(self._shape) for node in usable)
        hopeless = not fitting and not self._nodes.can_grow
        self._refuse_if_shunned(fitting)
        if hopeless and not self._ever_served and now - self._last_served > _NODE_PATIENCE_S:
            raise Refused(
                f"No node of the cluster has the {self._shape} that a trial needs. Lower gpus or"
                " cpus, or add such a node."
            )
        if not self._said_waiting and (not fitting or now - self._last_served > _QUIET_WAIT_S):
            self._said_waiting = True
            self._tell(None, Note(f"Waiting for a node with {self._shape} free."))

    def _refuse_if_shunned(self, fitting: bool) -> None:
        if self._shunned and not fitting:
            raise Refused("\n".join(dict.fromkeys(self._shunned.values())))

    def _ask(self, request: sizing.Request) -> None:
        options: dict[str, Any] = {"num_cpus": request.cpus, "num_gpus": request.gpus}
        if self._cpu != "CPU":
            options |= {"num_cpus": 0, "resources": {self._cpu: request.cpus}}
        if where := request.node or (self._shunned and f"!in({','.join(self._shunned)})"):
            options["label_selector"] = {"ray.io/node-id": where}
        supervisor, handle = next(self._ids), self._class.options(**options).remote()
        self._actors[supervisor] = _Actor(request, handle)
        self._then(supervisor, handle.inspect.remote(PACKAGE_PARENT).future(), self._prepare)

    def _prepare(self, supervisor: int, inspection: tuple[str, dict[str, str] | str]) -> None:
        actor = self._actors[supervisor]
        node, found = inspection
        actor.node, actor.asked = node, time.monotonic()
        if node not in self._nodes.names:
            self._nodes.refresh()
        name = self._nodes.names.get(node, node[:6])
        if objection := self._nodes.objection(found):
            self._rule_out(supervisor, objection)
            return
        request = self._open
        early = self._early_template
        payload = pickle.dumps((request.plan, request.env, request.gpus, early, request.passwords))
        self._early_template, self._ever_served = None, True

        def prepared(_: int, gpus: tuple[str, ...]) -> None:
            launch = functools.partial(self._launch, Arrived(name, gpus, self._slots(actor)))
            if request.address:
                actor.awaits_project = True
                self._then(supervisor, self._files.provide(name, actor.handle), launch)
            else:
                launch(supervisor, SEES_ALL)

        self._then(supervisor, actor.handle.prepare.remote(payload, name).future(), prepared)

    def _launch(self, arrival: Arrived, supervisor: int, sight: Sight) -> None:
        actor = self._actors[supervisor]
        actor.awaits_project = False

        def arrived(*_: object) -> None:
            actor.arrival = replace(arrival, slots=self._slots(actor), sight=sight)
            self._tell(supervisor, actor.arrival)

        self._then(supervisor, actor.handle.launch.remote(sight).future(), arrived)

    def _rule_out(self, supervisor: int, objection: str) -> None:
        node = self._actors[supervisor].node or ""
        name = self._nodes.names.get(node, node[:6])
        self._dismiss(Dismiss(supervisor, f"Node {name} is not used: {objection}."))

    def _slots(self, actor: _Actor) -> int:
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
            if arrival := actor.arrival:
                self._tell(supervisor, replace(arrival, slots=self._slots(actor), is_known=True))

    def _lose(self, supervisor: int, error: BaseException) -> None:
        if supervisor in self._actors:
            gone = isinstance(error, ray.exceptions.RayActorError)
            self._tell(supervisor, Down("It or its node has died." if gone else str(error)))
            self._dismiss(Dismiss(supervisor))

    def _dismiss(self, order: Dismiss) -> None:
        if (actor := self._actors.pop(order.supervisor, None)) is None:
            return
        ray.kill(actor.handle)
        if order.shun and actor.node and actor.node not in self._shunned:
            self._shunned[actor.node] = order.shun
            others = (n for n in self._nodes.alive.values() if n.id not in self._shunned)
            if any(node.fits(self._shape) for node in others):
                self._tell(None, Note(order.shun))
            for supervisor in [
                n for n, a in self._actors.items() if not (a.node or a.request.node)
            ]:
                self._dismiss(Dismiss(supervisor))  # It is asked for again, for the other nodes.
