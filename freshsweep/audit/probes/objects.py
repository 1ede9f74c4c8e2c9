"""The probe of Python's objects: what changed in the graph, and what else outlived the trial."""

import functools
import gc
import itertools
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec

import torch

from freshsweep.audit.attribution import Attribution
from freshsweep.audit.heap import readers
from freshsweep.audit.heap.graph import Graph
from freshsweep.audit.heap.holdings import Weigher
from freshsweep.audit.heap.place import Change, Place
from freshsweep.audit.judge import survivors
from freshsweep.audit.judge.blame import Blame
from freshsweep.audit.judge.review import Review
from freshsweep.audit.names import is_a, namespace
from freshsweep.audit.probe import Audit, Effort, Probe
from freshsweep.audit.source.dealings import touches
from freshsweep.audit.source.reach import Reach
from freshsweep.model.record import Finding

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
    watches_every_import = True

    def __init__(self, objective: object, attribution: Attribution, effort: Effort) -> None:
        with suppress(OSError):
            tempfile.gettempdir()  # Its first use would look like a trial's own choice of folder.
        self.owners, self._dealings = attribution.owners, attribution.dealings
        self._blame = Blame(self.owners, self._dealings)
        self._graph = graph = Graph(self.owners, effort)
        if effort is not Effort.VOUCH:
            graph.known |= {id(obj): obj for obj in self.owners.lent}
        with _undisturbed():
            graph.add_root(logging.root.manager.loggerDict, "logging.root.manager.loggerDict", 1)
            modules = sys.modules.copy()
            if effort is Effort.OWN:
                names = ("builtins", *filter(self.owners.has, modules))
                modules = {name: modules[name] for name in names}
            graph.add_modules(modules)
            graph.add_objective(objective)
            graph.walk()
            self._read_dealings()
            if effort in (Effort.GLANCE, Effort.OWN):
                self._include_pythons_own()
            self._old = survivors.OldObjects()
        self._handlers = survivors.exit_handlers()
        shared = (sys.path, sys.meta_path, warnings.filters, logging.root.handlers)
        self._shared = [place for obj in shared for place in graph.close_look.places_of(obj)]
        """What both imports and the user's code often add to."""
        self._tables = [graph.modules, *graph.close_look.places_of(logging.root.manager.loggerDict)]

    def _read_dealings(self) -> None:
        self._dealings.refresh()
        if self._graph.effort is Effort.OWN:
            homes = sorted(self._dealings.homes)
            self._graph.add_modules({home: sys.modules.get(home) for home in homes})
        for reach in self._dealings.reaches() if self._graph.effort is not Effort.VOUCH else ():
            self._graph.close_look.include(reach)

    def _include_pythons_own(self) -> None:
        """Warning filters and loggers, if the user's code deals with them."""
        reach = Reach()
        if self._blame.may_write(warnings.filters):
            reach.add(warnings, "filters", warnings.filters)
        if self._blame.may_write(logging.root.handlers):
            reach.add(logging, "root", logging.root)
            reach.add(None, "", logging.root.manager.loggerDict)
        self._graph.close_look.include(reach)

    def _needs_watching(self, change: Change) -> bool:
        """What a library made for itself is left alone: holding it keeps a cache from evicting."""
        if change.place.is_users or is_a(change.new, logging.Logger):
            return True
        closers = self._dealings.closers.values()
        return readers.same(change.old, change.new) or any(touches(c, change) for c in closers)

    def after_fork(self) -> None:
        """Libraries register handlers that replace their locks and queues in a child."""
        self._handlers = survivors.exit_handlers()
        with _undisturbed():
            suspects = self._graph.suspects(self._graph.effort is Effort.VOUCH)
            for place in (*suspects, *self._graph.polling.locks):
                self._graph.accept(place, changes := place.changes(), all_of_them=True)
                self._graph.follow(filter(self._needs_watching, changes))

    def imported(self, spec: ModuleSpec) -> None:
        """Takes a module of the user's, which a trial has just imported, into the baseline."""
        self.owners.add(name := spec.name)
        if name in sys.modules:
            with _undisturbed():
                if code := getattr(spec.loader, "get_code", lambda _: None)(name):
                    self.owners.vocabulary.learn(code, namespace(sys.modules[name]))
                self._graph.modules.before[name] = sys.modules[name]
                self._graph.add_modules({name: sys.modules[name]})
                self._graph.walk()
                self._read_dealings()

    @contextmanager
    def library_import(self) -> Iterator[None]:
        with self._whole_import() if self._graph.effort is Effort.VOUCH else self._quick_import():
            yield
        if self._dealings.is_stale:
            with _undisturbed():
                self._read_dealings()

    @contextmanager
    def _quick_import(self) -> Iterator[None]:
        """Whatever else it changes is a library's doing, and so no finding of a quick look."""
        shared = [place for place in self._shared if self._blame.may_write(place.obj)]
        earlier = {place: place.changes() for place in shared}
        sizes = [len(table.obj) for table in self._tables]
        yield
        self._accept(shared, earlier)
        for table, size in zip(self._tables, sizes, strict=True):
            newest = itertools.islice(reversed(table.obj.items()), max(0, len(table.obj) - size))
            with suppress(RuntimeError):  # Another thread is adding to it too.
                table.before.update(list(newest)[::-1])

    @contextmanager
    def _whole_import(self) -> Iterator[None]:
        graph = self._graph
        with _undisturbed():
            earlier = {p: p.changes() for p in graph.suspects(exact=True) if not p.is_users}
        registered = {id(one): one for one in survivors.exit_handlers()}
        yield
        self._handlers += [one for one in survivors.exit_handlers() if id(one) not in registered]
        with _undisturbed():
            accepted = self._accept(graph.suspects(exact=True), earlier)
            graph.add_modules({c.key: c.new for c in accepted if c.place is graph.modules})
            graph.follow(accepted)

    def _accept(self, places: list[Place], earlier: dict[Place, list[Change]]) -> list[Change]:
        """Takes an import's changes into the baseline, but not those that the trial made before."""
        accepted: list[Change] = []
        for place in places:
            if not place.is_users and (changes := place.changes()):
                trials = set(map(_identity, earlier.get(place, ())))
                changes = [change for change in changes if _identity(change) not in trials]
                self._graph.accept(place, changes, all_of_them=not trials)
                accepted += changes
        return accepted

    def check(self, audit: Audit) -> Iterator[Finding]:
        with _undisturbed():
            young = self._old.young(audit.exact)
            weigher = Weigher(self._graph, young, audit)
            review = Review(self._graph, self._blame, weigher, audit)
            try:
                self._compare(audit, review)
            finally:  # What was found before time ran out is still named.
                yield from review.findings()
                yield from survivors.handlers(young or [], weigher, self._handlers, audit)
            yield from survivors.orphans(young or [], weigher, self._graph, audit)
        if audit.exact and self._graph.doubt:
            audit.doubts.append(f"The audit is incomplete, because {self._graph.doubt}.")
        elif audit.exact and not (audit.findings or audit.leftovers):
            self._old.retire()

    def _compare(self, audit: Audit, review: Review) -> None:
        graph, accepted = self._graph, []
        suspects = graph.suspects(audit.exact)
        if not audit.exact and id(sys.modules) not in self._dealings.written.objects:
            # Reading it would copy a page for every module, to find only what imports have done.
            suspects = [place for place in suspects if place is not graph.modules]
        dropped = {id(place.obj): place.before for place in suspects if _is_dropped(place)}
        new_ids = functools.cache(lambda: set(map(id, self._old.young(exact=True) or ())))

        def judge(changes: list[Change]) -> list[Change]:
            for change in changes:
                change.old = dropped.get(id(change.old), change.old)
                if _may_be_keyed_by_id(change) and change.key in new_ids():
                    change.old = readers.ABSENT  # It was that of a dead object at the same address.
            return review.judge(changes)

        for place in sorted(suspects, key=lambda place: not place.is_users):
            audit.require_time()
            if id(place.obj) not in dropped and (changes := place.changes() or _reordering(place)):
                harmless = judge(changes)
                if audit.exact and place.reader is not readers.SETTING:
                    graph.accept(place, harmless, all_of_them=len(harmless) == len(changes))
                    accepted += harmless
        for changes in graph.polling.changes(audit):
            judge(changes)
        graph.follow(filter(self._needs_watching, accepted))


def _is_dropped(place: Place) -> bool:
    """Newer Pythons add a logger's handler to its list, but remove it from a copy."""
    logger = place.parent and place.parent.obj
    is_list = is_a(logger, logging.Logger) and place.key == "handlers"
    return is_list and namespace(logger).get("handlers") is not place.obj


def _may_be_keyed_by_id(change: Change) -> bool:
    """Whether an entry of a library's table has another value, under a key like an address."""
    if change.place.is_users or change.old is readers.ABSENT or change.new is readers.ABSENT:
        return False
    return type(change.key) is int and change.key > _LOWEST_ADDRESS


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
