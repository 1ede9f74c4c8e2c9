"""A place in the graph of objects, and a change that was found there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from freshsweep.audit.heap.contents import Block
from freshsweep.audit.heap.readers import Reader

USER = -1
"""The depth of what the user's code holds, which is followed to its end."""
LIBRARY_DEPTH = 4
"""The steps that are followed below a library's module or class."""


@dataclass(eq=False, slots=True, repr=False)
class Place:
    """One reader of one object."""

    obj: Any
    reader: Reader
    parent: Place | None
    key: Any
    """Its key in its parent, or the name of a root."""
    depth: int
    """How many more steps are followed below a library's place, or `USER`."""
    before: Any
    index: int
    bookkeeping: bool = False
    is_librarys_object: bool = False
    is_tested: bool = False
    """Whether it lies in a package whose caches and counters are known by their names."""
    blocks: list[Block] | None = None

    @property
    def is_users(self) -> bool:
        return self.depth == USER

    @property
    def name(self) -> str:
        return str(self.key) if self.parent is None else ""

    def from_root(self) -> list[Place]:
        """From its root down to itself."""
        line = [self]
        while line[-1].parent is not None:
            line.append(line[-1].parent)
        return line[::-1]

    def changes(self) -> list[Change]:
        differences = self.reader.differences(self.before, self.obj)
        return [Change(self, key, old, new) for key, old, new in differences]


@dataclass(eq=False, slots=True, repr=False)
class Change:
    place: Place
    key: Any
    old: Any
    new: Any

    def steps(self) -> Iterator[tuple[Place, Any]]:
        """Each place from the root down, with the key by which the way goes on."""
        line = self.place.from_root()
        keys = [*(place.key for place in line[1:]), self.key]
        return zip(line, keys, strict=True)

    @property
    def root(self) -> str:
        return self.place.from_root()[0].name

    @property
    def names(self) -> list[str]:
        """The names of the attributes on the way, without the keys of containers."""
        return [key for place, key in self.steps() if place.reader.named and type(key) is str]

    @property
    def path(self) -> str:
        return self.root + "".join(place.reader.step(key) for place, key in self.steps())

    @property
    def container(self) -> str:
        """The path of the place itself."""
        return self.path.removesuffix(self.place.reader.step(self.key))

    @property
    def where(self) -> str:
        """The global or the class attribute under which it lies: the same in every trial."""
        place, key = self.place, self.key
        while place.parent is not None:
            place, key = place.parent, place.key
        return place.name + (place.reader.step(key) if place.reader.named else "")
