"""The baseline of Python's objects: every place that could change, and what it held."""

import logging
import os
import random
import sys
from collections import deque
from collections.abc import Iterable
from contextvars import ContextVar, copy_context
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils._config_module import ConfigModule

from freshsweep.audit import first_use
from freshsweep.audit.heap import by_type, native, raw, readers
from freshsweep.audit.heap.cache_timer import CACHE, CacheTimer
from freshsweep.audit.heap.close_look import CloseLook
from freshsweep.audit.heap.owners import EVERYWHERE, Owners
from freshsweep.audit.heap.place import LIBRARY_DEPTH, USER, Change, Place
from freshsweep.audit.heap.polling import Polling
from freshsweep.audit.heap.readers import Reader
from freshsweep.audit.names import SCALARS, code_name, is_a, module_of, namespace
from freshsweep.audit.probe import Effort

_MOST_PLACES = 400_000  # Of the user's.
_NOT_FOLLOWED = first_use.KEPT_BY_PYTHON | {"__dict__"}
_PLACE_NAMES = frozenset(place.rpartition(".")[2] for place in first_use.PLACES)
_EXPOSED = (torch.nn.Module, torch.Generator, torch.Tensor, torch.amp.GradScaler)
_OFTEN_PATCHED = ("torch.", "logging.")  # Few patch any other library's classes.
_SCALARS = frozenset(map(id, SCALARS))
_LIBRARY_LEAVES = _SCALARS | frozenset(map(id, by_type.CODE))


def _names_a_cache(key: object) -> bool:
    return type(key) is str and first_use.is_cache(key)


