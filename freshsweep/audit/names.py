"""Naming and reading objects without running their code, or showing what may be secret."""

import ctypes
import functools
import gc
import re
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard, TypeVar

T = TypeVar("T")

SCALARS = (type(None), bool, int, float, complex, str, bytes, range)

_class_dict = type.__dict__["__dict__"].__get__
_generic_dict = ctypes.PyDLL(None).PyObject_GenericGetDict
_generic_dict.argtypes = [ctypes.py_object, ctypes.c_void_p]
_generic_dict.restype = ctypes.py_object
_MODULE = type.__dict__["__module__"].__get__
_QUALNAME = type.__dict__["__qualname__"].__get__
_HARMLESS_KEY = re.compile(r"[A-Za-z_][A-Za-z_.\-/ ]{0,39}\d{0,3}(\.[a-z_.]{1,30})?")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

CLOSERS = ("close", "destroy", "end", "finish", "shutdown", "stop", "terminate")
_SETTERS = frozenset(
    {"add", "configure", "disable", "enable", "install", "register", "set", "update", "use"}
)
_MUTATORS = frozenset(
    {"append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault"}
)


@functools.lru_cache(maxsize=1 << 14)
def words(name: str) -> tuple[str, ...]:
    """Those of `_max_retries` or `MaxRetries`, in lower case."""
    return tuple(word.lower() for word in _WORD.findall(name))


def is_setter(name: str) -> bool:
    """Whether a function of this name is there to change a setting. Seeds are set anew anyway."""
    return not _SETTERS.isdisjoint(words(name)[:1]) and "seed" not in words(name)


def is_mutator(name: str) -> bool:
    """Whether a method of this name changes its object."""
    return name in _MUTATORS or is_setter(name)


def is_closer(name: str) -> bool:
    return name.partition("_")[0] in CLOSERS


def is_a(obj: object, kind: type[T] | tuple[type[T], ...]) -> TypeGuard[T]:
    """`isinstance`, except that it never asks a proxy or a lazy object for its `__class__`."""
    return issubclass(type(obj), kind)


def namespace(obj: object) -> dict[Any, Any]:
    """The real dict behind an object's or a class's attributes, got without running its code."""
    is_class = issubclass(type(obj), type)
    found: dict[Any, Any] = (
        gc.get_referents(_class_dict(obj))[0]
        if is_class
        else _generic_dict(ctypes.py_object(obj), None)
    )
    return found


def closure_of(function: Any) -> dict[str, Any]:
    """The variables of its closure, without those that have no value yet."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from codes_in(constant)


def module_of(cls: type) -> str:
    try:
        name = _MODULE(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def class_name(obj: object) -> str:
    return str(_QUALNAME(type(obj))).rpartition(".")[2]


def code_name(obj: Any) -> str:
    """The dotted name of a function or a class, or else of the object's class."""
    if is_a(obj, functools.partial):
        return code_name(obj.func)
    if type(obj) is MethodType:
        return code_name(obj.__func__)
    if type(obj) in (FunctionType, BuiltinFunctionType):
        return f"{obj.__module__ or 'builtins'}.{obj.__qualname__}"
    cls = obj if is_a(obj, type) else type(obj)
    return f"{module_of(cls)}.{_QUALNAME(cls)}"


def subscript(key: object) -> str:
    """`["lr"]` or `[3]`. A key that doesn't look like a name might be a token, and is left out."""
    if type(key) is str and _HARMLESS_KEY.fullmatch(key):
        return f'["{key}"]'
    return f"[{key}]" if type(key) is int and abs(key) < 10**6 else "[...]"


def show(value: object) -> str:
    """Numbers as they are, and anything else by its kind."""
    if value is None or type(value) is bool or (type(value) is int and abs(value) < 10**9):
        return str(value)
    if type(value) is float:
        return f"{value:.6g}"
    if type(value) in (FunctionType, BuiltinFunctionType, MethodType) or is_a(value, type):
        return code_name(value)
    name = "module" if is_a(value, ModuleType) else class_name(value)
    return f"{'an' if name.lstrip('_')[:1].lower() in 'aeio' else 'a'} {name}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
