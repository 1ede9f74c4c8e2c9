"""What the objective of `optimize` names, as far as the caller's own code goes."""

import functools
import inspect
import itertools
import sys
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from freshsweep.audit.names import closure_of, codes_in, is_a, module_of
from freshsweep.system import user_code
from freshsweep.wire.plan import FromCaller

_MOST_VALUES = 20_000
_MOST_ITEMS = 100


def attributes(value: Any) -> Mapping[str, Any]:
    """Without running any code of the object's."""
    with suppress(AttributeError, TypeError):
        found = vars(value) if is_a(value, type) else object.__getattribute__(value, "__dict__")
        return {} if is_a(value, ModuleType) else dict(found)
    return {}


def parts(value: Any) -> Iterator[tuple[str, Any]]:
    """What the value refers to, each with the name by which the user knows it."""
    if type(value) is FunctionType:
        names = dict.fromkeys(name for code in codes_in(value.__code__) for name in code.co_names)
        yield from ((name, value.__globals__[name]) for name in names if name in value.__globals__)
        yield from closure_of(value).items()
        parameters = inspect.signature(value, follow_wrapped=False).parameters.values()
        yield from ((one.name, one.default) for one in parameters if one.default is not one.empty)
    elif is_a(value, functools.partial):
        yield from [("func", value.func), ("args", value.args), *value.keywords.items()]
    elif type(value) is MethodType:
        yield from [("self", value.__self__), (value.__name__, value.__func__)]
    elif type(value) in (classmethod, staticmethod, property):
        yield "", getattr(value, "__func__", None) or value.fget
    elif is_a(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in dict.items(value))
    elif type(value) in (list, tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif is_a(value, type):
        yield from [*attributes(value).items(), *((b.__name__, b) for b in value.__bases__)]
    else:
        yield from [*attributes(value).items(), (type(value).__name__, type(value))]


def named_values(objective: object) -> Iterator[tuple[str, Any]]:
    """It looks into the user's functions and objects, and into any decorator around them."""
    own = {"__main__", *user_code.user_modules()}
    queue, seen = deque([("objective", objective)]), {id(objective): objective}
    while queue and len(seen) < _MOST_VALUES:
        name, value = queue.popleft()
        yield name, value
        for inner, part in _own_parts(value, own):
            if id(part) not in seen:
                seen[id(part)] = part
                queue.append((name + inner if inner.startswith("[") else inner, part))


def _own_parts(value: Any, own: set[str]) -> Iterator[tuple[str, Any]]:
    if type(value) is FunctionType:
        is_own = value.__globals__.get("__name__") in own
        return (part for part in parts(value) if is_own or part[0] not in value.__globals__)
    if type(value) in (dict, list, tuple):
        return itertools.islice(parts(value), _MOST_ITEMS)
    is_wrapper = type(value) in (functools.partial, MethodType, classmethod, staticmethod, property)
    if is_wrapper or module_of(value if is_a(value, type) else type(value)) in own:
        return parts(value)
    return (part for part in attributes(value).items() if part[0] == "__wrapped__")


def codes_without_a_file(objective: object) -> list[CodeType]:
    """Those of a notebook's cells, or of a program that was given with -c."""
    functions = (value for _, value in named_values(objective) if type(value) is FunctionType)
    codes = (one.__code__ for one in functions if one.__globals__.get("__name__") == "__main__")
    loose = [code for code in codes if not user_code.is_user_file(code.co_filename)]
    return [inner for code in loose for inner in codes_in(code)]


def describe(objective: object) -> FromCaller:
    files = tuple(filter(None, map(user_code.module_file, user_code.user_modules().values())))
    texts = {
        repr((code.co_code, code.co_names, *(c for c in code.co_consts if _is_stable(c))))
        for code in codes_without_a_file(objective)
    }
    code = user_code.digest(repr(sorted(texts)).encode())
    return FromCaller(files, code, _is_a_librarys(objective))


def _is_a_librarys(objective: object) -> bool:
    """An installed package that knows of freshsweep is the user's own program."""
    home = sys.modules.get(str(getattr(objective, "__module__", None)))
    if (file := user_code.module_file(home)) is None or user_code.is_user_file(file):
        return False
    package, frames = str(objective.__module__).partition(".")[0], traceback.walk_stack(None)
    codes = [
        (frame.f_code, frame.f_globals)
        for frame, _ in frames
        if str(frame.f_globals.get("__name__")).partition(".")[0] == package
    ]
    knows = ("freshsweep" in code.co_names or "optimize" in scope for code, scope in codes)
    return bool(codes) and not any(knows)


def _is_stable(constant: object) -> bool:
    return type(constant) not in (CodeType, frozenset)
