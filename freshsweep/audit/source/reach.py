"""The variables of libraries that a call can touch, judging by the names in the code it runs."""

import dis
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, MethodType, ModuleType
from typing import Any

from freshsweep.audit.names import SCALARS, closure_of, is_a, namespace

_MOST_FUNCTIONS = 60


def attribute(obj: object, name: str) -> Any:
    """`getattr`, except that it runs none of the object's code. None if there is none."""
    is_class = is_a(obj, type)
    if not is_class and type(obj).__dictoffset__ and name in (own := namespace(obj)):
        return own[name]
    classes = type.__dict__["__mro__"].__get__(obj if is_class else type(obj))
    return next((table[name] for table in map(namespace, classes) if name in table), None)


@dataclass
class Reach:
    variables: dict[tuple[int, str], object] = field(default_factory=dict)
    """Globals and class attributes, by their owner's id and their name. The value is the owner."""
    objects: dict[int, object] = field(default_factory=dict)
    """What these held when they were read."""

    def add(self, owner: object, name: str, value: object) -> None:
        if is_a(owner, (ModuleType, type)):
            self.variables[id(owner), name] = owner
        if type(value) not in SCALARS:
            self.objects[id(value)] = value

    def follow(
        self, function: object, receiver: object, calls: int, only: Callable[[str], bool] = bool
    ) -> None:
        """Adds what the function names, and so on for `calls` calls that pass `only`."""
        queue = deque([(function, receiver, calls)])
        seen: set[tuple[int, int]] = set()
        if type(function) is MethodType and not is_a(function.__self__, type):
            self.add(None, "", function.__self__)
        while queue and len(seen) < _MOST_FUNCTIONS:
            function, receiver, calls = queue.popleft()
            for body, owner in _bodies(function, receiver):
                if (id(body), id(owner)) in seen:
                    continue
                seen.add((id(body), id(owner)))
                module = sys.modules.get(body.__globals__.get("__name__"))
                for holder, name, value in _named(body, module, owner):
                    if not (is_a(value, ModuleType) or _is_code(value)):
                        self.add(holder, name, value)
                    if calls and only(name) and not is_a(value, ModuleType):
                        queue.append((value, holder, calls - 1))


def _is_code(value: object) -> bool:
    return is_a(value, (type, FunctionType, MethodType, classmethod, staticmethod, property))


def _bodies(called: Any, receiver: object, layers: int = 4) -> Iterator[tuple[Any, object]]:
    """The Python functions that a call begins with, under its decorators, each with its `self`."""
    if type(called) is FunctionType:
        yield called, None if is_a(receiver, ModuleType) else receiver
        inner = [namespace(called).get("__wrapped__")]
    elif type(called) in (MethodType, classmethod, staticmethod):
        inner, receiver = [called.__func__], getattr(called, "__self__", receiver)
    elif is_a(called, functools.partial):
        inner = [called.func]
    elif callable(called):
        method = "__init__" if is_a(called, type) else "__call__"
        inner, receiver = [attribute(called, method), attribute(called, "__wrapped__")], called
    else:
        return
    for one in inner if layers else ():
        yield from _bodies(one, receiver, layers - 1)


def _named(body: Any, module: object, receiver: object) -> Iterator[tuple[object, str, object]]:
    """Globals that the function names, and attributes by these names of them and of its `self`."""
    names = [name for name in body.__code__.co_names if name not in ("__dict__", "__class__")]
    holders = [receiver] if receiver is not None else []
    for name in names:
        if name in body.__globals__:
            holders.append(value := body.__globals__[name])
            yield module, name, value
    if dis.opmap["IMPORT_NAME"] in body.__code__.co_code[::2]:
        package = body.__globals__.get("__package__")
        imported = (full for name in names for full in (name, f"{package}.{name}"))
        holders += [sys.modules[name] for name in imported if name in sys.modules]
    yield from ((None, name, value) for name, value in closure_of(body).items())
    seen = set()
    for holder in holders:
        if id(holder) in seen or type(holder) in (*SCALARS, FunctionType, dict, list):
            continue
        seen.add(id(holder))
        for name in names:
            if is_a(holder, ModuleType):
                if name not in namespace(holder):
                    continue
                if is_a(value := namespace(holder)[name], (ModuleType, type)):
                    holders.append(value)
            elif (value := attribute(holder, name)) is None and not is_a(holder, type):
                continue
            yield holder, name, value
