"""Measuring what a `functools.cache` of the user's spends on its misses."""

import ctypes
import functools
import time
from typing import Any

CACHE: Any = type(functools.cache(print))


class CacheTimer:
    """Stands between a cache and its function, where hits never come.

    Replacing the cache itself would miss every other name for it, and nothing in Python leads to
    its function's slot. So the slot is found by the function's address, on any layout.
    """

    def __init__(self, cache: Any) -> None:
        self.seconds = 0.0
        self._cache, self._function = cache, cache.__wrapped__  # Neither may ever be freed.
        words = ctypes.c_size_t * (CACHE.__basicsize__ // ctypes.sizeof(ctypes.c_size_t))
        self._words = words.from_address(id(cache))
        self._slots = [n for n, word in enumerate(self._words) if word == id(self._function)]
        if len(self._slots) == 1:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            self._words[self._slots[0]] = id(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._words[self._slots[0]] = id(self._function)  # A recursion is timed as a whole.
        started = time.perf_counter()
        try:
            return self._function(*args, **kwargs)
        finally:
            self.seconds += time.perf_counter() - started
            self._words[self._slots[0]] = id(self)

    def advice(self) -> str:
        code = self._function.__code__
        if code.co_argcount and code.co_varnames[0] == "self":
            return "The cache keeps each instance alive. Use functools.cached_property instead."
        is_unbounded = self._cache.cache_parameters()["maxsize"] is None
        change = (
            f"Write @freshsweep.cache in place of @functools.{'lru_' * (not is_unbounded)}cache"
        )
        seconds = f"{self.seconds:.1f}" if self.seconds >= 1 else f"{max(self.seconds, 0.001):.3f}"
        return (
            f"{change}: the function then runs once for all trials, which saves about {seconds} s "
            "in each trial that passes the same arguments."
        )
