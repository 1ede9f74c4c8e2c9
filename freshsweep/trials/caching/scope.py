"""The run whose cache this process uses, if any. Importing this is cheap."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from freshsweep.system import procfs

_VARIABLE = "FRESHSWEEP_CACHE"


@dataclass(frozen=True)
class CacheScope:
    folder: str
    seed: int
    is_command: bool
    has_ranks: bool
    python: str
    """The template's `sys.prefix`. A program in another environment can't use its siblings."""

    @property
    def sends_user_code(self) -> bool:
        """Whether the user's modules run only in trials, so that a sibling cannot import them."""
        return self.is_command or self.has_ranks


_installed: CacheScope | None = None
importing = False
"""Whether the user's code is being imported ahead of a trial."""
imported_main: object = None
"""The `__main__` that this import has left. Under `optimize` it holds the caller's definitions."""
threads_before_import: Collection[int] = ()


def install(scope: CacheScope) -> None:
    """In a template: for it, its forks and the programs that they start."""
    global _installed
    _installed = scope
    os.environ[_VARIABLE] = json.dumps(asdict(scope))


@contextmanager
def user_import() -> Iterator[None]:
    global importing, imported_main, threads_before_import
    importing, threads_before_import = True, procfs.threads()
    try:
        yield
    finally:
        importing, imported_main = False, sys.modules["__main__"]


def is_forked() -> bool:
    """Whether this process is a template, or comes from one by forks alone."""
    return _installed is not None


def current() -> CacheScope | None:
    if _installed or not (text := os.environ.get(_VARIABLE)):
        return _installed
    scope = CacheScope(**json.loads(text))
    return scope if scope.python == sys.prefix else None
