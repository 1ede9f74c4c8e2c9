"""Carrying what the caller has set up in libraries, whichever they are.

The variables that a line of setup can reach are read in the caller. A template that has imported
the library anew is then made to agree, and a line that has left no trace there is named.
"""

import functools
import io
import itertools
import logging
import pkgutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import getitem
from types import FunctionType, ModuleType
from typing import Any

import optuna

from freshsweep.audit.names import code_name, is_a, module_of, namespace, words
from freshsweep.audit.source.reach import Reach
from freshsweep.trials.shipping.pickling import ScriptPickler, ScriptUnpickler
from freshsweep.trials.shipping.setup_lines import SetupLine, setup_lines
from freshsweep.trials.shipping.user_globals import is_plain

_CALLS = 3
_DEPTH = 4
_MOST_PARTS = 5_000
_MISSING = object()

Variable = tuple[str, str, str]
"""A module, a class in it or "", and a name."""
_Sentinels = dict[int, tuple[Any, ...]]
"""By their ids: the variable that holds each, and its key there if that is a dict."""


@dataclass(frozen=True)
class Reading:
    """One value as the caller has it."""

    mark: object
    """Equal for two values that can stand in for each other, apart from their parts."""
    pickled: bytes | None
    parts: Mapping[Any, "Reading"] | None


_Difference = tuple[Any, Any, Reading | None]
"""An owner, a key, and what the caller has there."""


@dataclass(frozen=True)
class LibrarySetup:
    lines: dict[str, tuple[list[Variable], bool]]
    """For each line's description, what it reaches, and whether it must have left a trace."""
    readings: dict[Variable, Reading]


class _StatePickler(ScriptPickler):
    """A library knows its sentinels by their identity, so they are sent by their names."""

    def __init__(self, file: io.BytesIO, study: optuna.Study, sentinels: _Sentinels) -> None:
        super().__init__(file, study)
        self._sentinels = sentinels

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self._sentinels:
            return _fetched, self._sentinels[id(obj)]
        if type(obj) is object:
            raise TypeError("A sentinel has no name.")
        return super().reducer_override(obj)


def _sentinels(reached: dict[Variable, Any], apart_from: object) -> _Sentinels:
    found: _Sentinels = {}
    for variable, value in reached.items():
        if value is not apart_from:
            found[id(value)] = (variable,)
            defaults = value if type(value) is dict and "default" in words(variable[2]) else {}
            found |= {id(default): (variable, key) for key, default in defaults.items()}
    return found


def _fetched(variable: Variable, *keys: object) -> object:
    module, cls, name = variable
    return functools.reduce(getitem, keys, getattr(pkgutil.resolve_name(f"{module}:{cls}"), name))


def read_setup(study: optuna.Study) -> LibrarySetup:
    setup = LibrarySetup({}, {})
    for line in setup_lines():
        reached = _reached_by(line) if line.is_a_setting else {}
        for variable, value in reached.items():
            if variable not in setup.readings:
                setup.readings[variable] = _read(value, _DEPTH, study, _sentinels(reached, value))
        is_of_loggers = "verbosity" in words(line.names[-1])
        description = f"`{'.'.join(line.names)}` ({line.place})"
        setup.lines[description] = list(reached), line.is_behind and not is_of_loggers
    return setup


def apply_setup(setup: LibrarySetup, study: optuna.Study) -> list[str]:
    """Gives a warning for the lines that do not reach the trials."""
    differences: dict[Variable, list[_Difference]] = {}
    absent, failed = set(), set()
    for variable, reading in setup.readings.items():  # First all, since two may be one object.
        module, cls, name = variable
        try:
            owner = pkgutil.resolve_name(f"{module}:{cls}")
            differences[variable] = list(_differences(owner, name, reading))
        except ImportError:  # No trial on this node can use it.
            absent.add(variable)
        except Exception:
            failed.add(variable)
    for variable, found in differences.items():
        for difference in found:
            try:
                _settle(*difference, study)
            except Exception:
                failed.add(variable)
    traced = absent.union(filter(differences.get, differences))
    lost = [
        description
        for description, (variables, must_show) in setup.lines.items()
        if failed.intersection(variables) or (must_show and traced.isdisjoint(variables))
    ]
    advice = "Move that into the objective, or into a module of yours that it uses."
    return [f"The trials may lack the effect of {', '.join(lost)}. {advice}"] if lost else []


