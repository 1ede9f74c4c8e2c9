"""One call of a cached function: its key in the store, and its way to another process."""

import importlib
import io
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from freshsweep.errors import FreshsweepError
from freshsweep.system.user_code import is_user_file, module_file
from freshsweep.trials.caching import scope
from freshsweep.trials.caching.decorator import IMPORTED, CachedFunction, Label, find_by_name
from freshsweep.trials.caching.fingerprint import Fingerprint
from freshsweep.trials.caching.scope import CacheScope

_HEAP_TYPE = 1 << 9
_REGISTERING = threading.Lock()


class CachedCall:
    """Code that a sibling can import is named. Other code is sent, with the variables that it
    reads, and these become a part of the key."""

    def __init__(
        self,
        run: CacheScope,
        function: CachedFunction[Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.run = run
        self.name = function.__qualname__
        self.parts = (function, args, kwargs)
        fingerprint = Fingerprint(self._name_of)
        try:
            self.key = fingerprint.of(self.parts).hex()
        except Exception as error:
            raise self._unsendable(error) from error
        self.given = fingerprint.by_value

    def pickled(self) -> bytes:
        """Of `parts` and `given`."""
        name_of = self._name_of

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, obj: Any) -> Any:
                if type(obj) is CachedFunction:
                    label = name_of(obj)
                    return (_labelled, (label,)) if label else obj.reduce_to_value()
                if issubclass(type(obj), type | FunctionType) and obj.__module__ == "__main__":
                    return NotImplemented if name_of(obj) else super().reducer_override(obj)
                return super().reducer_override(obj)

        buffer = io.BytesIO()
        with _REGISTERING, ExitStack() as registered:
            known = cloudpickle.list_registry_pickle_by_value()
            for name, module in list(sys.modules.items()):
                if self._is_sent(name) and module.__name__ == name and name not in known:
                    cloudpickle.register_pickle_by_value(module)
                    registered.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump((self.parts, self.given))
            except Exception as error:
                raise self._unsendable(error) from error
        return buffer.getvalue()

    def _is_sent(self, module: str) -> bool:
        if module in ("__main__", "__mp_main__"):
            return self.run.sends_user_code or sys.modules.get(module) is not scope.imported_main
        file = module_file(sys.modules.get(module)) if self.run.sends_user_code else None
        return bool(file and is_user_file(file))

    def _name_of(self, obj: Any) -> object:
        if isinstance(obj, ModuleType):
            is_loaded = sys.modules.get(obj.__name__) is obj
            return obj.__name__ if is_loaded and not self._is_sent(obj.__name__) else None
        module, name = obj.__module__, obj.__qualname__
        if self._is_sent(module):
            return None
        if isinstance(obj, CachedFunction):
            if obj.label and not self.run.sends_user_code:
                return obj.label
            return obj.plain_label() if obj.is_found_by_name() else None
        is_native = isinstance(obj, type) and not obj.__flags__ & _HEAP_TYPE
        return (module, name) if is_native or find_by_name(module, name) is obj else None

    def _unsendable(self, error: Exception) -> FreshsweepError:
        is_named = self._name_of(self.parts[0])
        what = "An argument" if is_named else "An argument or a variable"
        return FreshsweepError(
            f"{what} of the cached function {self.name} cannot be pickled: {error}."
            " Pass plain values, such as a path or a size, and create the rest inside it."
        )


def _labelled(label: Label) -> Callable[..., object]:
    if label not in IMPORTED:
        importlib.import_module(label.module)
    found = IMPORTED.get(label) or find_by_name(label.module, label.name)
    if not isinstance(found, CachedFunction):
        raise FreshsweepError(
            f"A new import of {label.module} does not define the cached function {label.name}."
        )
    return found
