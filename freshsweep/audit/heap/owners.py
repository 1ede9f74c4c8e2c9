"""Which modules, and so which classes and functions, are the user's, and what its code names."""

import dis
import functools
import itertools
import sys
from types import CodeType, FunctionType, MethodType
from typing import Any

from freshsweep.audit.names import is_a, module_of
from freshsweep.system import user_code

_NEVER = frozenset({"freshsweep", "numpy", "optuna", "torch", *sys.stdlib_module_names})
_BY_STRING = frozenset({"setattr", "__setattr__", "__dict__", "patch", "vars"})


class Vocabulary:
    """The names in the user's code."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self.assigned: set[str] = set()
        """Attributes that it sets, on anything but `self`."""

    def learn(self, code: CodeType) -> None:
        self.used.update(code.co_names)
        if _BY_STRING.intersection(code.co_names):
            strings = [text for text in code.co_consts if type(text) is str]
            self.used.update(strings)
            self.assigned.update(text.rpartition(".")[2] for text in strings)
        if dis.opmap["STORE_ATTR"] in code.co_code[::2]:
            for previous, step in itertools.pairwise(dis.get_instructions(code)):
                # From Python 3.13 on, one instruction may load two variables.
                last = (
                    previous.argval[-1] if previous.opname.count("_FAST") == 2 else previous.argval
                )
                if step.opname == "STORE_ATTR" and not (
                    "LOAD_FAST" in previous.opname and last == "self"
                ):
                    self.assigned.add(step.argval)
        for inner in code.co_consts:
            if type(inner) is CodeType:
                self.learn(inner)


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
