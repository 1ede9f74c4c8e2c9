"""A hash of what a value is, which is the same in every process.

A pickle won't do: it also shows which strings are one object, the order of a set, and addresses.
"""

import argparse
import dis
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pickle import PickleBuffer
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import xxhash

from freshsweep.audit.names import closure_of, codes_in
from freshsweep.trials.caching.decorator import CachedFunction

_SCALARS = (type(None), bool, int, float, complex, str)
_BAGS = (argparse.Namespace, SimpleNamespace)
_NOT_STATE = frozenset(
    {"__annotations__", "__annotations_cache__", "__annotate_func__", "__slotnames__", "_abc_impl"}
    | {"__builtins__", "__dict__", "__loader__", "__spec__", "__warningregistry__", "__weakref__"}
)


class Fingerprint:
    def __init__(self, name_of: Callable[[Any], object]) -> None:
        """`name_of` gives None for a module, class or function whose content must be hashed."""
        self.by_value: dict[str, object] = {}
        """The classes and functions among those, under keys that every process agrees on."""
        self._name_of = name_of
        self._depths: dict[int, int] = {}
        self._done: dict[int, tuple[object, bytes]] = {}

    def of(self, value: Any) -> bytes:
        cls = type(value)
        if cls in _SCALARS:
            return _hash([(hex(value) if cls is int else ascii(value)).encode()])
        if cls in (bytes, bytearray, PickleBuffer):
            data = value.raw() if cls is PickleBuffer else value
            return _hash([cls.__name__.encode(), xxhash.xxh3_128_digest(data)])
        if id(value) in self._depths:
            return _hash([b"cycle %d" % (len(self._depths) - self._depths[id(value)])])
        if id(value) not in self._done:
            self._depths[id(value)] = len(self._depths)
            parts = [self.of(part) for part in self._parts(value)]
            parts = sorted(parts) if cls in (set, frozenset) else parts
            self._done[id(value)] = value, _hash([cls.__name__.encode(), *parts])
            del self._depths[id(value)]
        return self._done[id(value)][1]

    def _parts(self, value: Any) -> Iterable[object]:
        cls = type(value)
        if cls in (tuple, list, set, frozenset):
            return list(value)
        if cls is dict:
            return list(value.items())
        if cls is CodeType:
            names = (value.co_names, value.co_varnames, value.co_filename, value.co_firstlineno)
            return value.co_code, value.co_consts, *names
        if issubclass(cls, type | FunctionType | ModuleType | CachedFunction):
            return [name] if (name := self._name_of(value)) else self._definition(value)
        return _reduced(value)

    def _definition(self, value: Any) -> Iterable[object]:
        attributes = {name: item for name, item in vars(value).items() if name not in _NOT_STATE}
        if isinstance(value, ModuleType):
            return [attributes]
        self.by_value[f"{len(self.by_value)} {value.__qualname__}"] = value
        if isinstance(value, type):
            return value.__qualname__, value.__bases__, attributes
        if isinstance(value, CachedFunction):
            return [value.__wrapped__]
        defaults = (value.__defaults__, value.__kwdefaults__)
        return value.__code__, attributes, *defaults, *self._variables_read(value)

    def _variables_read(self, function: FunctionType) -> Iterator[tuple[str, object]]:
        """A function that reads only `args.data` does not depend on `args.lr`."""
        for name, value, uses in _variables(function):
            is_bag = type(value) in _BAGS or (
                type(value) is ModuleType and not self._name_of(value)
            )
            if is_bag and uses <= vars(value).keys():
                value = {used: vars(value)[used] for used in sorted(filter(None, uses))}
            yield name, value


def _hash(parts: list[bytes]) -> bytes:
    return xxhash.xxh3_128_digest(b"".join(parts))


def _reduced(value: Any) -> Iterable[object]:
    torch, optuna = sys.modules.get("torch"), sys.modules.get("optuna")
    if optuna and isinstance(value, optuna.Trial | optuna.Study):
        raise TypeError("a result that all trials share can't depend on a trial or its study")
    if torch and isinstance(value, torch.TypedStorage):
        return value.dtype, value._untyped_storage
    if torch and isinstance(value, torch.UntypedStorage):
        data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(value.cpu())
        return str(value.device), PickleBuffer(data.numpy())
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(5)
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _variables(function: FunctionType) -> Iterator[tuple[str, object, set[str | None]]]:
    """Its globals and its closure, each with the attributes read of it. None is any other use."""
    variables = closure_of(function)
    uses: defaultdict[str, set[str | None]] = defaultdict(set)
    for step, following in _steps(function.__code__):
        is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
        if is_global and step.argval in function.__globals__:
            variables.setdefault(step.argval, function.__globals__[step.argval])
        if is_global or step.opname.endswith("DEREF"):
            is_attribute = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
            uses[step.argval].add(following.argval if is_attribute else None)
    return ((name, value, uses[name]) for name, value in variables.items())


def _steps(code: CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction]]:
    for inner in codes_in(code):
        yield from pairwise(dis.get_instructions(inner))
