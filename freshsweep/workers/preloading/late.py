"""The hook on every import: it takes a library from the shelf, or tells the supervisor of it."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any, NoReturn

from freshsweep.audit.heap.raw import KNOWS_LAYOUT
from freshsweep.system.user_code import is_user_file
from freshsweep.trials.context import TRIAL_VARIABLES
from freshsweep.wire.imports import Clashed, LateImport, Noticed

if TYPE_CHECKING:
    from freshsweep.workers.preloading.shelf import Shelf

Load = Callable[[ModuleSpec], Any]


class Unrepeatable(Exception):
    """Preloaded modules would have to run anew, and cannot. Its argument has the reasons."""


class LateImports:
    def __init__(self, news: int, *, is_on: bool) -> None:
        self.shelf: Shelf | None = None
        self.worker = -1
        """The one that this process is, or works for."""
        self._news = socket.socket(fileno=news)
        self._news.set_inheritable(False)
        self._variables = dict(os.environ)
        self._importing: set[int] = set()  # The threads that are inside a library's import.
        self._lock = threading.RLock()
        self._record: Callable[[ModuleSpec, Load], Any] | None = None
        # A finder would see the loading of a module begin, but not end.
        machinery: Any = sys.modules["_frozen_importlib"]
        self._run: Load = machinery._load_unlocked
        if is_on and KNOWS_LAYOUT:
            machinery._load_unlocked = self._load

    def start_serving(self) -> None:
        """The template is ready, and every trial starts from its variables."""
        self._variables = dict(os.environ)

    @contextmanager
    def recording(self, record: Callable[[ModuleSpec, Load], Any]) -> Iterator[None]:
        thread = threading.get_ident()
        self._record = lambda spec, run: (
            record(spec, run) if threading.get_ident() == thread else run(spec)
        )
        try:
            yield
        finally:
            self._record = None

    def _load(self, spec: ModuleSpec) -> Any:
        if self._record:
            return self._record(spec, self._run)
        if self.shelf is None:
            return self._load_and_tell(spec)
        try:
            with self._lock:
                module = self.shelf.take(spec)
        except Unrepeatable as clash:
            self._give_up(*clash.args)
        if module is not None:
            return module
        try:
            return self._load_and_tell(spec)
        except Exception:
            if spec.name in self.shelf.dropped:  # Its first run may be the cause.
                self._give_up({spec.name: "fails when it is imported twice"})
            raise

    def _load_and_tell(self, spec: ModuleSpec) -> Any:
        thread = threading.get_ident()
        if thread in self._importing or not spec.origin or is_user_file(spec.origin):
            return self._run(spec)
        now = dict(os.environ)
        changed = {name: now.get(name) for name, _ in now.items() ^ self._variables.items()}
        changed = {name: value for name, value in changed.items() if name not in TRIAL_VARIABLES}
        late = LateImport(spec.name, tuple(map(str, sys.path)), changed, tuple(map(str, sys.argv)))
        self._importing.add(thread)
        started = time.monotonic()
        try:
            return self._run(spec)
        finally:
            self._importing.discard(thread)
            self._tell(Noticed(late, time.monotonic() - started))

    def _tell(self, news: Noticed | Clashed) -> bool:
        with suppress(OSError):
            return bool(self._news.send(pickle.dumps(news), socket.MSG_NOSIGNAL))
        return False

    def _give_up(self, reasons: dict[str, str]) -> NoReturn:
        """The trial must not take another step, not even in a `finally` block."""
        told = self._tell(Clashed(self.worker, reasons))
        os.kill(os.getpid(), signal.SIGSTOP if told else signal.SIGKILL)
        os._exit(1)
