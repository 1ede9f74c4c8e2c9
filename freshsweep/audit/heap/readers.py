"""One reader for each way in which an object keeps state. Their comparisons define a change."""

import _thread
import copy
import gc
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from operator import is_
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np
import torch

from freshsweep.audit.names import SCALARS, closure_of, is_a, namespace, subscript

Entries = dict[Any, Any]
Difference = tuple[Any, Any, Any]
"""A key, its old value and its new one."""


ABSENT = object()
VALUES = (*SCALARS, torch.dtype, torch.device, np.dtype)


def same(old: Any, new: Any, depth: int = 6) -> bool:
    """Whether one could stand in for the other. Runs no `__eq__` of the user's."""
    cls = type(old)
    if old is new or cls is not type(new) or not depth:
        return old is new
    if cls is float:
        return bool(old.hex() == new.hex())
    if cls in VALUES or cls in (MethodType, BuiltinFunctionType) or is_a(old, np.dtype):
        return bool(old == new)
    if cls in (list, tuple):
        return len(old) == len(new) and all(map(same, old, new, [depth - 1] * len(old)))
    if cls is dict:
        return same(list(old.items()), list(new.items()), depth - 1)
    return cls in (set, frozenset) and bool(old == new)


def identical(old: Collection[Any], new: Collection[Any]) -> bool:
    return len(old) == len(new) and all(map(is_, old, new))


class Reader:
    named = False
    """Whether its keys are names that a programmer wrote, rather than data."""
    polled = False
    """Whether it has to be read at every audit, since `raw` can't rule a change out."""
    fixed = False
    """Whether it is only walked through, and never read again."""

    def read(self, obj: Any) -> Any:
        raise NotImplementedError

    def items(self, reading: Any) -> Iterable[tuple[Any, Any]]:
        return reading.items()  # type: ignore[no-any-return]

    def step(self, key: Any) -> str:
        return f".{key}" if type(key) is str else ""

    def differences(self, before: Any, obj: Any) -> Iterator[Difference]:
        now = self.read(obj)
        if identical(before.values(), now.values()) and identical(before, now):
            return
        for key, new in now.items():
            if (old := before.get(key, ABSENT)) is not new:
                yield key, old, new
        yield from ((key, old, ABSENT) for key, old in before.items() if key not in now)

    def amended(self, before: Any, accepted: list[Difference]) -> Any:
        """The reading, with these differences taken into it."""
        for key, _, new in accepted:
            if new is ABSENT:
                before.pop(key, None)
            else:
                before[key] = new
        return before


class Namespace(Reader):
    """Names and their values, in the dict that `table` finds."""

    named = True

    def __init__(self, table: Callable[[Any], Entries]) -> None:
        self.table = table

    def read(self, obj: Any) -> Entries:
        return ITEMS.read(self.table(obj))


class Attributes(Reader):
    """An instance's attributes. Its class and its whole dict can be replaced, too."""

    named = True

    def read(self, obj: Any) -> Entries:
        table = namespace(obj)
        return {**dict(dict.items(table)), "__class__": type(obj), "__dict__": table}


class Slots(Reader):
    named = True

    def __init__(self, members: dict[str, Any]) -> None:
        self._members = members

    def read(self, obj: Any) -> Entries:
        found = {}
        for name, member in self._members.items():
            with suppress(AttributeError):
                found[name] = member.__get__(obj)
        return found


class Function(Reader):
    """Its code, its default arguments and the variables of its closure."""

    named = True

    def read(self, obj: Any) -> Entries:
        code = obj.__code__
        found = {"__code__": code, "__kwdefaults__": obj.__kwdefaults__}
        names = reversed(code.co_varnames[: code.co_argcount])
        for name, value in zip(names, reversed(obj.__defaults__ or ()), strict=False):
            found[f"<default {name}>"] = value
        for name, value in closure_of(obj).items():
            found[f"<closure {name}>"] = value
        return found


