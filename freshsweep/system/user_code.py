"""Which code is the user's, and whether two machines have the same of it."""

import csv
import functools
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(__file__).resolve().parents[1]
_ALWAYS_COMPARED = ("cloudpickle", "numpy", "optuna", "pydantic", "torch")
_MOST_NAMES = 8


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    return tuple(os.path.realpath(folder) + os.sep for folder in (*folders, str(_PACKAGE)))


@functools.cache
def _is_user_folder(folder: str) -> bool:
    path = Path(folder).resolve()
    if f"{path}{os.sep}".startswith(_library_folders()):
        return False
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(part.name in _installed_in(str(part.parent)) for part in (path, *path.parents))


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """`pip install --target` puts packages and modules anywhere, but lists them beside them."""
    names = set()
    for listing in Path(folder).glob("*.dist-info/RECORD"):
        with suppress(OSError), listing.open(errors="replace", newline="") as rows:
            names |= {row[0].partition("/")[0] for row in csv.reader(rows) if row}
    return frozenset(names)


def is_user_file(path: str | os.PathLike[str]) -> bool:
    """Whether the file is outside the standard library, installed packages and freshsweep."""
    return is_user_path(os.fspath(path)) and os.path.isfile(path)


@functools.cache
def is_user_path(path: str) -> bool:
    """Likewise, whether or not it exists."""
    folder, name = os.path.split(path)
    return os.path.isabs(folder) and _is_user_folder(folder) and name not in _installed_in(folder)


def module_file(module: object) -> str | None:
    """A module's file, read so that a lazy module is not set off."""
    if not issubclass(type(module), ModuleType):
        return None
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) else None


def user_modules() -> dict[str, ModuleType]:
    """The loaded modules that are the user's own."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if (file := module_file(module)) and is_user_file(file)
    }


def digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]


def digests(files: Iterable[str]) -> dict[str, str | None]:
    """Each file's hash; None where it cannot be read."""
    found: dict[str, str | None] = dict.fromkeys(sorted(files))
    for file in found:
        with suppress(OSError):
            found[file] = digest(Path(file).read_bytes())
    return found


def names_of(files: Iterable[str]) -> str:
    names = sorted(set(map(os.path.basename, files)))
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def versions() -> dict[str, str]:
    """The versions that must agree between the driver and a node."""
    own = "".join(filter(None, digests(map(str, _PACKAGE.rglob("*.py"))).values()))
    found = {
        "Python": "{}.{}".format(*sys.version_info),
        "freshsweep": "code " + hashlib.sha256(own.encode()).hexdigest()[:8],
    }
    for name in _ALWAYS_COMPARED:
        try:
            # A driver with torch's CPU build may well drive nodes with its CUDA build.
            found[name] = metadata.version(name).partition("+")[0]
        except metadata.PackageNotFoundError:
            found[name] = "missing"
    return found
