"""What a trial made that is still alive, although no watched place leads to it."""

import atexit
import gc
import io
import weakref
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from freshsweep.audit import first_use
from freshsweep.audit.heap.graph import Graph
from freshsweep.audit.heap.holdings import Weigher
from freshsweep.audit.heap.owners import EVERYWHERE, home_of
from freshsweep.audit.names import code_name, is_a, module_of, show
from freshsweep.audit.probe import Audit
from freshsweep.model.record import Finding

_SMALL = 64 << 10  # Libraries keep a few constants of their own in tensors.
_MANY = 15_000
_MOST_SEARCHES = 3
_LONGEST_WAY = 12


class OldObjects:
    """The objects that were there at the baseline. The collector lists no frozen ones."""

    def __init__(self) -> None:
        self._listed = 0
        self._objects = gc.get_objects()
        self._ids = np.sort(np.fromiter(map(id, self._objects), np.int64, len(self._objects)))

    def young(self, exact: bool) -> list[Any] | None:
        """None if they are too many for a quick look, as after a large import."""
        listed = gc.get_objects()
        self._listed = len(listed)
        if len(listed) > _MANY and not exact:
            return None
        ids = np.fromiter(map(id, listed), np.int64, len(listed))
        if not (ids == id(self._objects)).any():  # They have been frozen since.
            return listed
        positions = np.searchsorted(self._ids, ids).clip(max=len(self._ids) - 1)
        return [listed[index] for index in np.flatnonzero(self._ids[positions] != ids).tolist()]

    def retire(self) -> None:
        """Spares later audits and collections what a clean trial's imports have left."""
        if self._listed > _MANY:
            # An exiting worker looks for unflushed files among the objects that are not frozen.
            kinds = set(map(id, map(type, gc.get_objects())))
            if not kinds & {id(io.BufferedWriter), id(io.BufferedRandom)}:
                gc.freeze()


def exit_handlers() -> list[Any]:
    found = []

    class Collector:
        def __eq__(self, handler: object) -> bool:
            found.append(handler)
            return False

    collector: Any = Collector()
    atexit.unregister(collector)  # It compares its argument with every handler.
    return found


def _holder(obj: object, young: list[Any], weigher: Weigher) -> Any:
    """The furthest of the new objects through which this one is held."""
    mine = {id(young), id(weigher.seen)}
    for _ in range(_LONGEST_WAY):
        mine.add(id(obj))
        holders = [
            holder
            for holder in gc.get_referrers(obj)
            if id(holder) not in mine and weigher.is_new(holder)
        ]
        if not holders:
            break
        obj = holders[0]
    return obj


def handlers(
    young: list[Any], weigher: Weigher, earlier: list[Any], audit: Audit
) -> Iterator[Finding]:
    """Exit handlers and finalizers that are new since the baseline."""
    owners = audit.attribution.owners
    known = set(map(id, earlier))
    found = [("atexit", handler) for handler in exit_handlers() if id(handler) not in known]
    for finalizer in [obj for obj in young if type(obj) is weakref.finalize]:
        if parts := finalizer.peek():
            found.append(("weakref.finalize", parts[1:]))
    for where, handler in found:
        if code_name(handler) in first_use.HANDLERS:
            continue
        function = handler if where == "atexit" else handler[0]
        maker = owners.library(home_of(function))
        is_named = audit.attribution.names([where.rpartition(".")[2]])
        is_users = owners.made(function) or (is_named and maker in (None, *EVERYWHERE))
        is_users |= is_named and code_name(function).rpartition(".")[2] in owners.vocabulary.used
        library = None if is_users else maker or audit.attribution.unwitnessed(False)
        if library and audit.leftovers and not audit.exact:
            continue
        holding, what = weigher.weigh([handler], claim=True), code_name(function)
        if holding.data.total() > _SMALL:
            yield Finding(
                kind="memory",
                where=where,
                bytes=holding.size,
                detail=f"The handler {what}, registered with {where}, keeps {holding.amount()} "
                f"after the trial ({holding.summary()}). Clean up in a finally block instead.",
                library=library,
            )
        elif holding.users is not None or (is_users and where == "atexit"):
            yield Finding(
                kind="process-state",
                where=where,
                detail=f"The trial registered {what} with {where}. "
                "Clean up in a finally block instead.",
                library=library,
            )


def orphans(young: list[Any], weigher: Weigher, graph: Graph, audit: Audit) -> Iterator[Finding]:
    """Beside a library's leftovers, they are taken to be in its native caches."""
    if audit.leftovers:
        return
    kinds = {id(cls): cls for cls in map(type, young)}
    wanted = {
        address
        for address, cls in kinds.items()
        if issubclass(cls, torch.Tensor) or graph.owners.has(module_of(cls)) or cls is FunctionType
    }
    if not wanted or weigher.gave_up:
        return
    searches = 0
    for obj in [obj for obj in young if id(type(obj)) in wanted]:
        if id(obj) in weigher.seen or not weigher.is_new(obj):
            continue
        if type(obj) is FunctionType and not graph.owners.made(obj):
            continue
        audit.require_time()
        if weigher.weigh([obj], claim=False).data.total() < _SMALL:
            continue
        holder = _holder(obj, young, weigher)
        holding = weigher.weigh([holder, obj], claim=True)
        if not holding.data:
            continue
        is_users = holding.users is not None and not is_a(holding.users, torch.nn.Module)
        is_users |= audit.attribution.names(["ctypes"])
        name = code_name(holder) if is_a(holder, (FunctionType, MethodType)) else show(holder)
        yield Finding(
            kind="memory",
            where=f"{name} with no name",
            bytes=holding.size,
            detail=f"Native code, a thread or a library's cache holds {name} that keeps "
            f"{holding.amount()} after the trial ({holding.summary()}). "
            "Look for a callback or a hook that the trial registered, and remove it again.",
            library=audit.attribution.unwitnessed(is_users),
        )
        if (searches := searches + 1) == _MOST_SEARCHES:
            return