class Items(Reader):
    def read(self, obj: Any) -> Entries:
        if type(obj) is dict:
            return obj.copy()
        return dict(OrderedDict.items(obj) if is_a(obj, OrderedDict) else dict.items(obj))

    def step(self, key: Any) -> str:
        return subscript(key)


ORDER = "<order>"
"""The key of a difference that leaves the same members in another order."""


class Members(Reader):
    """What a list, a tuple, a deque or a set holds. A member's key is its position."""

    def __init__(self, base: type[Any]) -> None:
        self._base = base
        self._ordered = base not in (set, frozenset)
        self.polled = base is deque

    def read(self, obj: Any) -> Any:
        return obj if type(obj) is tuple else list(self._base.__iter__(obj))

    def items(self, reading: Any) -> Iterable[tuple[Any, Any]]:
        return enumerate(reading)

    def step(self, key: Any) -> str:
        return "" if key is ORDER else subscript(key) if self._ordered else "{...}"

    def differences(self, before: Any, obj: Any) -> Iterator[Difference]:
        now = self.read(obj)
        if identical(before, now):
            return
        old_ids, new_ids = list(map(id, before)), list(map(id, now))
        if self._ordered and len(before) == len(now):
            if sorted(old_ids) == sorted(new_ids):
                yield ORDER, before, now
            else:
                pairs = enumerate(zip(before, now, strict=True))
                yield from ((index, old, new) for index, (old, new) in pairs if old is not new)
            return
        unmatched: dict[int, list[int]] = {}
        for index, address in enumerate(old_ids):
            unmatched.setdefault(address, []).append(index)
        for index, address in enumerate(new_ids):
            if unmatched.get(address):
                unmatched[address].pop()
            else:
                yield index, ABSENT, now[index]
        yield from ((i, before[i], ABSENT) for indices in unmatched.values() for i in indices)

    def amended(self, before: Any, accepted: list[Difference]) -> Any:
        gone = {id(old) for key, old, _ in accepted if key is not ORDER}
        members = [member for member in before if id(member) not in gone]
        for key, _, new in accepted:
            if key is not ORDER and new is not ABSENT:
                members.insert(key, new)
        return members


class Variable(Reader):
    """A context variable. The graph reads it whenever the thread's context holds it."""

    named = True

    def read(self, obj: Any) -> Entries:
        try:
            return {"get()": obj.get()}
        except LookupError:
            return {}


class Setting(Reader):
    """An entry of one of torch's config modules, such as torch._dynamo.config."""

    def read(self, obj: Any) -> Entries:
        value = obj.user_override
        if type(value).__name__ == "ContextVar":  # Newer versions keep one value for each thread.
            value = value.get()
        if type(value) is object:  # Unset. The first read puts a copy of the default there.
            value = obj.default
        return {None: copy.copy(value) if type(value) in (list, set, dict) else value}

    def differences(self, before: Any, obj: Any) -> Iterator[Difference]:
        return (one for one in super().differences(before, obj) if not same(*one[1:]))


class Referents(Members):
    """What an object written in C holds, as far as it tells the garbage collector."""

    def __init__(self, fixed: bool) -> None:
        super().__init__(frozenset)
        self.polled, self.fixed = not fixed, fixed

    def read(self, obj: Any) -> Any:
        own = namespace(obj) if type(obj).__dictoffset__ else None
        return [part for part in gc.get_referents(obj) if part is not own]

    def step(self, key: Any) -> str:
        return ""


NAMESPACE, ATTRIBUTES = Namespace(namespace), Attributes()
GLOBALS = Namespace(lambda table: table)  # Of a function that belongs to no module.
THREAD_LOCAL = Namespace(lambda local: _thread._local.__getattribute__(local, "__dict__"))
FUNCTION, ITEMS, VARIABLE, SETTING = Function(), Items(), Variable(), Setting()
REFERENTS, FIXED_REFERENTS = Referents(fixed=False), Referents(fixed=True)
MEMBERS = {base: Members(base) for base in (list, tuple, set, frozenset, deque)}