class Graph:
    """Holds every object that it watches, so that no address is ever reused."""

    def __init__(self, owners: Owners, effort: Effort) -> None:
        self.owners = owners
        self.doubt: str | None = None
        """Why the baseline lacks some of the user's objects."""
        self.polling = Polling(whole=effort is Effort.VOUCH)
        self.effort = effort
        self._room = _MOST_PLACES if effort is Effort.VOUCH else _MOST_PLACES // 20
        self._places: list[Place] = []
        self._variables: dict[int, Place] = {}
        self._once_set: set[int] = set()  # The places of context variables that have had a value.
        self._near, self._far = raw.Watch(), raw.Watch()  # Only a full audit looks at the far ones.
        self.close_look = CloseLook(self)
        self.timers: dict[int, CacheTimer] = {}
        """For each of the user's caches."""
        self._pickled: list[tuple[Any, Place | None, object]] = []
        """The user's native objects that `_read_pickled` has yet to decide on."""
        self._types: dict[int, tuple[type, tuple[Reader, ...], bool]] = {}
        self._user_queue: deque[Place] = deque()
        self._library_queue: deque[Place] = deque()
        # These are reseeded before every trial, or have a probe of their own.
        ignored = (random._inst, np.random.mtrand._rand, torch.default_generator, os.environ)
        self.known: dict[int, object] = {id(obj): obj for obj in (*ignored, self, readers.ABSENT)}
        self.known[id(sys.modules)] = sys.modules
        self.modules = self._place(sys.modules, readers.ITEMS, None, "sys.modules", 0)

    def add_root(self, obj: object, name: str, depth: int) -> None:
        if id(obj) not in self.known:
            self._add(obj, None, name, depth)

    def add_modules(self, modules: dict[str, Any]) -> None:
        """Libraries come first, so that a global imported from one still belongs to it."""
        for name, module in sorted(modules.items(), key=lambda item: item[0].startswith("_")):
            if is_a(module, ModuleType) and name.partition(".")[0] != "freshsweep":
                own = namespace(module).get("__name__")
                name = own if type(own) is str and sys.modules.get(own) is module else name
                self.add_root(module, name, USER if self.owners.has(name) else LIBRARY_DEPTH)
        if self.effort in (Effort.GLANCE, Effort.OWN):
            self._library_queue.clear()
        for _ in range(len(self._library_queue)):
            place = self._library_queue.popleft()
            if self.effort is Effort.VOUCH or not place.bookkeeping:
                self.expand(place)

    def walk(self, *, in_libraries: bool = True) -> None:
        if not in_libraries:
            self._library_queue.clear()
        while queue := self._user_queue or self._library_queue:
            place = queue.popleft()
            # A quick look never compares what lies further inside a library than this.
            is_near = self.effort is Effort.NAME and place.parent is None and not place.bookkeeping
            is_near |= is_a(place.obj, logging.Logger)
            if place.is_users or is_near or self.effort is Effort.VOUCH:
                self.expand(place)
        self._read_pickled()
        self._note_variables()

    def _read_pickled(self) -> None:
        """Their state may be large, so a quick look reads it only if the user's code changes it."""
        while self._pickled:
            obj, parent, key = self._pickled.pop()
            if self.effort is Effort.VOUCH or native.mutators(obj) & self.owners.vocabulary.used:
                self._place(obj, native.PICKLED, parent, key, USER)
        self._user_queue.clear()

    def expand(self, place: Place) -> None:
        if place.depth == 0:
            return
        skipped, known = _SCALARS if place.depth == USER else _LIBRARY_LEAVES, self.known
        for key, value in place.reader.items(place.before):
            if id(type(value)) not in skipped and id(value) not in known:
                self.visit(place, key, value)
        if place.depth == USER and place.reader is readers.ITEMS:
            for key in place.before:
                if id(type(key)) not in _SCALARS and id(key) not in self.known:
                    self.visit(place, None, key)

    def visit(self, parent: Place, key: object, value: Any) -> None:
        try:
            self._classify(parent, key, value)
        except Exception as error:  # One odd object is no reason to see none of the others.
            if parent.is_users:
                path = Change(parent, key, None, None).path
                self.doubt = self.doubt or f"{path} cannot be read ({type(error).__name__})"

    def _classify(self, parent: Place, key: object, value: Any) -> None:
        cls = type(value)
        if parent.reader.named and key in _NOT_FOLLOWED:
            return
        if cls is FunctionType:
            if parent.depth == USER:
                self._add_function(parent, key, value)
        elif (
            parent.reader.named
            and key in _PLACE_NAMES
            and f"{parent.name}.{key}" in first_use.PLACES
        ):
            self.known[id(value)] = value
        elif issubclass(cls, type):
            self._add_class(value)
        elif issubclass(cls, ModuleType):
            name = str(namespace(value).get("__name__"))
            if parent.is_users and sys.modules.get(name) is not value:
                self._add(value, parent, key, USER if self.owners.has(name) else 1)
        elif not (self._types.get(id(cls)) or self._learn(cls))[1]:
            return
        elif issubclass(cls, logging.Logger):
            name = "" if value is logging.root else f'"{value.name}"'
            self.add_root(value, f"logging.getLogger({name})", LIBRARY_DEPTH - 1)
        elif parent.depth == USER:
            if not (parent.is_tested and first_use.is_private_cache(key)):
                self._add(value, parent, key, USER)
        elif self._types[id(cls)][2]:
            self._add(value, parent, key, USER)
        elif not (parent.bookkeeping or (parent.is_tested and _names_a_cache(key))):
            self._add(value, parent, key, parent.depth - 1)

    def _learn(self, cls: type) -> tuple[type, tuple[Reader, ...], bool]:
        module = module_of(cls)
        is_users = self.owners.has(module)
        hidden = module.partition(".")[0] == "freshsweep" or first_use.is_bookkeeping(module)
        exposed = issubclass(cls, _EXPOSED) or module == "weakref"
        found = by_type.readers_of(cls) if exposed or not hidden else ()
        if not hidden and module.partition(".")[0] not in EVERYWHERE | sys.stdlib_module_names:
            found += native.pickled_state(cls)
        learnt = self._types[id(cls)] = (cls, found, is_users)
        self._add_class(cls)
        return learnt

    def _add_class(self, cls: type) -> None:
        module = module_of(cls)
        if id(cls) in self.known or cls.__flags__ & by_type.IMMUTABLE_TYPE:
            return
        if self.owners.has(module):
            self.add_root(cls, code_name(cls), USER)
            for base in cls.__mro__[1:]:
                self._add_class(base)
        elif module.partition(".")[0] != "freshsweep" and (
            self.effort is Effort.VOUCH
            or (f"{module}.".startswith(_OFTEN_PATCHED) and not first_use.is_bookkeeping(module))
        ):
            self.add_root(cls, code_name(cls), LIBRARY_DEPTH)

    def _add_function(self, parent: Place | None, key: object, function: FunctionType) -> None:
        module = str(function.__globals__.get("__name__"))
        is_users = self.owners.has(module)
        if not is_users and "<locals>" not in function.__code__.co_qualname:
            return
        self.known[id(function)] = function
        if is_users:
            self.owners.vocabulary.learn(function.__code__, function.__globals__)
        self._place(function, readers.ATTRIBUTES, parent, key, USER)
        if not first_use.is_bookkeeping(module):
            self._place(function, readers.FUNCTION, parent, key, USER)
        home = sys.modules.get(module)
        homeless = not (is_a(home, ModuleType) and namespace(home) is function.__globals__)
        if homeless and id(function.__globals__) not in self.known:
            self.known[id(function.__globals__)] = function.__globals__
            self._place(function.__globals__, readers.GLOBALS, None, module, USER)

    def add_objective(self, objective: Any) -> None:
        """What the user's modules didn't lead to, such as a closure that was unpickled."""
        self.walk()
        if type(objective) is not FunctionType:
            self._learn(type(objective))
            self.add_root(objective, "objective", USER)
        elif id(objective) not in self.known:
            self._add_function(None, "objective", objective)

    def _add(self, obj: Any, parent: Place | None, key: object, depth: int) -> None:
        if is_a(obj, (type, ModuleType)):
            self.known[id(obj)] = obj
            self.known[id(namespace(obj))] = namespace(obj)
            place = self._place(obj, readers.NAMESPACE, parent, key, depth)
            if is_a(obj, ConfigModule):
                self._add_settings(place)
            return
        if depth == USER and self._room <= 0:
            if parent is not None and self.doubt is None:
                where = Change(parent, key, None, None).where
                self.doubt = (
                    f"{where} holds too many Python objects to watch; use arrays or tensors"
                )
            return
        if type(obj) is CACHE and self.owners.made(wrapped := namespace(obj).get("__wrapped__")):
            if type(wrapped) is FunctionType:
                self.timers[id(obj)] = CacheTimer(obj)
            depth = USER
        for reader in (self._types.get(id(type(obj))) or self._learn(type(obj)))[1]:
            if reader is native.PICKLED:
                if depth == USER:
                    self.known[id(obj)] = obj
                    self._pickled.append((obj, parent, key))
                continue
            if depth == USER or not (reader.polled or reader is readers.FIXED_REFERENTS):
                self.known[id(obj)] = obj
                self._place(obj, reader, parent, key, depth)
            elif isinstance(reader, native.Tensor | native.Array):
                self.polling.note(obj, reader)

    def _add_settings(self, module: Place) -> None:
        module.depth = 0
        for name, entry in module.before.get("_config", {}).items():
            if id(entry) not in self.known and getattr(entry, "alias", None) is None:
                self.known[id(entry)] = entry
                place = self._place(entry, readers.SETTING, None, f"{module.name}.{name}", 0)
                if type(entry.user_override) is ContextVar:
                    self._variables[id(entry.user_override)] = place
                elif type(entry.user_override) in (list, set, dict):
                    self.polling.add(place)

    def _place(self, obj: Any, reader: Reader, parent: Place | None, key: Any, depth: int) -> Place:
        place = Place(obj, reader, parent, key, depth, reader.read(obj), len(self._places))
        self._places.append(place)
        if reader is readers.NAMESPACE:
            module = module_of(obj) if is_a(obj, type) else key
            place.bookkeeping = depth != USER and first_use.is_bookkeeping(str(module))
        elif reader is readers.VARIABLE:
            self._variables[id(obj)] = place
        if reader.polled:
            self.polling.add(place)
        elif not reader.fixed:
            self._watch(place)
        if depth == USER:
            self._room -= 1
            if reader is not readers.NAMESPACE and reader.named:
                place.is_librarys_object = not self.owners.has(module := module_of(type(obj)))
                place.is_tested = place.is_librarys_object and first_use.is_tested(module)
        else:
            place.is_tested = parent.is_tested if parent else first_use.is_tested(str(key))
            if self.effort is not Effort.VOUCH:
                self.close_look.note(place)
        (self._user_queue if depth == USER else self._library_queue).append(place)
        return place

    def _watch(self, place: Place) -> None:
        near = not place.bookkeeping and (place.parent is None or place.parent.parent is None)
        if near and place.reader is readers.NAMESPACE and is_a(place.obj, type):
            near = place.name.startswith(_OFTEN_PATCHED)
        watch = self._near if near or place.is_users else self._far
        watch.add(place.index, place.reader, place.obj)

    def _note_variables(self) -> None:
        held = (self._variables.get(id(variable)) for variable in copy_context())
        self._once_set.update(place.index for place in held if place is not None)

    def suspects(self, exact: bool) -> list[Place]:
        """The places to compare: all within reach, less those that `raw` rules out."""
        self._note_variables()
        found = self._once_set | self._near.suspects() | (self._far.suspects() if exact else set())
        found |= self.close_look.suspects()
        return [self._places[index] for index in sorted(found)]

    def accept(self, place: Place, changes: list[Change], *, all_of_them: bool) -> None:
        """Takes changes into the baseline."""
        if all_of_them and isinstance(place.reader, readers.Members):
            place.before = place.reader.read(place.obj)
        else:
            differences = [(change.key, change.old, change.new) for change in changes]
            place.before = place.reader.amended(place.before, differences)

    def follow(self, changes: Iterable[Change]) -> None:
        """Starts to watch the values that accepted changes brought."""
        for change in changes:
            if change.place.depth and id(change.new) not in self.known:
                self.visit(change.place, change.key, change.new)
        self.walk()
