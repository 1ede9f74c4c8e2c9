"""`python train.py` and `python -m train`, run as `__main__` in a forked process."""

from __future__ import annotations

import ast
import builtins
import importlib
import importlib.machinery
import importlib.util
import io
import os
import runpy
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from freshsweep.system.user_code import is_user_file
from freshsweep.trials.command.interpreters import own_launcher

PRUNE_SIGNAL = signal.SIGRTMAX - 3
"""Makes a forked script unwind, so that it closes its files and gives its exact peaks."""

_PYTHONS = ("python", "python3")
# These start further interpreters, and gain nothing from being forked.
_LAUNCHERS = ("torch.distributed.run", "torch.distributed.launch", "accelerate.", "deepspeed.")


def resolve_python(argv: Sequence[str]) -> list[str]:
    """`python`, and a launcher among its packages, mean the sweep's own interpreter."""
    if argv[0] in _PYTHONS:
        return [sys.executable, *argv[1:]]
    launcher = own_launcher(argv[0])
    return [sys.executable, str(launcher), *argv[1:]] if launcher else list(argv)


def _source_of(file: str | Path) -> bytes:
    with io.open_code(str(file)) as source:  # That reads the run's copy.
        return source.read()


@dataclass(frozen=True)
class Script:
    target: str
    """A file, or a module's name."""
    is_module: bool
    args: tuple[str, ...]

    @classmethod
    def parse(cls, argv: Sequence[str]) -> Script | None:
        """None if the command must be executed: another program, or Python with options."""
        program, *rest = argv
        if rest[:1] == ["-u"]:
            del rest[0]
        if program not in (*_PYTHONS, sys.executable) or not rest:
            return None
        if rest[0] == "-m" and len(rest) > 1 and not rest[1].startswith(_LAUNCHERS):
            return cls(rest[1], True, tuple(rest[2:]))
        return cls(rest[0], False, tuple(rest[1:])) if rest[0].endswith(".py") else None

    @property
    def folder(self) -> str:
        """What Python would put first on `sys.path`."""
        return os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(self.target))

    @property
    def file(self) -> Path | None:
        """The script's source, if it is in the user's folder."""
        stem = self.target.replace(".", "/")
        names = [f"{stem}.py", f"{stem}/__main__.py"] if self.is_module else [self.target]
        return next((Path(name).absolute() for name in names if os.path.isfile(name)), None)

    def shadows_a_loaded_module(self) -> bool:
        """A new interpreter would load the user's `profile.py`; a fork already has the real one."""
        with suppress(OSError):
            return any(file.stem in sys.modules for file in Path(self.folder).glob("[!_]*.py"))
        return False

    def preload(self) -> None:
        """Import the libraries that the script imports before it does anything else."""
        try:
            body = ast.parse(_source_of(self.file)).body if self.file else []
        except (SyntaxError, ValueError):
            return
        for statement in body:
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                continue
            if isinstance(statement, ast.Import):
                names = [alias.name for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
                names = [statement.module]
            else:
                return
            if not all(self._is_library(name.partition(".")[0]) for name in names):
                return  # The user's module may set things up for the imports after it.
            try:
                exec(compile(ast.Module([statement], []), "<preload>", "exec"), {})
            except Exception:  # The script meets the same error, with a proper traceback.
                return

    def _is_library(self, name: str) -> bool:
        if name in sys.modules:
            return True
        local = importlib.machinery.PathFinder.find_spec(name, [self.folder])
        spec = None if local and local.origin else importlib.util.find_spec(name)
        return spec is not None and not is_user_file(spec.origin or "")

    def run(self) -> None:
        sys.path.insert(0, self.folder)
        sys.argv[:] = [self.target, *self.args]
        sys.orig_argv[:] = [sys.executable, *(["-m"] if self.is_module else []), *sys.argv]
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        signal.signal(PRUNE_SIGNAL, lambda *_: sys.exit(0))
        try:
            if self.is_module:
                runpy._run_module_as_main(self.target)  # type: ignore[attr-defined]
            else:
                file = main.__file__ = os.path.abspath(self.target)
                main.__loader__ = importlib.machinery.SourceFileLoader("__main__", file)
                exec(compile(_source_of(file), file, "exec", dont_inherit=True), vars(main))
        except SystemExit as request:
            if request.code not in (0, None):
                raise
        finally:
            signal.signal(PRUNE_SIGNAL, signal.SIG_IGN)
