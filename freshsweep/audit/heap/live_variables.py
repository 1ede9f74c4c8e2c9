"""Which of a running trial's variables holds the memory that it keeps gaining."""

from __future__ import annotations

import gc
import itertools
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from freshsweep.audit.heap.contents import Block
from freshsweep.audit.heap.holdings import blocks_of, hidden_parts, is_graph_node, plain_size
from freshsweep.audit.names import SCALARS, class_name, is_a, module_of, namespace, subscript
from freshsweep.model.record import MemoryKind
from freshsweep.system.user_code import is_user_path, user_modules
from freshsweep.wire.calls import Suspect

_DEEPEST_NAME = 4
_MOST_NAMED = 64
_MOST_OBJECTS = 4000  # Under one name.
_SAMPLED, _MOST_UNSAMPLED = 5, 12
_LONGEST_LOOK_S = 0.2
_LONGEST_SUM = 100_000
_COLLECTIONS = (list, deque, dict, set, tuple)
_CODE = (ModuleType, type, FunctionType, CodeType, FrameType)

Trail = tuple[str, ...]
"""A variable's scope and name, and the steps from there."""


@dataclass
class _Weight:
    size: float = 0
    objects: float = 0
    length: int = 0
    """Of a collection, or of the sum that a tensor is."""
    has_graph: bool = False
    has_tensors: bool = False
    has_arrays: bool = False
    optimizer: str | None = None
    model: str | None = None

    def add(self, part: _Weight) -> None:
        self.size, self.objects = self.size + part.size, self.objects + part.objects
        for name in ("has_graph", "has_tensors", "has_arrays", "optimizer", "model"):
            setattr(self, name, getattr(self, name) or getattr(part, name))


class GrowthSearch:
    """It compares each look with the one before, and keeps no object alive."""

    def __init__(self, memory: MemoryKind, first: int, warm: int) -> None:
        """The memory at the first report, and after its first rise."""
        self._memory, self._first, self._size = memory, first, warm
        self._weights: dict[Trail, _Weight] | None = None
        self._shown: Suspect | None = None

    def look(self, size: int) -> Suspect | None:
        before, now = self._weights, _Weighing(self._memory).weigh_all()
        rise, self._weights, self._size = size - self._size, now, size
        if before is None:
            return _by_size(now, 0.8 * rise, 2.5 * (size - self._first))
        self._shown = _by_gain(before, now, rise) or self._shown
        return self._shown


def _by_size(now: dict[Trail, _Weight], least: float, most: float) -> Suspect | None:
    """For the first look, the only one in a trial of three reports. One variable must fit."""
    fitting = [
        trail
        for trail, weight in now.items()
        if weight.length > 1 and least <= weight.size <= most and "._" not in "".join(trail[2:])
    ]
    if not fitting or any(trail[:2] != fitting[0][:2] for trail in fitting):
        return None
    return _suspect(trail := max(fitting, key=len), now[trail], has_gained_objects=True)


def _by_gain(before: dict[Trail, _Weight], now: dict[Trail, _Weight], rise: int) -> Suspect | None:
    gains = {trail: now[trail].size - before[trail].size for trail in now if trail in before}
    most = max(gains.values(), default=0)
    found = [trail for trail, gain in gains.items() if gain >= max(0.4 * rise, 0.7 * most)]
    # A graph's own nodes cannot be weighed, nor the holes that they leave in the heap.
    found = found or [t for t in gains if now[t].has_graph and now[t].length > before[t].length]
    if not found:
        return None
    trail = max(found, key=lambda one: (len(one), gains[one]))
    old, new = before[trail], now[trail]
    return _suspect(trail, new, new.length > old.length or new.objects > old.objects)


def _suspect(trail: Trail, weight: _Weight, has_gained_objects: bool) -> Suspect:
    scope, variable, *steps = trail
    path = "".join(steps)
    module, _, function = scope.partition(":")
    if function:
        where = f"{module}.{function}.<local {variable}>{path}"
        name = f"{variable}{path} in {module}.{function}()"
    else:
        where = name = f"{module}.{variable}{path}"
    if weight.optimizer:
        keeps = f"optimizers ({weight.optimizer})"
        return Suspect(where, name, keeps, "optimizer", has_gained_objects)
    if weight.has_graph and not weight.model:
        keeps = "tensors with their autograd graphs"
        return Suspect(where, name, keeps, "graph", has_gained_objects)
    plain = "tensors" if weight.has_tensors else "arrays" if weight.has_arrays else "Python objects"
    keeps = f"models ({weight.model})" if weight.model else plain
    return Suspect(where, name, keeps, "data", has_gained_objects)


