"""Carrying what the caller has set up in libraries, whichever they are.

The variables that a line of setup can reach are read in the caller. A template that has imported
the library anew is then made to agree, and a line that has left no trace there is named.
"""

import importlib
import io
import itertools
import logging
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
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
_STARTER = "init"
"""What such a function starts, such as a tracker's run, is no setting."""

Variable = tuple[str, str, str]
"""A module, a class in it or "", and a name."""


@dataclass(frozen=True)
class Reading:
    """One value as the caller has it."""

    mark: object
    """Equal for two values that can stand in for each other, apart from their parts."""
    pickled: bytes | None
    parts: dict[Any, "Reading"] | None


@dataclass(frozen=True)
class LibrarySetup:
    lines: dict[str, tuple[list[Variable], bool]]
    """For each line's description, what it reaches, and whether it must have left a trace."""
    readings: dict[Variable, Reading]


def read_setup(study: optuna.Study) -> LibrarySetup:
    setup = LibrarySetup({}, {})
    for line in setup_lines():
        reached = {} if line.names[-1].startswith(_STARTER) else _reached_by(line)
        for variable, value in reached.items():
            if variable not in setup.readings:
                setup.readings[variable] = _read(value, _DEPTH, study)
        is_of_loggers = "verbosity" in words(line.names[-1])
        description = f"`{'.'.join(line.names)}` ({line.place})"
        setup.lines[description] = list(reached), line.is_behind and not is_of_loggers
    return setup


def apply_setup(setup: LibrarySetup, study: optuna.Study) -> list[str]:
    """Gives a warning for the lines that do not reach the trials."""
    changed, failed, absent = set(), set(), set()
    for variable, reading in setup.readings.items():
        try:
            owner = importlib.import_module(variable[0])
        except ImportError:  # No trial on this node can use it.
            absent.add(variable)
            continue
        try:
            owner = getattr(owner, variable[1]) if variable[1] else owner
            if _merge(owner, variable[2], reading, study):
                changed.add(variable)
        except Exception:
            failed.add(variable)
    lost = [
        description
        for description, (variables, is_traced) in setup.lines.items()
        if failed & {*variables} or (is_traced and not (changed | absent) & {*variables})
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
    return type(key) is str and words(key)[-1:] in (("cache",), ("lock",))


def _mark(value: Any) -> object:
    if is_a(value, dict):
        return code_name(value)
    if is_plain(value):
        return type(value).__name__, value
    if type(value) in (list, tuple):
        return [_mark(item) for item in value]
    return (code_name(value), len(value)) if type(value) is set else code_name(value)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if is_a(value, dict):
        found: Iterable[tuple[Any, Any]] = dict.items(value)
    elif is_a(value, threading.local):
        found = vars(value).items()
    elif _is_state(value) and type(value).__dictoffset__ and not is_a(value, logging.Logger):
        found = namespace(value).items()
    else:
        return None
    parts = {key: part for key, part in found if not _is_cache(key)}
    is_readable = len(parts) <= _MOST_PARTS and all(is_plain(k) or is_a(k, type) for k in parts)
    return parts if is_readable else None


def _read(value: Any, depth: int, study: optuna.Study) -> Reading:
    pickled, parts = None, _parts(value) if depth else None
    with suppress(Exception):
        ScriptPickler(file := io.BytesIO(), study).dump(value)
        pickled = file.getvalue()
    readings = parts and {key: _read(part, depth - 1, study) for key, part in parts.items()}
    return Reading(_mark(value), pickled, None if parts is None else dict(readings or {}))


def _merge(owner: Any, key: Any, reading: Reading, study: optuna.Study) -> bool:
    """In place where it can be, since other modules may hold the same container."""
    table = owner if is_a(owner, dict) else vars(owner)
    current = dict.get(table, key, _MISSING) if is_a(table, dict) else table.get(key, _MISSING)
    if current is not _MISSING and _mark(current) == reading.mark:
        if reading.parts is None or (parts := _parts(current)) is None:
            return False
        removed = parts.keys() - reading.parts.keys() if is_a(current, dict) else set()
        for gone in removed:
            dict.pop(current, gone)
        merged = [_merge(current, name, part, study) for name, part in reading.parts.items()]
        return bool(removed) or any(merged)
    value = ScriptUnpickler(reading.pickled or b"", study).load()
    if type(current) is type(value) and type(value) in (list, set):
        current.clear()
        (current.extend if type(value) is list else current.update)(value)
    elif is_a(owner, type):
        setattr(owner, key, value)
    else:
        dict.__setitem__(table, key, value)
    return True
