"""Which line of the user's import, or which library, started or opened something."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from freshsweep.system.user_code import is_user_file

_MOST_EVENTS = 200_000  # Tracing then stops, so that it slows no import by more than a moment.
_MOST_VISITS = 2
_NO_THIRD_PARTY = frozenset({"freshsweep", "numpy", "torch", *sys.stdlib_module_names})


@dataclass(frozen=True)
class Culprit:
    line: str = ""
    """As in "train.py:12"."""
    library: str = ""
    """The one that the line imports or calls."""
    is_import: bool = False


class Culprits:
    """`things` lists what the process has at the moment. It is called after each line."""

    def __init__(self, things: Callable[[], set[object]]) -> None:
        self.found: dict[object, Culprit] = {}
        self._things = things
        self._had = things()
        self._now = Culprit()
        self._visits: Counter[tuple[str, int]] = Counter()
        self._events = 0

    @contextmanager
    def tracing(self) -> Iterator[None]:
        machinery: Any = sys.modules["_frozen_importlib"]
        run, tracer, trace = machinery._load_unlocked, sys.gettrace(), self._called

        def load(spec: ModuleSpec) -> Any:
            if sys.gettrace() is not trace or is_user_file(spec.origin or ""):
                return run(spec)
            sys.settrace(None)
            importer = self._now
            self._settle(Culprit(importer.line, spec.name.partition(".")[0], is_import=True))
            try:
                return run(spec)
            finally:
                self._settle(importer)
                sys.settrace(sys.gettrace() or trace)

        machinery._load_unlocked = load
        sys.settrace(tracer or trace)
        try:
            yield
        finally:
            if sys.gettrace() is trace:
                sys.settrace(None)
            if machinery._load_unlocked is load:
                machinery._load_unlocked = run
            self._settle(Culprit())

    def _settle(self, following: Culprit) -> None:
        things = self._things()
        self.found |= dict.fromkeys(things - self._had, self._now)
        self._had, self._now = things, following

    def _called(self, frame: FrameType, event: str, _: object) -> Any:
        if self._is_spent():
            return None
        if frame.f_code.co_name == "<module>" and is_user_file(frame.f_code.co_filename):
            return self._stepped
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename
        is_first = not (self._now.library or package in _NO_THIRD_PARTY)
        if is_first and os.path.isfile(file) and not is_user_file(file):
            self._now = Culprit(self._now.line, package)
        return None

    def _stepped(self, frame: FrameType, event: str, _: object) -> Any:
        place = file, number = frame.f_code.co_filename, frame.f_lineno
        self._visits[place] += 1
        if not self._is_spent() and event == "line" and self._visits[place] <= _MOST_VISITS:
            self._settle(Culprit(f"{os.path.basename(file)}:{number}"))
        return self._stepped

    def _is_spent(self) -> bool:
        self._events += 1
        if self._events > _MOST_EVENTS:
            sys.settrace(None)
            self._now = Culprit(self._now.line and f"{self._now.line} or a later line")
        return self._events > _MOST_EVENTS
