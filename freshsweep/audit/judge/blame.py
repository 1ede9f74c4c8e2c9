"""Whether the user's code changed a library's state, or the library did so by itself."""

import enum
import functools
import gc
import logging
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from freshsweep.audit import first_use
from freshsweep.audit.heap import native, readers
from freshsweep.audit.heap.owners import Owners, home_of
from freshsweep.audit.heap.place import Change
from freshsweep.audit.heap.readers import ABSENT, VALUES
from freshsweep.audit.judge.evidence import Evidence
from freshsweep.audit.names import CLOSERS, is_a, is_setter, namespace, words
from freshsweep.audit.source.dealings import Dealings, lies_in, touches
from freshsweep.audit.source.reach import attribute
from freshsweep.audit.source.vocabulary import LONGEST_STRING
from freshsweep.model.record import SOME_LIBRARY

_CONTAINERS = (list, tuple, set, frozenset, deque, dict)
_DATA = (torch.nn.Module, torch.Tensor, torch.optim.Optimizer, torch.utils.data.Dataset)
_MOST_PARTS = 50
FILTER_LISTS = ("warnings.filters", "_warnings.filters")
FILTER_SETTERS = ("filterwarnings", "simplefilter", "resetwarnings")
_FILTER_ACTIONS = ("always", "default", "error", "ignore", "module", "once")
_LOGGER_SETTERS = (
    *("addFilter", "addHandler", "removeFilter", "removeHandler", "setFormatter", "setLevel"),
    *("basicConfig", "dictConfig", "fileConfig", "disabled", "handlers", "propagate"),
)


def _parts(value: Any, depth: int = 3) -> Iterator[Any]:
    """What is in it, through plain containers."""
    if type(value) not in _CONTAINERS:
        yield value
    elif depth:
        for part in gc.get_referents(value)[:_MOST_PARTS]:
            yield from _parts(part, depth - 1)


def _is_plain(value: object) -> bool:
    return all(type(part) in VALUES or is_a(part, enum.Enum) for part in _parts(value))


def _is_global_of(library: str, obj: object) -> bool:
    """As `logger` is after `from loguru import logger`."""
    modules = (sys.modules.get(name) for name in (library, home_of(obj)))
    tables = (namespace(module) for module in modules if is_a(module, ModuleType))
    return any(id(obj) in map(id, table.values()) for table in tables)


