"""Whose code started a thread or a process, or set a variable, noted as it happens.

An audit hook would see the same, but Python calls it for every `id()` and never removes it.
"""

import _posixsubprocess
import dis
import functools
import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from freshsweep.audit.heap.owners import Owners
from freshsweep.audit.names import CLOSERS, class_name, is_setter
from freshsweep.audit.source.reach import attribute
from freshsweep.model.record import SOME_LIBRARY

_STARTERS = (
    (os, "fork"),
    (os, "posix_spawn"),
    (os, "posix_spawnp"),
    (_posixsubprocess, "fork_exec"),
    (subprocess, "_fork_exec"),
)

Origin = str | None
"""A library's name, or None for the user's code."""


class Origins:
    def __init__(self, owners: Owners) -> None:
        self.variables: dict[str, Origin] = {}
        self.threads: dict[int | None, Origin] = {}
        self.children: dict[int, Origin] = {}
        self.importing: str | None = None
        """The module of a library that the main thread is loading."""
        self._owners = owners
        for name in ("putenv", "unsetenv"):
            self._wrap(os, name, self._set_variable)
        self._wrap(threading.Thread, "start", self._started_thread)
        for module, name in _STARTERS:
            self._wrap(module, name, self._started_child)

    @staticmethod
    def _wrap(owner: Any, name: str, note: Callable[[Any, Any, FrameType], None]) -> None:
        if (original := getattr(owner, name, None)) is None:
            return

        @functools.wraps(original)
        def noted(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            with suppress(Exception):  # What has no origin is dirty all the same.
                note(args, result, sys._getframe())
            return result

        if owner is os:
            noted.__module__ = "os"  # Where pickle looks for it.
        setattr(owner, name, noted)

    def _set_variable(self, args: Any, _: object, frame: FrameType) -> None:
        self.variables[os.fsdecode(args[0])] = self._origin(frame, _calls_a_setter)

    def _started_thread(self, args: Any, _: object, frame: FrameType) -> None:
        self.threads[args[0].ident] = self._origin(frame, _leaves_it_open)

    def _started_child(self, _: object, pid: int, frame: FrameType) -> None:
        if pid:
            self.children[pid] = self._origin(frame, _leaves_it_open)

    def _origin(
        self, frame: FrameType | None, on_request: Callable[[FrameType, list[FrameType]], bool]
    ) -> Origin:
        """The innermost code that is not Python's own, unless it did what the user's asked for."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        library = None
        if self.importing and on_main_thread:
            return self._owners.library(self.importing) or SOME_LIBRARY
        called: list[FrameType] = []
        while frame is not None:
            module = str(frame.f_globals.get("__name__"))
            if self._owners.has(module):
                return None if not called or on_request(frame, called[::-1]) else library
            if package := self._owners.library(module):
                library = library or package
                called.append(frame)
            frame = frame.f_back
        return library or self.threads.get(threading.get_ident(), SOME_LIBRARY)


def _calls_a_setter(caller: FrameType, called: list[FrameType]) -> bool:
    return is_setter(called[0].f_code.co_name)


def _leaves_it_open(caller: FrameType, called: list[FrameType]) -> bool:
    """Whether the user's code makes an object that has a `close`, and never calls it."""
    entry = called[0].f_code.co_name
    for frame in called[:2]:  # The first may be a factory that has the class's name.
        code = frame.f_code
        if code.co_name not in ("__init__", "start") or not code.co_argcount:
            continue
        made = frame.f_locals.get(code.co_varnames[0])
        closers = {name for name in CLOSERS if callable(attribute(type(made), name))}
        if closers and entry in (code.co_name, class_name(made)):
            return closers.isdisjoint(caller.f_code.co_names) and not _enters_it(caller)
    return False


def _enters_it(caller: FrameType) -> bool:
    """Whether the result of the call that is under way goes to a with statement."""
    later = (s for s in dis.get_instructions(caller.f_code) if s.offset > caller.f_lasti)
    following = [step.opname for step in itertools.islice(later, 3)]
    is_with = "BEFORE_WITH" in following or "LOAD_SPECIAL" in following
    return is_with or "enter_context" in caller.f_code.co_names
