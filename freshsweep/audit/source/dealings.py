"""How the user's code deals with libraries: what it writes to, sets, and could have closed."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from freshsweep.audit.heap import native
from freshsweep.audit.heap.owners import EVERYWHERE, Owners, home_of
from freshsweep.audit.heap.place import Change
from freshsweep.audit.names import (
    SCALARS,
    code_name,
    is_a,
    is_closer,
    is_mutator,
    is_setter,
    namespace,
    words,
)
from freshsweep.audit.source.reach import Reach, attribute
from freshsweep.audit.source.vocabulary import Mention

_SETTER_CALLS = 3
_CLOSER_CALLS = 1
_GETTERS = (("get",), ("is",), ("are",))


def lies_in(reach: Reach, change: Change) -> bool:
    """Whether the change is inside one of its objects."""
    return any(id(place.obj) in reach.objects for place in change.place.from_root())


def touches(reach: Reach, change: Change) -> bool:
    """Whether the change is inside one of its objects, or to one of its variables."""
    root, *below = change.place.from_root()
    key = below[0].key if below else change.key
    return (type(key) is str and (id(root.obj), key) in reach.variables) or lies_in(reach, change)


class Dealings:
    def __init__(self, owners: Owners) -> None:
        self.libraries: set[str] = set()
        """Those that it names, beyond the ones that every worker has."""
        self.words: set[str] = set()
        """Of the names by which it reaches what is not its own, but for getters."""
        self.dotted: set[str] = set()
        """Those names, as in `os.open`."""
        self.homes: set[str] = set()
        """The modules that it names, and those that define what it names."""
        self.written = Reach()
        """What it changes itself, as with `sys.path.append` or `plt.rcParams[key] = value`."""
        self.set_directly, self.set_further = Reach(), Reach()
        """What the setters that it calls touch through other setters, and through any calls."""
        self.called = Reach()
        """What any function of another library that it calls touches itself."""
        self.setters: dict[str, object] = {}
        """Those of other libraries by name, unless pickling shows what they change."""
        self.closers: dict[str, Reach] = {}
        """The functions such as `close` of the modules that it uses, and what each touches."""
        self.is_stale = False
        """Whether a module that the user's code imports has been loaded since `refresh`."""
        self._owners = owners
        self._scanned: set[str] = set()
        self._read = 0
        self._waiting: list[Mention] = []

    def refresh(self) -> None:
        """Looks up what it has not yet, or could not because a module was not loaded."""
        mentions = self._owners.vocabulary.mentions
        waiting, self._waiting = [*self._waiting, *mentions[self._read :]], []
        self._read, self.is_stale = len(mentions), False
        for mention in waiting:
            with suppress(Exception):  # One odd object is no reason to know of none of the others.
                self._look_up(mention)

    def _look_up(self, mention: Mention) -> None:
        found = list(_resolve(mention))
        if mention.scope is sys.modules and len(found) < len(mention.names):
            self._waiting.append(mention)
            self._note_library(mention.names[0])
        if not all(map(self._is_own, found)):
            self._note(mention, found)

    def reaches(self) -> list[Reach]:
        reaches = (self.written, self.set_directly, self.set_further, self.called)
        return [*reaches, *self.closers.values()]

    def _is_own(self, obj: object) -> bool:
        return type(obj) in (*SCALARS, dict, list, tuple, set) or self._owners.has(home_of(obj))

    def _note_library(self, module: str) -> str | None:
        library = self._owners.library(module)
        if library is None or library in EVERYWHERE:
            return None
        self.libraries.add(library)
        return library

    def _note(self, mention: Mention, found: list[Any]) -> None:
        names = mention.names
        self.homes.update(map(home_of, found))
        if words(names[-1])[:1] not in _GETTERS:
            self.words.update(word for name in names for word in words(name))
        for obj, name in zip(found, names[1:], strict=False):
            if is_a(obj, ModuleType):
                self.dotted.add(f"{home_of(obj)}.{name}")
        homes = [home for home in map(home_of, found) if self._note_library(home)]
        for home in homes:
            self._find_closers(home)
            self._find_closers(home.partition(".")[0])
        self._note_writes(mention, found)
        if len(found) == len(names):
            self._note_call(names[-1], found[-1], found[-2] if len(found) > 1 else None, homes)

    def _note_writes(self, mention: Mention, found: list[Any]) -> None:
        names = mention.names
        if mention.is_written or (len(names) > 1 and is_mutator(names[-1])):
            for holder, name, obj in zip([None, *found], names, found, strict=False):
                if not is_a(obj, (ModuleType, type, FunctionType)):
                    self.written.add(holder, name, obj)
        is_proxy = len(found) < len(names) and not is_a(found[-1], (ModuleType, type))
        if mention.is_written and is_proxy and type(found[-1]).__dictoffset__:
            for table in namespace(found[-1]).values():  # As behind `pd.options.display`.
                if type(table) is dict:
                    self.written.add(None, "", table)

    def _note_call(self, name: str, function: object, receiver: object, homes: list[str]) -> None:
        """`homes` has the modules of other libraries through which it is reached."""
        if homes:
            self.called.follow(function, receiver, 0)
        if is_setter(name):
            self.set_directly.follow(function, receiver, _SETTER_CALLS, is_setter)
            self.set_further.follow(function, receiver, _SETTER_CALLS)
            if homes and not native.pickled_state(type(receiver)):
                is_method = receiver is not None and not is_a(receiver, ModuleType)
                self.setters[f"{code_name(receiver) if is_method else homes[0]}.{name}"] = function

    def _find_closers(self, home: str) -> None:
        if home in self._scanned or not is_a(module := sys.modules.get(home), ModuleType):
            return
        self._scanned.add(home)
        for name, value in list(namespace(module).items()):
            if type(value) is FunctionType and is_closer(name):
                reach = self.closers[f"{home}.{name}"] = Reach()
                reach.follow(value, None, _CLOSER_CALLS)


def _resolve(mention: Mention) -> Iterator[Any]:
    """What its names stand for, as far as that can be seen without running anything."""
    obj = mention.scope.get(mention.names[0])
    for name in mention.names[1:]:
        if obj is None:
            return
        yield obj
        obj = attribute(obj, name)
    if obj is not None:
        yield obj
