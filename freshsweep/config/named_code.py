"""Imports what a config names as `file.py:name` or `package.module:name`."""

import functools
import importlib
import importlib.util
import os
import pickle
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from freshsweep.config.locations import absolute
from freshsweep.config.mistakes import Mistake, closest, shown


@dataclass(frozen=True)
class Origin:
    """Where a module is found: a file or a module's name, and the project's folder."""

    source: str
    root: Path

    def module(self) -> ModuleType:
        sys.path.insert(0, str(self.root))
        if self.source.endswith(".py"):
            return _import_file(Path(self.source))
        return importlib.import_module(self.source)


ORIGINS: dict[str, Origin] = {}
"""Of the modules that `find_class` has imported in this process, by their names."""


def find_class(target: str, root: Path) -> Any:
    """For the driver, whose own imports the project's files must not shadow afterwards."""
    source, _, name = target.rpartition(":")
    edited = None
    if source.endswith(".py"):
        source = str(absolute(source, root))
        if not os.path.isfile(source):
            raise Mistake(f"{shown(source)}: no such file")
        edited = os.stat(source).st_mtime_ns
    try:
        found = _imported(Origin(source, root), edited)
    except (Exception, SystemExit) as error:
        raise Mistake(f"{source} cannot be imported: {_explained(error, source, root)}") from None
    for part in name.split("."):
        if not hasattr(found, part):
            meant = closest(part, dir(found))
            fix = f"did you mean {shown(meant)}?" if meant else "check the name"
            raise Mistake(f"{source} has no {shown(name)}; {fix}")
        found = getattr(found, part)
    return found


def unpickled(payload: bytes, origins: Mapping[str, Origin]) -> Any:
    """From another process, with its `ORIGINS`. A pickle spells out the modules that it needs."""
    for name, origin in origins.items():
        if name not in sys.modules and name.encode() in payload:
            sys.modules[name] = _imported(origin, None)
    return pickle.loads(payload)


@functools.cache
def _imported(origin: Origin, _edited: int | None) -> ModuleType:
    """The file's time is only part of the cache's key, so that an edit is imported anew."""
    before = list(sys.path)
    try:
        module = origin.module()
    finally:
        sys.path[:] = before + [path for path in dict.fromkeys(sys.path) if path not in before]
    ORIGINS[module.__name__] = origin
    return module


def _explained(error: BaseException, source: str, root: Path) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
        return f"there is no module {error.name}; install it, or put it in {root}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    where = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _import_file(file: Path) -> ModuleType:
    folder, parts = file.parent, [file.stem]
    sys.path.insert(0, str(folder))
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    if parts[0] in sys.modules:  # The user's `random.py` must not replace the real one.
        parts = [f"{file.stem}_objective"]
    elif len(parts) > 1:
        sys.path.insert(0, str(folder))
        return importlib.import_module(".".join(parts))
    spec = importlib.util.spec_from_file_location(parts[0], file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[parts[0]] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
