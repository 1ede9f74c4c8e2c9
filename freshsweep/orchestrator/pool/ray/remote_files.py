"""The dispatcher's work on files. It runs on threads, and calls a node's objects like its own."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from operator import methodcaller
from typing import Any, cast

import ray

from freshsweep.orchestrator.pool.ray.slices import sliced
from freshsweep.orchestrator.project.provision import Provision
from freshsweep.orchestrator.transfer.carrier import Carrier
from freshsweep.wire.plan import Plan
from freshsweep.wire.relocation import Sight
from freshsweep.wire.transfers import Transfer
from freshsweep.workers.files.project_copy import ProjectCopy
from freshsweep.workers.files.trial_folders import TrialFolders

_PATIENCE_S = 600.0
"""For one call. A node that is lost is noticed long before, by its silence."""


class _OnNode:
    """It raises what the method raises, and ConnectionError once the supervisor has gone."""

    def __init__(self, actor: Any, name: str) -> None:
        self._actor, self._name = actor, name

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *args: object, **kwargs: object) -> Any:
        call = pickle.dumps(methodcaller(method, *args, **kwargs))
        try:
            answer = self._actor.files.remote(self._name, *sliced(call))
            value, error = pickle.loads(b"".join(ray.get(answer, timeout=_PATIENCE_S)))
        except ray.exceptions.RayError as lost:
            raise ConnectionError(f"Its node does not answer ({type(lost).__name__}).") from None
        if error:
            raise error
        return value


class RemoteFiles:
    def __init__(self, plan: Plan, tell: Callable[[object], None]) -> None:
        self._provision = Provision(plan, tell)
        self._carrier = Carrier(plan.dir, tell)

    def provide(self, node: str, actor: Any) -> Future[Sight]:
        outcome: Future[Sight] = Future()

        def work() -> None:
            try:
                copy = cast(ProjectCopy, _OnNode(actor, "project"))
                outcome.set_result(self._provision.provide(node, copy))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return outcome

    def take(self, order: Transfer, actors: dict[int, Any]) -> None:
        nodes = {n: cast(TrialFolders, _OnNode(actor, "folders")) for n, actor in actors.items()}
        self._carrier.take(order, nodes)