class Blame:
    def __init__(self, owners: Owners, dealings: Dealings) -> None:
        self._owners, self._dealings = owners, dealings
        self._vocabulary = owners.vocabulary

    def left_open(self, change: Change) -> tuple[object, str] | None:
        """What the change has put into a library's keeping, and the function that closes it."""
        if change.place.is_users or not self._dealings.closers:
            return None
        closers = [name for name, one in self._dealings.closers.items() if touches(one, change)]
        handles = list(filter(self._can_be_closed, _parts(change.new))) if closers else []
        return (handles[0], min(closers, key=len)) if handles else None

    def _can_be_closed(self, obj: object) -> bool:
        if is_a(obj, type) or not self._owners.library(home_of(obj)):
            return False
        return any(callable(attribute(type(obj), name)) for name in (*CLOSERS, "__exit__"))

    def may_write(self, shared: object) -> bool:
        """Whether the user's code would be blamed for a change to this list of Python's."""
        if shared is warnings.filters:
            return not self._vocabulary.used.isdisjoint(FILTER_SETTERS)
        if shared is logging.root.handlers:
            return not self._vocabulary.used.isdisjoint(_LOGGER_SETTERS)
        return id(shared) in self._dealings.written.objects

    def library(self, change: Change) -> str | None:
        """The library that made the change, or None if the user's code did."""
        if change.place.reader is native.PICKLED:  # A tokenizer notes how it last padded, too.
            is_users = native.mutators(change.place.obj) & self._vocabulary.used
            return None if is_users else self._owners.library(home_of(change.place.obj))
        if change.place.is_users:
            return self._within_users_object(change)
        if (logger := _logger(change)) is not None:
            return self._configures(logger, change)
        if self._is_users_doing(change):
            return None
        values = (part for part in _parts(change.new) if not is_a(part, ModuleType))
        homes = (change.root, *map(home_of, values))
        return next(filter(None, map(self._owners.library, homes)), SOME_LIBRARY)

    def _within_users_object(self, change: Change) -> str | None:
        """What the user holds is the user's, but for what a library in it sets up for itself."""
        for place, key in change.steps():
            library = place.is_librarys_object and self._owners.library(home_of(place.obj))
            if not library or is_a(place.obj, _DATA):
                continue
            if first_use.is_private_cache(key):
                return library
            if self._owners.made(attribute(place.obj, "__wrapped__")):
                # It compiles the user's function on first use, or it remembers its results.
                has_data = any(is_a(part, (*_DATA, np.ndarray)) for part in _parts(change.new))
                return None if has_data or type(place.obj) is FunctionType else library
            is_private = type(key) is str and key.startswith("_") and not place.is_tested
            is_set_up = is_private and (change.old is ABSENT or change.old is None)
            if is_set_up or _is_global_of(library, place.obj):
                return None if lies_in(self._dealings.written, change) else library
        return None

    def _configures(self, logger: logging.Logger, change: Change) -> str | None:
        package = logger.name.partition(".")[0]
        owner = self._owners.library(package) if package in sys.modules else None
        if owner == logger.name and owner in self._dealings.libraries and self._sets_verbosity:
            return None
        added = [change.new] if change.new is not logger else logger.handlers
        maker = next(filter(None, (self._owners.library(home_of(one)) for one in added)), None)
        if self._vocabulary.used.isdisjoint(_LOGGER_SETTERS):
            is_users = self._is_users_doing(change)
        elif owner:
            is_users = logger.name in self._vocabulary.strings
        else:
            is_users = maker is None or maker in self._dealings.libraries
        return None if is_users else owner or maker or SOME_LIBRARY

    @functools.cached_property
    def _sets_verbosity(self) -> bool:
        return any(is_setter(name) and "verbosity" in words(name) for name in self._vocabulary.used)

    def _is_users_doing(self, change: Change) -> bool:
        place, dealings, names = change.place, self._dealings, change.names
        if place.reader is readers.SETTING:
            name, strings = change.root.rpartition(".")[2], self._vocabulary.strings
            return name in self._vocabulary.assigned or any(name in text for text in strings)
        if change.where in FILTER_LISTS:
            return self.may_write(warnings.filters) and self._spells_the_filter(change.new)
        if place.reader.named and change.key in self._vocabulary.assigned:
            return True
        if type(change.old) is object and type(change.key) is str and not self._spells(change.key):
            return touches(dealings.set_directly, change)  # A placeholder gives way on first use.
        if lies_in(dealings.written, change):
            return True
        if any(map(first_use.is_cache, names)) and type(change.new) not in VALUES:
            return False
        if touches(dealings.set_directly, change):
            return True
        if (
            touches(dealings.set_further, change)
            and _is_plain(change.old)
            and _is_plain(change.new)
        ):
            return not any(map(first_use.is_counter, names))
        is_given = any(map(self._is_users_code, _parts(change.new, 2)))
        if is_given and not place.bookkeeping:
            return True
        # Python's own modules do nothing unasked.
        package = change.root.partition(".")[0]
        is_pythons = package in sys.stdlib_module_names and package in dealings.words
        return is_pythons and Evidence(change, self._vocabulary).is_purpose_of_a_call

    def _spells(self, key: str) -> bool:
        return key in self._vocabulary.strings or key in self._vocabulary.assigned

    def _spells_the_filter(self, entry: object) -> bool:
        """Whether a new warning filter's action, message and category are in the user's code."""
        if type(entry) is not tuple or self._vocabulary.strings.isdisjoint(_FILTER_ACTIONS):
            return True
        action, message, category, *_ = entry
        text = getattr(message, "pattern", message)
        has_text = text is None or text[:LONGEST_STRING] in self._vocabulary.strings
        has_category = category is Warning or category.__name__ in self._vocabulary.used
        return action in self._vocabulary.strings and has_text and has_category

    def _is_users_code(self, obj: Any) -> bool:
        """A hook or a patch, as opposed to the model that the library has last worked on."""
        wrapped = attribute(obj, "__wrapped__") if type(obj) is FunctionType else None
        is_code = callable(obj) and not is_a(obj, (type, torch.nn.Module))
        return is_code and (self._owners.made(obj) or self._owners.made(wrapped))


def _logger(change: Change) -> logging.Logger | None:
    root = change.place.from_root()[0].obj
    found = change.new if root is logging.root.manager.loggerDict else root
    return found if is_a(found, logging.Logger) else None