class _Weighing:
    """One look. What two variables hold counts for the first, unless it is the second itself."""

    def __init__(self, memory: MemoryKind) -> None:
        self._on_host = memory == "host"
        self._deadline = time.thread_time() + _LONGEST_LOOK_S
        self._seen: dict[int, object] = {}
        self._blocks: set[Block] = set()
        self._weights: dict[Trail, _Weight] = {}

    def weigh_all(self) -> dict[Trail, _Weight]:
        roots = {trail: value for trail, value in _variables() if self._claim(value)}
        # Models first, so that no graph or optimizer is charged with the weights in use.
        for trail in sorted(roots, key=lambda trail: not is_a(roots[trail], torch.nn.Module)):
            self._weigh(trail, roots[trail])
        return self._weights

    def _claim(self, obj: object) -> bool:
        if id(obj) in self._seen or is_a(obj, _CODE):
            return False
        self._seen[id(obj)] = obj
        return module_of(type(obj)).partition(".")[0] != "freshsweep"

    def _weigh(self, trail: Trail, obj: Any) -> _Weight:
        weight = _Weight(length=_length(obj))
        if len(trail) < 2 + _DEEPEST_NAME and (parts := _named_parts(obj)):
            if is_a(obj, dict):
                self._count(obj, weight, 1)
            for step, part in parts:
                if type(part) not in (bool, int, float, type(None)) and self._claim(part):
                    weight.add(self._weigh((*trail, step), part))
        else:
            self._weigh_whole(obj, weight)
        if time.thread_time() < self._deadline:
            self._weights[trail] = weight
        return weight

    def _weigh_whole(self, start: object, weight: _Weight) -> None:
        """A few items stand for a long collection. The first is charged with what they share."""
        stack: list[tuple[Any, float]] = [(start, 1)]
        for turn in range(_MOST_OBJECTS):
            if not stack or (turn % 64 == 0 and time.thread_time() > self._deadline):
                return
            obj, times = stack.pop()
            if turn and not self._claim(obj):
                continue
            self._count(obj, weight, times)
            if is_a(obj, _COLLECTIONS) and (length := _length(obj)) > _MOST_UNSAMPLED:
                first, *others = _sample(obj, length)
                stack += [(item, times * (length - 1) / len(others)) for item in others]
                stack.append((first, times))
            elif type(obj) not in SCALARS:
                parts = [*(part for _, part in hidden_parts(obj, False)), *gc.get_referents(obj)]
                stack += [(part, times) for part in parts[:_MOST_OBJECTS] if part is not None]

    def _count(self, obj: Any, weight: _Weight, times: float) -> None:
        weight.objects += times
        if (blocks := blocks_of(obj)) is None:
            weight.size += times * plain_size(obj) * self._on_host
            weight.has_graph |= is_graph_node(obj)
            if is_a(obj, torch.optim.Optimizer):
                weight.optimizer = weight.optimizer or class_name(obj)
            elif is_a(obj, torch.nn.Module):
                weight.model = weight.model or class_name(obj)
        for block in blocks or ():
            if (block.device == "cpu") == self._on_host and block not in self._blocks:
                self._blocks.add(block)
                weight.size += times * block.size
                weight.has_arrays |= is_a(obj, np.ndarray)
                weight.has_tensors |= not is_a(obj, np.ndarray)


def _kind_of(collection: object) -> Any:
    """Its methods are used, and not those of a subclass."""
    return next(kind for kind in _COLLECTIONS if is_a(collection, kind))


def _length(obj: Any) -> int:
    if is_a(obj, _COLLECTIONS):
        return int(_kind_of(obj).__len__(obj))
    terms, node = 0, obj.grad_fn if type(obj) is torch.Tensor and not obj._is_view() else None
    while terms < _LONGEST_SUM and type(node).__name__.startswith("AddBackward"):
        adding: Any = node
        terms, node = terms + 1, adding.next_functions[0][0]
    return terms


def _sample(collection: Any, length: int) -> list[Any]:
    kind = _kind_of(collection)
    if kind in (dict, set):
        items = dict.values(collection) if kind is dict else set.__iter__(collection)
        return list(itertools.islice(items, _SAMPLED))
    return [kind.__getitem__(collection, n * length // _SAMPLED) for n in range(_SAMPLED)]


def _named_parts(obj: Any) -> list[tuple[str, Any]]:
    """Those of an instance or a small dict, each with the way to write it."""
    if is_a(obj, dict):
        items = list(dict.items(obj)) if _length(obj) <= _MOST_UNSAMPLED else []
        parts = [(subscript(key), value) for key, value in items if type(key) is str]
        return parts if len({step for step, _ in parts} - {"[...]"}) == len(items) else []
    if is_a(obj, (torch.Tensor, np.ndarray, torch.optim.Optimizer, *_COLLECTIONS)):
        return []
    if not type(obj).__dictoffset__ or len(attributes := namespace(obj)) > _MOST_NAMED:
        return []
    if is_a(obj, torch.nn.Module):
        children = attributes.get("_modules", {})
        attributes = {**children, **attributes, "_modules": None}
    parts = [(f".{name}", value) for name, value in list(attributes.items())]
    return parts + [("", part) for part in _cached_in(obj, attributes)]


def _cached_in(obj: object, attributes: object) -> list[object]:
    """The entries of a `functools.cache`, which are no attribute of it."""
    if class_name(obj) != "_lru_cache_wrapper":
        return []
    return [[part for part in gc.get_referents(obj) if part is not attributes]]


def _variables() -> Iterator[tuple[Trail, object]]:
    """The locals of the user's functions that are running, outermost first, and their globals."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith("freshsweep.workers."):
        file = frame.f_code.co_filename
        if is_user_path(file) or frame.f_globals.get("__name__") == "__main__":
            frames.insert(0, frame)
        frame = frame.f_back
    spaces = [*(one.f_globals for one in frames), *map(namespace, user_modules().values())]
    for space in {id(space): space for space in spaces}.values():
        module = _module_name(space)
        yield from (((module, n), v) for n, v in list(space.items()) if not str(n).startswith("__"))
    for one in frames:
        scope = f"{_module_name(one.f_globals)}:{one.f_code.co_qualname.replace('<locals>.', '')}"
        yield from (((scope, name), value) for name, value in _locals_of(one).items())


def _module_name(space: dict[str, Any]) -> str:
    name, file = str(space.get("__name__")), space.get("__file__")
    return Path(file).stem if name == "__main__" and isinstance(file, str) else name


def _locals_of(frame: FrameType) -> dict[str, object]:
    code = frame.f_code
    if not code.co_flags & 1:  # The body of a module or a class.
        return {}
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # Reading them fills the dict that `locals()` gives, where they would outlive a `del`.
    if {"locals", "vars"} & set(code.co_names):
        return {}
    snapshot = frame.f_locals
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return {name: snapshot.pop(name) for name in names if name in snapshot}
