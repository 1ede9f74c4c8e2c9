"""Watching the objects of loaded modules, and listing the edits made to them."""

import logging
import os
import sys
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from types import FunctionType, ModuleType
from typing import Any

from torch.utils._config_module import ConfigModule

from freshsweep.audit import first_use
from freshsweep.audit.heap import by_type, raw, readers
from freshsweep.audit.heap.readers import ABSENT, Reader, identical, same
from freshsweep.audit.names import SCALARS, is_a, module_of, namespace
from freshsweep.workers.preloading.edit import Edit, Site

_DEPTH = 3  # Steps below a module or a class.
_MOST_ITEMS = 20_000  # Of a dict. A list or a set is compared member by member, and may have less.
_MOST_MEMBERS = 100
_PATCHED_IN_PLACE = ("torch.nn.", "torch.optim.")
_SCALARS = frozenset(map(id, SCALARS))
_NOT_OURS_TO_UNDO = frozenset(
    {"_frozen_importlib", "_thread", "_weakrefset", "freshsweep", "threading", "weakref"}
)
"""Their state changes by itself, as objects die or locks are taken."""
_DESCRIPTIONS = frozenset({"_frozen_importlib_external", "dataclasses", "inspect", "typing"})
"""Their instances are many, and are not changed once they are made."""
_WARNINGS = frozenset({"warnings", "_warnings", "_py_warnings"})
_UNREAD = _WARNINGS | {"inspect", "logging", "sys"}
"""What an import finds there decides at most what it prints, or is compared in another way."""
_UNFOLLOWED = first_use.KEPT_BY_PYTHON | {"__dict__", "__spec__", "__loader__", "__annotations__"}


class Journal:
    """Holds every object that it watches, so that no address is ever reused."""

    def __init__(self) -> None:
        self.maker: Any = None
        self.clock = 0
        self._sites: list[Site] = []
        self._near, self._far = raw.Watch(), raw.Watch()
        self._queue: deque[Site] = deque()
        self._readers: dict[int, tuple[type, tuple[Reader, ...]]] = {}
        self._variables: dict[int, Site] = {}
        self._context = copy_context()
        tables: Any = logging  # A logger is made on first use, by whoever asks for its name.
        unwatched = (os.environ, tables.root.manager, tables._handlerList, sys.path_importer_cache)
        self._known: dict[int, object] = {id(obj): obj for obj in (*unwatched, ABSENT, sys.modules)}
        self._arm(Site(sys.modules, readers.ITEMS, "sys", ("modules",), 0, False))
        self.add_modules(list(sys.modules.values()))

    def add_modules(self, modules: list[Any]) -> None:
        for module in modules:
            if is_a(module, ModuleType) and id(module) not in self._known:
                self._add_module(module)
        while self._queue:
            site = self._queue.popleft()
            for key, value in site.reader.items(site.before):
                if id(type(value)) not in _SCALARS and id(value) not in self._known:
                    self._visit(site, key, value)

    def take(self) -> list[Edit]:
        """What has changed since it was last looked at."""
        return self.take_near() + self._take(self._far)

    def take_near(self) -> list[Edit]:
        """Only in modules, in torch's classes, and in whatever has changed before."""
        context, earlier = copy_context(), self._context
        self._context = context
        moved = (v for v in {*context, *earlier} if context.get(v) is not earlier.get(v))
        variables = [self._variables[id(v)] for v in moved if id(v) in self._variables]
        return [edit for site in variables for edit in _edits(site)] + self._take(self._near)

    def _take(self, watch: raw.Watch) -> list[Edit]:
        edits = []
        for site in [self._sites[index] for index in sorted(watch.take())]:
            edits += _edits(site)
            self._watch(site, self._near)
        return edits

    def narrow(self, is_wanted: Callable[[Site], object]) -> None:
        """From now on, watches only these. Call `take` first."""
        sites = list(filter(is_wanted, dict.fromkeys(self._sites)))
        self._sites, self._near, self._far = [], raw.Watch(), raw.Watch()
        for site in sites:
            self._watch(site, self._near)

    def follow(self, edits: list[Edit]) -> None:
        """Starts to watch what the edits brought."""
        for edit in (edit for edit in edits if edit.site.depth):
            for value in edit.new if edit.is_of_members else [edit.new]:
                if id(type(value)) not in _SCALARS and id(value) not in self._known:
                    self._visit(edit.site, edit.key, value)
        self.add_modules([])

    def _add_module(self, module: Any) -> None:
        table = namespace(module)
        name = str(table.get("__name__"))
        package = name.partition(".")[0]
        self._known |= {id(module): module, id(table): table}
        if package in _NOT_OURS_TO_UNDO or name.startswith("importlib._"):
            return
        is_config, is_private = is_a(module, ConfigModule), _is_private(name)
        is_shallow = is_config or package in _WARNINGS or (is_private and package != "torch")
        depth = 0 if is_shallow and package not in _UNREAD - _WARNINGS else _DEPTH
        depth -= bool(depth and is_private)
        self._arm(Site(module, readers.ATTRIBUTES, package, (), depth, is_private))
        for key, entry in table.get("_config", {}).items() if is_config else ():
            if id(entry) not in self._known and getattr(entry, "alias", None) is None:
                self._known[id(entry)] = entry
                site = Site(entry, readers.SETTING, package, (key.rpartition(".")[2],), 0, False)
                self._variables[id(entry.user_override)] = self._arm(site)

    def _visit(self, parent: Site, key: Any, value: Any) -> None:
        named = parent.reader.named and type(key) is str
        if named and (key in _UNFOLLOWED or first_use.is_cache(key)):
            return
        names = (*parent.names, key) if named else parent.names
        if is_a(parent.obj, type):
            names = (parent.obj.__name__, *names)
        if is_a(value, type):
            self._add_class(value)
            return
        if is_a(value, ModuleType):  # It is added once it has run to its end.
            return
        found = self._readers_of(type(value))
        if type(value) is FunctionType:  # Some patch torch's functions in place.
            found = (readers.FUNCTION,) * str(value.__module__).startswith(_PATCHED_IN_PLACE)
        for reader in found:
            if _is_too_large(value, reader):
                continue
            self._known[id(value)] = value
            depth = 0 if reader is readers.FUNCTION else parent.depth - 1
            is_private = parent.is_private or is_a(value, logging.Logger)
            site = self._arm(Site(value, reader, parent.package, names, depth, is_private))
            if reader is readers.VARIABLE:
                self._variables[id(value)] = site

    def _readers_of(self, cls: type) -> tuple[Reader, ...]:
        if id(cls) not in self._readers:
            package = module_of(cls).partition(".")[0]
            is_left = package in _NOT_OURS_TO_UNDO or issubclass(cls, by_type.CODE)
            is_left |= package in _DESCRIPTIONS
            found = () if is_left else by_type.readers_of(cls)
            if issubclass(cls, sys.modules["_thread"]._local):
                found = (readers.THREAD_LOCAL,)
            self._readers[id(cls)] = cls, tuple(r for r in found if not (r.polled or r.fixed))
            self._add_class(cls)
        return self._readers[id(cls)][1]

    def _add_class(self, cls: Any) -> None:
        module = module_of(cls)
        package = module.partition(".")[0]
        if id(cls) in self._known or cls.__flags__ & by_type.IMMUTABLE_TYPE:
            return
        self._known[id(cls)] = cls
        if package not in _NOT_OURS_TO_UNDO:
            self._arm(Site(cls, readers.NAMESPACE, package, (), _DEPTH, _is_private(module)))

    def _watch(self, site: Site, watch: raw.Watch) -> None:
        watch.add(len(self._sites), site.reader, site.obj)
        self._sites.append(site)

    def _arm(self, site: Site) -> Site:
        site.before, site.maker, site.since = site.reader.read(site.obj), self.maker, self.clock
        is_of_torch = site.package == "torch" and not site.is_private
        is_near = site.obj is sys.modules or is_a(site.obj, ModuleType)
        is_near |= is_of_torch and site.reader in (readers.NAMESPACE, readers.FUNCTION)
        self._watch(site, self._near if is_near else self._far)
        if site.depth:
            self._queue.append(site)
        return site


