"""Who is likely to have changed a library's variable, judging by the code on both sides."""

import dis
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from freshsweep.audit.heap.place import Change
from freshsweep.audit.names import is_a, namespace
from freshsweep.audit.source.vocabulary import Vocabulary

_SWITCHES = ("enable", "disable")
_SETTERS = ("set", "use_", "register", "configure", "install", "add", "update")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


def _functions(owner: object) -> Iterator[CodeType]:
    scope = owner if is_a(owner, (type, ModuleType)) else type(owner)
    for value in list(namespace(scope).values()):
        if type(value) is property:
            value = value.fget
        elif type(value) in (staticmethod, classmethod):
            value = value.__func__
        if type(value) is FunctionType:
            yield value.__code__


def _is_setter(code: CodeType) -> bool:
    name = code.co_name.lstrip("_")
    arguments = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]} - {"self", "cls"}
    variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return name.startswith(_SWITCHES) or (name.startswith(_SETTERS) and bool(arguments or variadic))


def _returns_a_value(code: CodeType) -> bool:
    """Other than a constant."""
    pairs = itertools.pairwise(step.opname for step in dis.get_instructions(code))
    return any(name == "RETURN_VALUE" and previous not in _CONSTANTS for previous, name in pairs)


class Evidence:
    """The functions beside the changed variable that mention it."""

    def __init__(self, change: Change, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        owners = [place.obj for place in change.place.from_root() if place.reader.named]
        pairs = list(zip(owners, change.names, strict=False))
        self._names = change.names
        self._functions = [
            code
            for owner, name in (pairs[:1] + pairs[1:][-1:])
            for code in _functions(owner)
            if name in code.co_names and code.co_name != "__init__"
        ]

    @property
    def asked_for(self) -> bool:
        """Whether the user's code names the variable, or one of its setters."""
        used = self._vocabulary.used
        return (bool(self._names) and self._names[0] in used) or any(
            code.co_name in used and _is_setter(code) for code in self._functions
        )

    @property
    def is_purpose_of_a_call(self) -> bool:
        """Whether the user's code names a function that touches it and returns nothing."""
        return any(
            code.co_qualname in self._vocabulary.used and not _returns_a_value(code)
            for code in self._functions
        )

    def _writers(self) -> list[CodeType]:
        return [
            code
            for code in self._functions
            if any(
                step.opname in ("STORE_GLOBAL", "STORE_ATTR") and step.argval == self._names[-1]
                for step in dis.get_instructions(code)
            )
        ]

    @property
    def is_setting(self) -> bool:
        """Whether setters assign it, and nothing else does."""
        writers = self._writers() if any(map(_is_setter, self._functions)) else []
        return bool(writers) and all(map(_is_setter, writers))

    @property
    def is_lazily_made(self) -> bool:
        return not all(map(_is_setter, self._writers()))
