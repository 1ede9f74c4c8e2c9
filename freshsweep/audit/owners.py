"""Which modules, and so which classes and functions, are the user's."""

from __future__ import annotations

import functools
import sys
from types import FunctionType, MethodType
from typing import Any

from freshsweep.audit.intent import Vocabulary
from freshsweep.audit.names import is_a, module_of
from freshsweep.system import user_code

_NEVER = frozenset({"freshsweep", "numpy", "optuna", "torch", *sys.stdlib_module_names})


def _home(obj: Any) -> str:
    if type(obj) is FunctionType:
        return str(obj.__globals__.get("__name__"))
    return module_of(obj if is_a(obj, type) else type(obj))


class Owners:
    def __init__(self, objective: Any) -> None:
        self.vocabulary = Vocabulary()
        self._modules = {"__main__", *user_code.user_modules()}
        while issubclass(type(objective), (functools.partial, MethodType)):
            objective = objective.func if hasattr(objective, "func") else objective.__func__
        home = str(getattr(objective, "__module__", None) or _home(objective))
        # The objective's package is the user's even if it is installed like a library.
        self._package = None if home.partition(".")[0] in _NEVER else home.partition(".")[0]

    def add(self, module: str) -> None:
        self._modules.add(module)

    def has(self, module: str) -> bool:
        return module in self._modules or module.partition(".")[0] == self._package

    def made(self, obj: object) -> bool:
        """Whether the user's code defines this function, this class or this object's class."""
        return self.has(_home(obj))