def _is_too_large(value: Any, reader: Reader) -> bool:
    if isinstance(reader, readers.Members):
        return len(reader.read(value)) > _MOST_MEMBERS
    return reader is readers.ITEMS and dict.__len__(value) > _MOST_ITEMS


def _is_private(module: str) -> bool:
    return module in _UNREAD or first_use.is_bookkeeping(module)


def _edits(site: Site) -> list[Edit]:
    before, now = site.before, site.reader.read(site.obj)
    site.before = now
    if isinstance(site.reader, readers.Members):
        return [] if identical(before, now) else [Edit(site, None, before, now)]
    if site.obj is sys.modules:  # It is long, and changes in every import.
        added = {name: now[name] for name in now.keys() - before.keys()}
        if before | added == now:
            return [Edit(site, name, ABSENT, module) for name, module in added.items()]
    get = before.get
    edits = [Edit(site, k, get(k, ABSENT), v) for k, v in now.items() if get(k, ABSENT) is not v]
    if len(before) + sum(edit.old is ABSENT for edit in edits) != len(now):
        edits += [Edit(site, key, old, ABSENT) for key, old in before.items() if key not in now]
    return [edit for edit in edits if _counts(edit)]


def _counts(edit: Edit) -> bool:
    site, key = edit.site, edit.key
    if site.reader is readers.SETTING:
        return not same(edit.old, edit.new)
    if site.reader is readers.FUNCTION:
        return not key.startswith("<closure")
    if site.package in _WARNINGS:  # Filters are replayed by their contents.
        return key in ("warn", "formatwarning")
    if is_a(site.obj, logging.Logger):
        return bool(key != "parent")
    is_name = site.reader.named and type(key) is str
    return not (is_name and key.startswith(first_use.GENERATED_NAMES))
