"""Pickling what a script holds: also its locks, its logs and its libraries' single objects."""

import fcntl
import functools
import io
import marshal
import os
import pickle
import pkgutil
import sys
import threading
from collections.abc import Mapping
from pathlib import PosixPath, PurePosixPath
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle
import optuna

from freshsweep.audit.names import is_a, module_of
from freshsweep.storage.optuna_compat import storage_of
from freshsweep.wire.relocation import Relocation

_LOCKS = {type(threading.Lock()): "threading:Lock", type(threading.RLock()): "threading:RLock"}


class ScriptPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out the study, and the dict of `__main__`: a worker has its own of each.

    Text that may hold a path is set apart, for a node that has the project in another place.
    """

    def __init__(self, file: IO[bytes], study: optuna.Study) -> None:
        super().__init__(file)
        # cloudpickle gives the functions of one module one new dict of globals; this is that dict.
        main_globals: dict[str, Any] = {}
        self.globals_ref[id(vars(sys.modules["__main__"]))] = main_globals
        self._swapped = {
            id(study): "study",
            id(storage_of(study)): "storage",
            id(main_globals): "main",
            **{id(getattr(sys, name)): "stdout" for name in ("stdout", "__stdout__")},
            **{id(getattr(sys, name)): "stderr" for name in ("stderr", "__stderr__")},
        }
        self._swapped.pop(id(None), None)
        self.defined_in_main: list[Any] = []

    def persistent_id(self, obj: Any) -> str | None:
        return obj if type(obj) is str and "/" in obj else self._swapped.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:  # cloudpickle would drop its file's name.
            return _code, (marshal.dumps(obj), obj.co_filename)
        if type(obj) in (PosixPath, PurePosixPath):  # It would be pickled part by part.
            return type(obj), (str(obj),)
        if type(obj) in _LOCKS:
            return _new, (_LOCKS[type(obj)],)
        if _is_log(obj):  # The caller must not write over the trials' lines afterwards.
            fcntl.fcntl(obj, fcntl.F_SETFL, fcntl.fcntl(obj, fcntl.F_GETFL) | os.O_APPEND)
            return _reopened, (os.path.abspath(obj.name), obj.encoding, obj.errors)
        if module_of(type(obj)).startswith("absl.") and type(obj).__name__ == "FlagValues":
            return _flags, (obj.flag_values_dict(), obj is sys.modules["absl.flags"].FLAGS)
        is_named = is_a(obj, (type, FunctionType))
        if is_named and vars(sys.modules["__main__"]).get(obj.__qualname__) is obj:
            self.defined_in_main.append(obj)
        return super().reducer_override(obj)


class ScriptUnpickler(pickle.Unpickler):
    moved = Relocation()
    """That of this process's node."""

    def __init__(self, pickled: bytes, study: optuna.Study) -> None:
        super().__init__(io.BytesIO(pickled))
        self._swapped = {"study": study, "storage": storage_of(study)}

    def persistent_load(self, pid: str) -> Any:
        if "/" in pid:
            return self.moved.there(pid)
        own = {"main": vars(sys.modules["__main__"]), "stdout": sys.stdout, "stderr": sys.stderr}
        return (self._swapped | own)[pid]


def pickled(value: Any, study: optuna.Study) -> bytes:
    ScriptPickler(file := io.BytesIO(), study).dump(value)
    return file.getvalue()


def _code(marshalled: bytes, file: str) -> CodeType:
    def in_file(code: CodeType) -> CodeType:
        constants = (in_file(one) if type(one) is CodeType else one for one in code.co_consts)
        return code.replace(co_filename=file, co_consts=tuple(constants))

    code: CodeType = marshal.loads(marshalled)
    return code if code.co_filename == file else in_file(code)


def _new(kind: str) -> object:
    return pkgutil.resolve_name(kind)()


def _is_log(obj: Any) -> bool:
    if type(obj) is not io.TextIOWrapper or obj.closed:
        return False
    return type(obj.buffer) is io.BufferedWriter and type(obj.name) is not int


@functools.cache
def _reopened(path: str, encoding: str, errors: str) -> IO[str]:
    return open(path, "a", 1, encoding, errors, newline="")


def _flags(values: Mapping[str, object], is_global: bool) -> object:
    """absl refuses to pickle its flags, and a script defines its own."""
    flags = pkgutil.resolve_name("absl.flags")
    found = flags.FLAGS if is_global else flags.FlagValues()
    for name, value in values.items():
        if name not in found:
            flags.DEFINE(
                flags.ArgumentParser(), name, None, "", found, allow_override=True, module_name=""
            )
        if found[name].value != value:
            found[name].value = value
    found.mark_as_parsed()
    return found
