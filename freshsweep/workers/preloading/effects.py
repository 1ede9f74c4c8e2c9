"""What an import does beyond its own module, as it is recorded and replayed.

Each effect's `redo` returns what undoes it again, and raises `Differs` if the process is not in a
state from which the import would have done the same.
"""

import atexit
import os
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from freshsweep.audit.heap.readers import same
from freshsweep.workers.preloading.edit import Edit, merged

Undo = Callable[[], object]


class Differs(Exception):
    """Here the import might not do what it did in the template."""


class Effect(Protocol):
    def redo(self) -> Undo: ...


def _nothing() -> None:
    pass


@dataclass(eq=False, slots=True)
class Edits:
    """An edit may be in several modules' scripts, so the shelf does each of them once."""

    edits: list[Edit]


def redo_edit(edit: Edit) -> Undo:
    current = edit.get()
    if edit.is_of_members:
        edit.put(merged(current, edit.old, edit.new))
    elif same(current, edit.old):
        edit.put(edit.new)
    elif edit.is_private or same(current, edit.new):
        return _nothing
    else:
        raise Differs(edit.place)
    return partial(edit.put, current)


def set_filters(filters: list[Any]) -> None:
    table: Any = warnings.filters
    table[:] = filters
    warnings._filters_mutated()  # type: ignore[attr-defined]


@dataclass(slots=True)
class Filtered:
    """A change of the warning filters, whose list `catch_warnings` may have replaced."""

    old: list[Any]
    new: list[Any]

    def redo(self) -> Undo:
        current = list(warnings.filters)
        set_filters(merged(current, self.old, self.new))
        return partial(set_filters, current)


def set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@dataclass(slots=True, repr=False)
class VariableSet:
    name: str
    value: str | None
    is_default: bool = False

    def redo(self) -> Undo:
        current = os.environ.get(self.name)
        if self.is_default and current not in (None, self.value):
            raise Differs(self.name)
        set_variable(self.name, self.value)
        return partial(set_variable, self.name, current)


@dataclass(slots=True, repr=False)
class VariableRead:
    name: str
    value: str | None

    def redo(self) -> Undo:
        if os.environ.get(self.name) != self.value:
            raise Differs(self.name)
        return _nothing


def file_state(path: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


@dataclass(slots=True)
class FileRead:
    path: str
    """As the import wrote it, so that another working folder shows."""
    state: tuple[int, int, int] | None

    def redo(self) -> Undo:
        if file_state(self.path) != self.state:
            raise Differs(self.path)
        return _nothing


class WordDrawn:
    """The import took one word from `random`, whose value is known not to matter."""

    def redo(self) -> Undo:
        state = random.getstate()
        random.getrandbits(32)
        return partial(random.setstate, state)


@dataclass(slots=True)
class ExitHandler:
    handler: partial[Any]

    def redo(self) -> Undo:
        atexit.register(self.handler.func, *self.handler.args, **self.handler.keywords)
        return partial(atexit.unregister, self.handler.func)
