"""The parts of libraries that a quick look compares although they lie deep."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from freshsweep.audit.heap import raw, readers
from freshsweep.audit.heap.owners import home_of
from freshsweep.audit.heap.place import LIBRARY_DEPTH, Place
from freshsweep.audit.names import code_name, is_a
from freshsweep.audit.source.reach import Reach

if TYPE_CHECKING:
    from freshsweep.audit.heap.graph import Graph

_MOST_BELOW = 300  # Places below one variable.


class CloseLook:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_object: dict[int, list[Place]] = {}
        self._watch = raw.Watch()
        self._watched: list[Place] = []
        self._included: set[int] = set()

    def note(self, place: Place) -> None:
        """The graph has made a place in a library."""
        self._by_object.setdefault(id(place.obj), []).append(place)

    def places_of(self, obj: object) -> list[Place]:
        return self._by_object.get(id(obj), [])

    def suspects(self) -> set[int]:
        return {self._watched[number].index for number in self._watch.suspects()}

    def include(self, reach: Reach) -> None:
        graph = self._graph
        for (_, name), owner in reach.variables.items():
            if not graph.owners.has(home := home_of(owner)):
                graph.add_root(
                    owner, code_name(owner) if is_a(owner, type) else home, LIBRARY_DEPTH
                )
            for root in self.places_of(owner):
                self._add(root)
                if name in root.before and id(value := root.before[name]) not in graph.known:
                    graph.visit(root, name, value)
        for obj in reach.objects.values():
            self._descend(obj)
        graph.walk(in_libraries=False)

    def _descend(self, obj: object) -> None:
        queue, room = deque(self.places_of(obj)), _MOST_BELOW
        while queue and room:
            place = queue.popleft()
            if place.reader is readers.NAMESPACE or place.index in self._included:
                continue
            room -= 1
            self._add(place)
            self._graph.expand(place)
            for _, value in place.reader.items(place.before):
                queue += self.places_of(value)

    def _add(self, place: Place) -> None:
        if not (place.index in self._included or place.reader.polled or place.reader.fixed):
            self._watch.add(len(self._watched), place.reader, place.obj)
            self._watched.append(place)
        self._included.add(place.index)