def _reached_by(line: SetupLine) -> dict[Variable, Any]:
    reach, found = Reach(), line.found
    if line.is_call and len(found) > 1:
        reach.follow(found[-1], found[-2], _CALLS)
    package, reached = found[0].__name__.partition(".")[0], {}
    owners: list[tuple[Any, str]] = [(owner, name) for (_, name), owner in reach.variables.items()]
    for owner, value in itertools.pairwise(found):  # As `plt.rcParams` is.
        names = namespace(owner).items() if is_a(owner, (ModuleType, type)) else ()
        owners += [(owner, name) for name, one in names if one is value and _is_state(one)][:1]
    if not line.is_call and is_a(found[-1], (ModuleType, type)):  # The value may have been None.
        owners.append((found[-1], line.names[-1]))
    for owner, name in owners:
        is_class = is_a(owner, type)
        module = module_of(owner) if is_class else owner.__name__
        is_own = module.partition(".")[0] == package and not name.startswith("__")
        if is_own and name in namespace(owner) and not _is_cache(name):
            variable = module, owner.__name__ if is_class else "", name
            reached[variable] = namespace(owner)[name]
    return reached


def _is_state(value: object) -> bool:
    return not is_a(value, (ModuleType, type, FunctionType))


def _is_cache(key: object) -> bool:
    return type(key) is str and words(key)[-1:] in (("cache",), ("lock",), ("locks",))


def _mark(value: Any) -> object:
    if is_a(value, dict):
        return code_name(value)
    if is_plain(value):
        return type(value).__name__, value
    if type(value) in (list, tuple):
        return [_mark(item) for item in value]
    return (code_name(value), len(value)) if type(value) is set else code_name(value)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    has_parts = is_a(value, (dict, threading.local)) or type(value).__dictoffset__
    if not (has_parts and _is_state(value)) or is_a(value, (logging.Logger, io.IOBase)):
        return None
    parts = {key: part for key, part in dict.items(_entries(value)) if not _is_cache(key)}
    is_readable = len(parts) <= _MOST_PARTS and all(is_plain(k) or is_a(k, type) for k in parts)
    return parts if is_readable else None


def _read(value: Any, depth: int, study: optuna.Study, sentinels: _Sentinels) -> Reading:
    pickled, parts = None, _parts(value) if depth else None
    with suppress(Exception):
        _StatePickler(file := io.BytesIO(), study, sentinels).dump(value)
        pickled = file.getvalue()
    if parts is not None:
        parts = {key: _read(part, depth - 1, study, sentinels) for key, part in parts.items()}
    return Reading(_mark(value), pickled, parts)


def _entries(owner: Any) -> dict[Any, Any]:
    if is_a(owner, dict):
        return owner
    return vars(owner) if is_a(owner, threading.local) else namespace(owner)


def _differences(owner: Any, key: Any, reading: Reading) -> Iterator[_Difference]:
    current = dict.get(_entries(owner), key, _MISSING)
    if current is _MISSING or _mark(current) != reading.mark:
        yield owner, key, reading
    elif reading.parts is not None and (parts := _parts(current)) is not None:
        if is_a(current, dict):
            yield from ((current, gone, None) for gone in parts.keys() - reading.parts.keys())
        for name, part in reading.parts.items():
            yield from _differences(current, name, part)


def _settle(owner: Any, key: Any, reading: Reading | None, study: optuna.Study) -> None:
    """In place where it can be, since other modules may hold the same container."""
    if reading is None:
        dict.pop(owner, key, None)
        return
    current: Any = dict.get(_entries(owner), key)
    value = ScriptUnpickler(reading.pickled or b"", study).load()
    if type(current) is type(value) and type(value) in (list, set):
        current.clear()
        (current.extend if type(value) is list else current.update)(value)
    elif is_a(owner, type):
        setattr(owner, key, value)
    else:
        dict.__setitem__(_entries(owner), key, value)
