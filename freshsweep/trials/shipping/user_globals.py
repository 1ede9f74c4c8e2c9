"""Globals that the caller of `optimize` set in its own modules, such as `helper.SCALE = 10`.

Workers import those modules anew, so plain values are carried over. Any other value is compared
by its type, and a difference is warned of.
"""

import argparse
import dataclasses
import importlib.machinery
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import PurePath
from types import ModuleType, SimpleNamespace
from typing import Any

import optuna

from freshsweep.audit.names import SCALARS
from freshsweep.system.user_code import user_modules
from freshsweep.trials.shipping.pickling import ScriptUnpickler, pickled

_MOST_ITEMS = 100_000
_MISSING = object()

Address = tuple[str, ...]
"""A global's name, then the name of its attribute if it is a class or a bag of settings."""


@dataclasses.dataclass(frozen=True)
class ModuleGlobals:
    """One module, as the caller has it."""

    values: dict[Address, bytes]
    types: dict[Address, str]
    studies: list[Address]


def read_globals(study: optuna.Study) -> dict[str, ModuleGlobals]:
    taken = {}
    for name, module in user_modules().items():
        if module.__name__ == "__main__":
            continue
        held = taken[name] = ModuleGlobals({}, {}, [])
        for address, value in _entries(module):
            if value is study:
                held.studies.append(address)
            elif is_plain(value):
                held.values[address] = pickled(value, study)
            elif not isinstance(value, ModuleType):
                held.types[address] = _type_name(value)
    return taken


def _entries(module: ModuleType) -> Iterator[tuple[Address, Any]]:
    for name, value in list(vars(module).items()):
        if name.startswith("__") or not name.isidentifier():
            continue
        yield (name,), value
        if _holds_settings(value, module):
            for attribute, inner in list(getattr(value, "__dict__", {}).items()):
                if not attribute.startswith("_") and is_plain(inner):
                    yield (name, attribute), inner


def _holds_settings(value: Any, module: ModuleType) -> bool:
    cls = value if issubclass(type(value), type) else type(value)
    return cls in (SimpleNamespace, argparse.Namespace) or cls.__module__ == module.__name__


def is_plain(value: Any) -> bool:
    items = [value]
    for item in items:
        cls = type(item)
        if cls in (list, tuple, set, frozenset, dict, SimpleNamespace, argparse.Namespace):
            inner = getattr(item, "__dict__", item)
            if len(items) + len(inner) > _MOST_ITEMS:
                return False
            items += [*inner, *inner.values()] if type(inner) is dict else inner
        elif not (cls in SCALARS or issubclass(cls, PurePath) or _is_library_scalar(cls)):
            return False
    return True


def _is_library_scalar(cls: type) -> bool:
    if cls.__module__ == "numpy":
        return issubclass(cls, sys.modules["numpy"].generic)
    return cls.__module__ == "torch" and cls.__name__ in ("dtype", "device")


def _type_name(value: Any) -> str:
    return "a function" if hasattr(type(value), "__code__") else type(value).__name__


class Restorer:
    """An import hook: each of the user's modules gets the caller's values once it has run."""

    def __init__(self, taken: dict[str, ModuleGlobals], study: optuna.Study) -> None:
        self._taken = taken
        self._study = study
        self.warnings: list[str] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self._taken else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_restore(module: ModuleType) -> None:
                execute(module)
                self._restore(module, self._taken[name])

            spec.loader.exec_module = execute_and_restore  # type: ignore[method-assign]
        return spec

    def _restore(self, module: ModuleType, held: ModuleGlobals) -> None:
        for address in held.studies:
            _assign(module, address, self._study)
        for address, value in held.values.items():
            _assign(module, address, ScriptUnpickler(value, self._study).load())
        for (name,), expected in held.types.items():
            found = vars(module).get(name, _MISSING)
            if found is _MISSING or _type_name(found) != expected:
                self.warnings.append(
                    f"{module.__name__}.{name} ({expected}) was set after its module was imported"
                    " and is not a plain value, so trials will not see it. Pass it to the"
                    " objective instead, with a closure or functools.partial."
                )


def _assign(module: ModuleType, address: Address, value: Any) -> None:
    owner = vars(module).get(address[0], _MISSING) if len(address) > 1 else module
    if not hasattr(owner, "__dict__"):
        return
    current: Any = vars(owner).get(address[-1], _MISSING)
    if type(current) is type(value) and is_plain(current) and current == value:
        return
    if type(current) is type(value) and type(value) in (dict, list, set):
        current.clear()  # In place: other modules may hold the same container.
        (current.extend if type(value) is list else current.update)(value)
    elif isinstance(owner, type):
        setattr(owner, address[-1], value)
    else:
        vars(owner)[address[-1]] = value
