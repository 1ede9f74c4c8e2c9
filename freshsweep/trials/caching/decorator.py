"""The decorator. Importing this is cheap, and outside a sweep it loads nothing more."""

from __future__ import annotations

import copyreg
import functools
import sys
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, Generic, NamedTuple, TypeVar

from freshsweep.trials import context
from freshsweep.trials.caching import scope

T = TypeVar("T")


class Label(NamedTuple):
    """Names a cached function in every process that has imported its module."""

    module: str
    name: str
    file: str
    line: int
    earlier: int = 0
    """How many the same line has made before, as a factory does."""


IMPORTED: dict[Label, CachedFunction[Any]] = {}
"""Those that the import of the user's code has made. A sibling has the same, untouched."""


def find_by_name(module: str, name: str) -> object:
    """None unless the module is loaded, and has something of that qualified name."""
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


class CachedFunction(Generic[T]):
    __slots__ = ("__dict__", "__weakref__", "_memo", "label")
    __qualname__: str
    __wrapped__: Callable[..., T]

    def __init__(self, function: Callable[..., T]) -> None:
        functools.update_wrapper(self, function)
        vars(self).setdefault("__qualname__", type(function).__qualname__)
        self.__setstate__(({}, None))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is, unless it comes from a script or has no name of its own."""
        if self.__module__ != "__main__" and self.is_found_by_name():
            return self.__qualname__
        return self.reduce_to_value()

    def reduce_to_value(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), (vars(self), self.label)  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[dict[str, Any], Label | None]) -> None:
        attributes, self.label = state
        vars(self).update(attributes)
        self._memo = functools.cache(self._compute)
        if scope.importing and not self.label:
            self.count_as_imported()

    def count_as_imported(self) -> None:
        """Every fork of this process has it, and finds it by its label."""
        self._memo.cache_clear()
        self.label = self.plain_label()
        while IMPORTED.setdefault(self.label, self) is not self:
            self.label = self.label._replace(earlier=self.label.earlier + 1)

    def __copy__(self) -> CachedFunction[T]:
        return self

    def __deepcopy__(self, _: object) -> CachedFunction[T]:
        return self

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Hashable, **kwargs: Hashable) -> T:
        return self._remembering()(*args, **kwargs)

    def cache_info(self) -> functools._CacheInfo:
        return self._remembering().cache_info()

    def cache_clear(self) -> None:
        """In a sweep it drops this trial's copies. The next call makes a new one."""
        self._remembering().cache_clear()

    def cache_parameters(self) -> dict[str, object]:
        return dict(self._memo.cache_parameters())

    def is_found_by_name(self) -> bool:
        return find_by_name(self.__module__, self.__qualname__) is self

    def plain_label(self) -> Label:
        code = getattr(self.__wrapped__, "__code__", None)
        file, line = (code.co_filename, code.co_firstlineno) if code else ("", 0)
        return Label(self.__module__, self.__qualname__, file, line)

    def _remembering(self) -> functools._lru_cache_wrapper[T]:
        """A trial's copies go with the trial, since its worker may run another."""
        if not scope.is_forked() or (trial := context.entered()) is None:
            return self._memo
        if self not in trial.copies:
            trial.copies.setdefault(self, functools.cache(self._compute))
        memo: functools._lru_cache_wrapper[T] = trial.copies[self]
        return memo

    def _compute(self, /, *args: Any, **kwargs: Any) -> T:
        if (run := scope.current()) is None:
            return self.__wrapped__(*args, **kwargs)
        from freshsweep.trials.caching.obtaining import obtain

        result: T = obtain(run, self, args, kwargs)
        return result


def cache(user_function: Callable[..., T], /) -> CachedFunction[T]:
    """Like `functools.cache`, for a sweep: the function runs once on each node.

    It runs in a process of its own under the sweep's seed. Every trial gets a private copy of
    the result, whose arrays and CPU tensors cost no memory until they are written.
    """
    if not callable(user_function):
        raise TypeError(f"freshsweep.cache expects a function, not {user_function!r}")
    return CachedFunction(user_function)
