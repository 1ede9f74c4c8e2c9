"""Noticing the imports that a trial makes, so that they can join the baseline."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from typing import Any

from freshsweep.system.user_code import is_user_file


class ImportHook:
    """Surrounds the loading of a module. A finder would see it begin, but not end."""

    def __init__(
        self,
        library: Callable[[], AbstractContextManager[None]],
        users: Callable[[str], None],
        is_users: Callable[[str], bool],
    ) -> None:
        self._library = library
        self._users = users
        self._is_users = is_users
        self._busy = False
        machinery: Any = sys.modules["_frozen_importlib"]
        earlier = getattr(machinery._load_unlocked, "__self__", None)
        self._load: Callable[[ModuleSpec], Any] = (
            earlier._load if isinstance(earlier, ImportHook) else machinery._load_unlocked
        )
        machinery._load_unlocked = self._loaded
        self.pid: int | None = None
        """The process to act in: neither the template, nor a child that a trial forks."""

    def _loaded(self, spec: ModuleSpec) -> Any:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if self._busy or os.getpid() != self.pid or not on_main_thread:
            return self._load(spec)
        if self._is_users(spec.name) or is_user_file(spec.origin or ""):
            module = self._load(spec)
            self._users(spec.name)
            return module
        self._busy = True
        try:
            with self._library():
                try:
                    return self._load(spec)
                except ImportError as error:  # Often caught, and what it loaded stays loaded.
                    failure = error
            raise failure
        finally:
            self._busy = False
