"""Sending the objective of `optimize` to the workers, with the state that it relies on."""

import functools
import inspect
import io
import os
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import optuna

from freshsweep.errors import Refused
from freshsweep.storage.optuna_compat import storage_of
from freshsweep.system import user_code
from freshsweep.system.torch_switches import apply_flags, read_flags
from freshsweep.trials.function.carried import Restorer, snapshots
from freshsweep.trials.function.importing import Objective
from freshsweep.wire.messages import Shipped


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out the study, and the dict of `__main__`: a worker has its own of each."""

    def __init__(self, file: io.BytesIO, study: optuna.Study) -> None:
        super().__init__(file)
        # cloudpickle gives the functions of one module one new dict of globals; this is that dict.
        main_globals: dict[str, Any] = {}
        self.globals_ref[id(vars(sys.modules["__main__"]))] = main_globals
        self._swapped = {
            id(study): "study",
            id(storage_of(study)): "storage",
            id(main_globals): "main",
        }
        self.defined_in_main: list[Any] = []
        self.without_a_file: set[str] = set()

    def persistent_id(self, obj: Any) -> str | None:
        return self._swapped.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType and not user_code.is_user_file(obj.co_filename):
            constants = (one for one in obj.co_consts if type(one) not in (CodeType, frozenset))
            self.without_a_file.add(repr((obj.co_code, obj.co_names, *constants)))
        is_named = issubclass(type(obj), type | FunctionType)
        if is_named and vars(sys.modules["__main__"]).get(obj.__qualname__) is obj:
            self.defined_in_main.append(obj)
        return super().reducer_override(obj)


def ship(objective: Objective, study: optuna.Study) -> Shipped:
    if not callable(objective):
        raise Refused(f"The objective must be callable, and {type(objective).__name__} is not.")
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, study)
    try:
        pickler.dump(snapshots(study))
        pickler.dump(objective)
        pickler.dump(({obj.__name__: obj for obj in pickler.defined_in_main}, read_flags()))
    except Exception as error:
        raise Refused(
            f"The objective cannot be sent to a worker, because {_culprit(objective, study)}"
            f" cannot be pickled ({error}). Create it inside the objective."
        ) from None
    main_file = getattr(sys.modules["__main__"], "__file__", None)
    path = tuple(os.path.abspath(entry) for entry in sys.path)
    files = tuple(filter(None, map(user_code.module_file, user_code.user_modules().values())))
    code = user_code.digest(repr(sorted(pickler.without_a_file)).encode())
    return Shipped(buffer.getvalue(), path, main_file, tuple(sys.argv), files, code)


def unpack(shipped: Shipped, study: optuna.Study) -> tuple[Objective, list[str]]:
    """The objective, and warnings of what could not be carried."""
    sys.path[:0] = [entry for entry in shipped.sys_path if entry not in sys.path]
    sys.argv[:] = shipped.argv
    main = sys.modules["__main__"] = ModuleType("__main__")
    if shipped.main_file:
        main.__file__ = shipped.main_file
    swapped = {"study": study, "storage": storage_of(study), "main": vars(main)}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: str) -> Any:
            return swapped[pid]

    unpickler = Unpickler(io.BytesIO(shipped.payload))
    restorer = Restorer(unpickler.load(), study)
    sys.meta_path.insert(0, restorer)
    objective = unpickler.load()
    defined_in_main, (flags, doubts) = unpickler.load()
    vars(main).update(defined_in_main)  # So that pickle, and with it torch.save, finds them.
    apply_flags(flags, doubts)
    return objective, restorer.warnings + doubts


def _culprit(objective: Objective, study: optuna.Study) -> str:
    """Follow names from the objective down to the innermost thing that pickle rejects."""
    trail: list[str] = []
    current: Any = objective
    seen = {id(current)}
    while found := next(
        (part for part in _parts(current) if id(part[1]) not in seen and _fails(part[1], study)),
        None,
    ):
        name, current = found
        seen.add(id(current))
        trail.append(name)
    return f"`{'.'.join(trail).replace('.[', '[')}`" if trail else "it"


def _fails(value: Any, study: optuna.Study) -> bool:
    try:
        _Pickler(io.BytesIO(), study).dump(value)
    except Exception:
        return True
    return False


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, FunctionType):
        names = cloudpickle.cloudpickle._extract_code_globals(value.__code__)
        yield from ((name, value.__globals__.get(name)) for name in names)
        yield from inspect.getclosurevars(value).nonlocals.items()
        yield from ((p.name, p.default) for p in inspect.signature(value).parameters.values())
    elif isinstance(value, functools.partial):
        yield from [("func", value.func), ("args", value.args), *value.keywords.items()]
    elif inspect.ismethod(value):
        yield from [("self", value.__self__), (value.__name__, value.__func__)]
    elif isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    else:
        yield from getattr(value, "__dict__", {}).items()
        yield type(value).__name__, type(value)
