"""The probe of Python's objects: what changed in the graph, and what else outlived the trial."""

import functools
import gc
import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from freshsweep.audit.heap import readers
from freshsweep.audit.heap.graph import Graph
from freshsweep.audit.heap.holdings import Holding, Weigher
from freshsweep.audit.heap.owners import Owners
from freshsweep.audit.heap.place import Change, Place
from freshsweep.audit.judge import survivors, verdicts, wording
from freshsweep.audit.names import is_a
from freshsweep.audit.probe import Audit, Effort, Probe
from freshsweep.model.record import Finding

_MOST_CHANGES = 2000  # In one place. More than that are never excused, and need no naming.
_LOWEST_ADDRESS = 1 << 22


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keeps out finalizers, tensor subclasses, and the modes that a trial left on."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            yield
    finally:
        if was_enabled:
            gc.enable()


class Objects(Probe):
    def __init__(self, objective: object, effort: Effort) -> None:
        with suppress(OSError):
            tempfile.gettempdir()  # Its first use would look like a trial's own choice of folder.
        self.owners = Owners(objective)
        self._graph = graph = Graph(self.owners, effort)
        with _undisturbed():
            graph.add_root(logging.root.manager.loggerDict, "logging.root.manager.loggerDict", 1)
            graph.add_modules(sys.modules.copy())
            graph.add_objective(objective)
            graph.walk()
            self._old = survivors.OldObjects()
        self._handlers = survivors.exit_handlers()

    def after_fork(self) -> None:
        """Libraries register handlers that replace their locks and queues in a child."""
        self._handlers = survivors.exit_handlers()
        with _undisturbed():
            for place in self._graph.suspects(self._graph.effort is Effort.VOUCH):
                self._graph.accept(place, changes := place.changes(), all_of_them=True)
                self._graph.follow(filter(_needs_watching, changes))

    def imported(self, name: str) -> None:
        """Takes a module of the user's, which a trial has just imported, into the baseline."""
        self.owners.add(name)
        if name in sys.modules:
            with _undisturbed():
                self._graph.modules.before[name] = sys.modules[name]
                self._graph.add_modules({name: sys.modules[name]})
                self._graph.walk()

    @contextmanager
    def library_import(self) -> Iterator[None]:
        graph, thorough = self._graph, self._graph.effort is Effort.VOUCH
        with _undisturbed():
            earlier = {p: p.changes() for p in graph.suspects(thorough) if not p.is_users}
        registered = {id(one): one for one in survivors.exit_handlers()}
        yield
        self._handlers += [one for one in survivors.exit_handlers() if id(one) not in registered]
        accepted: list[Change] = []
        with _undisturbed():
            for place in graph.suspects(thorough):
                if not place.is_users and (changes := place.changes()):
                    trials = set(map(_identity, earlier.get(place, ())))
                    changes = [change for change in changes if _identity(change) not in trials]
                    graph.accept(place, changes, all_of_them=not trials)
                    accepted += changes
            if thorough:
                graph.add_modules({c.key: c.new for c in accepted if c.place is graph.modules})
            graph.follow(accepted)

    def check(self, audit: Audit) -> Iterator[Finding]:
        leaks: dict[str, list[Change]] = {}
        with _undisturbed():
            young = self._old.young(audit.exact)
            weigher = Weigher(self._graph, young, audit)
            try:
                self._compare(audit, weigher, leaks)
            finally:  # What was found before time ran out is still named.
                for where, changes in leaks.items():
                    holding = weigher.weigh(_added(changes), claim=True)
                    yield wording.describe(where, changes, holding)
                by_user = "atexit" in self.owners.vocabulary.used
                yield from survivors.handlers(young or [], weigher, self._handlers, by_user)
            yield from survivors.orphans(young or [], weigher, self._graph, audit)
        if audit.exact and self._graph.doubt:
            audit.doubts.append(f"The audit is incomplete, because {self._graph.doubt}.")
        elif audit.exact and not audit.findings:
            self._old.retire()

    def _compare(self, audit: Audit, weigher: Weigher, leaks: dict[str, list[Change]]) -> None:
        graph, words, accepted = self._graph, self.owners.vocabulary, []
        suspects = graph.suspects(audit.exact)
        dropped = {id(place.obj): place.before for place in suspects if _is_dropped(place)}
        new_ids = functools.cache(lambda: set(map(id, self._old.young(exact=True) or ())))

        def weigh(change: Change) -> Holding:
            return weigher.weigh(_added([change]), claim=False)

        def judge(changes: list[Change]) -> list[Change]:
            """Notes the leaks among them, and returns the others."""
            harmless = []
            for number, change in enumerate(changes):
                change.old = dropped.get(id(change.old), change.old)
                if _may_be_keyed_by_id(change) and change.key in new_ids():
                    change.old = readers.ABSENT  # It was that of a dead object at the same address.
                if number < _MOST_CHANGES and verdicts.is_harmless(change, weigh, words):
                    harmless.append(change)
                else:
                    leaks.setdefault(change.where, []).append(change)
            return harmless

        for place in sorted(suspects, key=lambda place: not place.is_users):
            audit.require_time()
            if id(place.obj) not in dropped and (changes := place.changes() or _reordering(place)):
                harmless = judge(changes)
                if audit.exact and place.reader is not readers.SETTING:
                    graph.accept(place, harmless, all_of_them=len(harmless) == len(changes))
                    accepted += harmless
        for changes in graph.polling.changes(audit):
            judge(changes)
        graph.follow(filter(_needs_watching, accepted))


def _is_dropped(place: Place) -> bool:
    """Newer Pythons add a logger's handler to its list, but remove it from a copy."""
    logger = place.parent and place.parent.obj
    is_list = is_a(logger, logging.Logger) and place.key == "handlers"
    return is_list and readers.namespace(logger).get("handlers") is not place.obj


def _may_be_keyed_by_id(change: Change) -> bool:
    """Whether an entry of a library's table has another value, under a key like an address."""
    if change.place.is_users or change.old is readers.ABSENT or change.new is readers.ABSENT:
        return False
    return type(change.key) is int and change.key > _LOWEST_ADDRESS


def _needs_watching(change: Change) -> bool:
    """What a library made for itself is left alone: holding it would keep a cache from evicting."""
    is_logger = is_a(change.new, logging.Logger)
    return change.place.is_users or is_logger or readers.same(change.old, change.new)


def _reordering(place: Place) -> list[Change]:
    if place.reader is readers.ITEMS and place.is_users:
        before, now = list(place.before), list(place.reader.read(place.obj))
        if not readers.same(before, now):
            return [Change(place, readers.ORDER, 0, 1)]
    return []


def _identity(change: Change) -> tuple[int, ...]:
    if change.key is readers.ORDER or change.place.reader is readers.SETTING:
        return ()  # Their values are copies.
    by_position = isinstance(change.place.reader, readers.Members)
    return id(change.old if by_position else change.key), id(change.new)


def _added(changes: list[Change]) -> list[Any]:
    """Each change's new value, and then the keys that came with them."""
    keys = [c.key for c in changes if c.place.reader is readers.ITEMS and c.old is readers.ABSENT]
    return [change.new for change in changes] + keys
