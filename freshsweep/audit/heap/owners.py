"""Which modules, and so which classes and functions, are the user's, and which are a library's."""

import functools
import inspect
import sys
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from freshsweep.audit.names import is_a, module_of, namespace
from freshsweep.audit.source.vocabulary import Vocabulary
from freshsweep.system import user_code

_NO_LIBRARY = frozenset({"", "None", "freshsweep", *sys.stdlib_module_names})
EVERYWHERE = frozenset({"numpy", "optuna", "torch"})
"""The libraries that every worker has."""


def home_of(obj: Any) -> str:
    """The module that defines this function, this class or this object's class."""
    if is_a(obj, functools.partial):
        return home_of(obj.func)
    if type(obj) is MethodType:
        return home_of(obj.__func__)
    if type(obj) is FunctionType:
        return str(obj.__globals__.get("__name__"))
    if type(obj) is BuiltinFunctionType:
        return str(obj.__module__)
    if is_a(obj, ModuleType):
        return str(namespace(obj).get("__name__"))
    return module_of(obj if is_a(obj, type) else type(obj))


def _lent_to(objective: Any) -> list[object]:
    """Such as a `Trainer` and its arguments."""
    held = [objective]
    if type(objective) is FunctionType:
        held += inspect.getclosurevars(objective).nonlocals.values()
    elif type(objective) is MethodType:
        held.append(objective.__self__)
    objects = [one for one in held if type(one).__dictoffset__ and not is_a(one, type)]
    inner = (part for one in objects for part in namespace(one).values())
    return [*objects, *(part for part in inner if home_of(part).partition(".")[0] != "__main__")]


class Owners:
    def __init__(self, objective: Any, is_a_librarys: bool) -> None:
        self.lent = _lent_to(objective) if is_a_librarys else []
        """What a library's own objective works on. Its changes there are none of the user's."""
        self.vocabulary = Vocabulary()
        self._modules = {"__main__", *user_code.user_modules()}
        while issubclass(type(objective), (functools.partial, MethodType)):
            objective = objective.func if hasattr(objective, "func") else objective.__func__
        module = str(getattr(objective, "__module__", None) or home_of(objective))
        package = module.partition(".")[0]
        # The objective's package is the user's even if it is installed like a library.
        self._package = None if is_a_librarys or package in _NO_LIBRARY | EVERYWHERE else package

    def add(self, module: str) -> None:
        self._modules.add(module)

    def has(self, module: str) -> bool:
        return module in self._modules or module.partition(".")[0] == self._package

    def made(self, obj: object) -> bool:
        """Whether the user's code defines this function, this class or this object's class."""
        return not is_a(obj, ModuleType) and self.has(home_of(obj))

    def library(self, module: str) -> str | None:
        """The module's package, unless it is the user's, Python's or freshsweep's."""
        package = module.partition(".")[0]
        return None if package in _NO_LIBRARY or self.has(module) else package
