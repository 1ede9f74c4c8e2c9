"""The probe of Python's objects: what changed in the graph, and what else outlived the trial."""

from __future__ import annotations

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from freshsweep.audit import facets, raw, rehearsal, remarks, survivors, verdicts
from freshsweep.audit.contents import plain_torch
from freshsweep.audit.graph import Graph
from freshsweep.audit.holdings import Holding, Weigher
from freshsweep.audit.names import is_a
from freshsweep.audit.owners import Owners
from freshsweep.audit.place import USER, Change, Place
from freshsweep.audit.probe import Doubt, Effort, OutOfTime, Probe, Scope
from freshsweep.model.record import Finding

_MOST_CHANGES = 2000  # In one place. More than that are never excused, and need no naming.


class Objects(Probe):
    def __init__(self, objective: object, effort: Effort) -> None:
        if not raw.layout_is_known():
            raise Doubt("this build of Python lays out its objects in an unknown way")
        with suppress(OSError):
            tempfile.gettempdir()  # Its first use would look like a trial's own choice of folder.
        self.owners = Owners(objective)
        self._graph = graph = Graph(self.owners, effort)
        with plain_torch():
            graph.add_root(sys.modules, "sys.modules", 0)
            graph.add_root(logging.root.manager.loggerDict, "logging.root.manager.loggerDict", 1)
            graph.add_modules(sys.modules.copy())
            graph.add_objective(objective)
            graph.walk()
        is_glance = effort is Effort.GLANCE
        self._forked = frozenset() if is_glance else rehearsal.changed_by_a_fork(graph)
        self._elders = survivors.Elders()
        self._handlers = survivors.exit_handlers()

    def after_fork(self) -> None:
        self._handlers = survivors.exit_handlers()

    def _add_new_modules(self, names: list[str]) -> None:
        loaded = {name: sys.modules[name] for name in names if name in sys.modules}
        self._graph.add_modules(loaded)

    def imported(self, name: str) -> None:
        """Takes a module of the user's, which a trial has just imported, into the baseline."""
        self._graph.owners.add(name)
        with plain_torch():
            self._add_new_modules([name])
            table = next(p for p in self._graph.suspects(False) if p.obj is sys.modules)
            self._graph.accept({table: [c for c in table.changes() if c.key == name]}, [])
            self._graph.walk()

    @contextmanager
    def library_import(self) -> Iterator[None]:
        thorough = self._graph.effort is Effort.VOUCH
        with plain_torch():
            earlier = {place: place.changes() for place in self._graph.suspects(thorough)}
        registered = set(map(id, survivors.exit_handlers()))
        yield
        self._handlers += [one for one in survivors.exit_handlers() if id(one) not in registered]
        accepted: dict[Place, list[Change]] = {}
        settled = []
        with plain_torch():
            for place in self._graph.suspects(thorough):
                if place.depth == USER:
                    continue
                by_position = isinstance(place.facet, facets.Members)
                trials = {_identity(change, by_position) for change in earlier.get(place, ())}
                changes = place.changes()
                accepted[place] = [c for c in changes if _identity(c, by_position) not in trials]
                if not trials:
                    settled.append(place)
                if place.obj is sys.modules and thorough:
                    self._add_new_modules([change.key for change in accepted[place]])
            self._graph.accept(accepted, settled)
            self._graph.follow(chain.from_iterable(accepted.values()))

    def check(self, scope: Scope) -> Iterator[Finding]:
        young = self._elders.young(scope.exact)
        weigher = Weigher(self._graph, young, scope)
        leaks: dict[str, list[Change]] = {}
        trouble: Doubt | None = None
        with plain_torch():
            try:
                self._compare(scope, weigher, leaks)
            except OutOfTime as error:
                trouble = error
            findings = [
                remarks.describe(where, changes, weigher.weigh(_added(changes), claim=True))
                for where, changes in leaks.items()
            ]
            findings += survivors.handlers(
                young or [], weigher, self._handlers, "atexit" in self.owners.vocabulary.used
            )
            try:
                findings.extend(survivors.orphans(young or [], weigher, self._graph, scope))
            except OutOfTime as error:
                trouble = error
        yield from findings
        if trouble:
            raise trouble
        if self._graph.doubt:
            raise Doubt(self._graph.doubt)
        if scope.exact and self._graph.effort is not Effort.VOUCH:
            raise Doubt("its baseline was taken only to name leaks")
        if scope.exact and not scope.findings:
            self._elders.retire()

    def _compare(self, scope: Scope, weigher: Weigher, leaks: dict[str, list[Change]]) -> None:
        accepted: dict[Place, list[Change]] = {}
        settled: list[Place] = []
        words = self.owners.vocabulary

        def weigh(change: Change) -> Holding:
            return weigher.weigh(_added([change]), claim=False)

        def judge(place: Place, changes: list[Change]) -> None:
            harmless = [
                c
                for c in changes[:_MOST_CHANGES]
                if c.path in self._forked or verdicts.is_harmless(c, weigh, words)
            ]
            excused = set(harmless)
            for change in changes:
                if change not in excused:
                    leaks.setdefault(change.anchor, []).append(change)
            if not place.facet.polled and place.facet is not facets.SETTING:
                accepted[place] = harmless
                if len(harmless) == len(changes):
                    settled.append(place)

        suspects = self._graph.suspects(scope.exact)
        for place in sorted(suspects, key=lambda place: place.depth != USER):
            scope.require()
            judge(place, place.changes() or _reordering(place))
        for place, changes in self._graph.polling.changes(scope):
            judge(place, changes)
        if scope.exact:
            self._graph.accept(accepted, settled)
            self._graph.follow(filter(_needs_watching, chain.from_iterable(accepted.values())))


def _needs_watching(change: Change) -> bool:
    """What a library made for itself is left alone: holding it would keep a cache from evicting."""
    is_logger = is_a(change.new, logging.Logger)
    return change.place.is_users or is_logger or verdicts.same(change.old, change.new)


def _reordering(place: Place) -> list[Change]:
    if place.facet is facets.ITEMS and place.depth == USER:
        before, now = list(place.before), list(place.facet.read(place.obj))
        if not verdicts.same(before, now):
            return [Change(place, facets.ORDER, 0, 1)]
    return []


def _identity(change: Change, by_position: bool) -> tuple[int, ...]:
    if by_position:
        return (0,) if change.key is facets.ORDER else (id(change.old), id(change.new))
    return id(change.key), id(change.new)


def _added(changes: list[Change]) -> list[Any]:
    """Each change's new value, and then the keys that came with them."""
    keys = [c.key for c in changes if c.place.facet is facets.ITEMS and c.old is facets.ABSENT]
    return [change.new for change in changes] + keys
