"""Makes Python read the user's code from a run's copy of it, so that an edit changes no trial.

Files keep their names: `__file__` and tracebacks are as usual. This module is also the
`sitecustomize` of every interpreter that a trial starts, so it needs the standard library only.
"""

from __future__ import annotations

import io
import os
import sys
import tokenize
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

SITE = "site"
"""The folder in which this module lies as `sitecustomize`. Its age is that of the copy."""

_DRAFT = ".draft"

LOADED: set[str] = set()
"""The user's files that this process has run."""


def _is_no_library(path: str) -> bool:
    return "-packages/" not in path and not path.startswith(os.path.dirname(tokenize.__file__))


def _read(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return None


def _names(path: str) -> list[str]:
    """As it is written, and as it is found from inside its folder."""
    folder, name = os.path.split(path)
    written = [] if ".." in path.split("/") else [os.path.abspath(path)]
    return [*written, os.path.join(os.path.realpath(folder), name)]


def _write(place: str, data: bytes, mode: int) -> None:
    os.makedirs(os.path.dirname(place), exist_ok=True)
    draft = f"{place}.{os.urandom(8).hex()}{_DRAFT}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
        file.write(data)
    os.replace(draft, place)


class KeptCode:
    def __init__(self, folder: str, is_users: Callable[[str], bool] = _is_no_library) -> None:
        self.folder = folder
        self._is_users = is_users

    def copy_of(self, path: str) -> str | None:
        if path.endswith(".pyc") or not self._is_users(os.path.abspath(path)):
            return None
        return place if os.path.isfile(place := self._place(self._original(path))) else None

    def _original(self, path: str) -> str:
        """The file that this path led to when it was copied. A link may have changed since."""
        for name in _names(path):
            if os.path.isfile(self._place(name)):
                return name
            if target := _read(f"{self.folder}/links{name}"):
                return os.fsdecode(target)
        return os.path.realpath(path)

    def keep(self, path: str, source: bytes) -> None:
        """The copy is no more readable than its original."""
        real = self._original(path)
        _write(self._place(real), source, os.stat(path).st_mode & 0o777)
        for name in set(_names(path)) - {real}:
            _write(f"{self.folder}/links{name}", os.fsencode(real), 0o666)

    def complete(self) -> None:
        """Files that change from now on are newer than the copy."""
        site = f"{self.folder}/{SITE}"
        os.makedirs(f"{site}/__pycache__")  # Made later, it would make the copy seem younger.
        with open(__file__, "rb") as this:
            _write(f"{site}/sitecustomize.py", this.read(), 0o666)

    def originals(self) -> list[str]:
        """The files that it has a copy of."""
        top = self._place("")
        found = (f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names)
        return sorted(place.removeprefix(top) for place in found if not place.endswith(_DRAFT))

    def install(self) -> None:
        get_code, open_code, open_source = SourceFileLoader.get_code, io.open_code, tokenize.open
        find_spec = FileFinder.find_spec

        def get_kept_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            if (copy := self._to_run(loader.path)) is None or (source := _read(copy)) is None:
                return get_code(loader, name)
            if _read(loader.path) == source:  # Its cached bytecode will do.
                with suppress(OSError, SyntaxError):
                    code = get_code(loader, name)
                    if _read(loader.path) == source:
                        return code
            return loader.source_to_code(source, loader.path)

        def find_kept_spec(finder: FileFinder, name: str, target: Any = None) -> ModuleSpec | None:
            """A module may have become a package, or the other way round."""
            spec = find_spec(finder, name, target)
            origin = spec and spec.origin
            if not self._is_users(os.path.abspath(origin or f"{finder.path}/__init__.py")):
                return spec
            is_old = origin and (not self._is_new(origin) or self.copy_of(origin))
            return spec if is_old else self._spec_in(finder.path, name) or spec

        FileFinder.find_spec = find_kept_spec  # type: ignore[method-assign,assignment]
        SourceFileLoader.get_code = get_kept_code  # type: ignore[method-assign,assignment]
        io.open_code = lambda path: open_code(self._to_run(path) or path)
        # For `inspect.getsource`, by which TorchScript and Triton compile a function.
        tokenize.open = lambda filename: open_source(self.copy_of(str(filename)) or filename)
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: Sequence[str] | None, _: Any = None) -> ModuleSpec | None:
        """What lay in a folder that has been deleted or renamed, or was that folder."""
        folders = [os.path.abspath(str(one)) for one in (sys.path if path is None else path)]
        folders = [folder for folder in folders if self._is_users(f"{folder}/__init__.py")]
        if spec := next(filter(None, (self._spec_in(folder, name) for folder in folders)), None):
            return spec
        stems = (os.path.join(folder, name.rpartition(".")[2]) for folder in folders)
        portions = [stem for stem in stems if os.path.isdir(self._place(self._original(stem)))]
        if not portions:
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = portions
        return spec

    def _spec_in(self, folder: str, name: str) -> ModuleSpec | None:
        stem = os.path.abspath(os.path.join(folder, name.rpartition(".")[2]))
        files = filter(self.copy_of, (f"{stem}/__init__.py", f"{stem}.py"))
        return next((spec_from_file_location(name, file) for file in files), None)

    def _place(self, original: str) -> str:
        return f"{self.folder}/files{original}"

    def _is_new(self, path: str) -> bool:
        with suppress(OSError):
            return os.stat(path).st_ctime_ns > os.stat(f"{self.folder}/{SITE}").st_ctime_ns
        return True

    def _is_source(self, path: str) -> bool:
        return path.endswith(".py") and self._is_users(os.path.abspath(path))

    def _to_run(self, path: str) -> str | None:
        """A file that is newer than the copy and not in it is taken to be a trial's own work."""
        if not self._is_source(path):
            return None
        LOADED.add(self._original(path))
        return self.adopt(path)

    def adopt(self, path: str) -> str | None:
        """Its copy, which is made now if it is Python and has not changed since the run began."""
        if (copy := self.copy_of(path)) or not self._is_source(path):
            return copy
        source = _read(path)
        if source is not None and not self._is_new(path):
            with suppress(OSError):
                self.keep(path, source)
        return self.copy_of(path)


class _EditedScript:
    """Python reads its script with no hook, unless an importer claims that path, as for a zip."""

    def __init__(self, path: str, source: bytes) -> None:
        self.code = compile(source, path, "exec", dont_inherit=True)
        self._path = path

    def find_spec(self, name: str, _: Any = None) -> ModuleSpec:
        sys.path[0] = os.path.dirname(os.path.realpath(self._path))
        loader: Any = self
        return ModuleSpec(name, loader, origin=self._path)

    def get_code(self, name: str) -> CodeType:
        return compile("__spec__ = __package__ = None; exec(__loader__.code)", "<kept>", "exec")


def _start_interpreter() -> None:
    site = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != site]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # The one that this has hidden.
    except ModuleNotFoundError:
        pass
    finally:
        sys.modules.setdefault(__name__, this)
    kept = KeptCode(os.path.dirname(site))
    kept.install()
    script = os.path.join(os.getcwd(), sys.argv[0])
    source = _read(kept.copy_of(script) or "")
    if source is not None and source != _read(script):
        sys.path_importer_cache[script] = _EditedScript(script, source)


if __name__ == "sitecustomize":
    _start_interpreter()
