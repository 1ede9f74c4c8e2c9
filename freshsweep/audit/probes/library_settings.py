"""Settings that a library keeps in native code, read through its own getters."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from freshsweep.audit.attribution import Attribution
from freshsweep.audit.heap.owners import EVERYWHERE
from freshsweep.audit.heap.readers import VALUES
from freshsweep.audit.names import is_a, module_of, namespace, show
from freshsweep.audit.probe import Audit, Effort, Probe
from freshsweep.audit.source.reach import attribute
from freshsweep.model.record import Finding

_NOUNS = ("config", "configuration", "options", "settings", "flags")
_READ_ELSEWHERE = EVERYWHERE | {"sklearn"}

Values = dict[str, object]


def _flat(value: object, path: str = "", depth: int = 3) -> Values:
    if type(value) is not dict or not depth:
        return {path: value} if type(value) in VALUES else {}
    parts = (_flat(part, f"{path}.{key}", depth - 1) for key, part in value.items())
    return {name: found for part in parts for name, found in part.items()}


def _properties(obj: object) -> Values:
    found = {}
    for name, member in list(namespace(type(obj)).items()):
        if type(member) is property and not name.startswith("_"):
            with suppress(Exception):
                found[name] = getattr(obj, name)
    return found


def _getters(package: str, names: dict[str, Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    """`get_config` beside `set_config`, and an object `config` that has an `update`."""
    for noun in _NOUNS:
        if callable(names.get(f"get_{noun}")) and f"set_{noun}" in names:
            yield f"{package}.set_{noun}", names[f"get_{noun}"]
        obj = names.get(noun)
        if not is_a(obj, (ModuleType, type, dict)) and attribute(type(obj), "update"):
            yield f"{package}.{noun}", partial(_properties, obj)


class LibrarySettings(Probe):
    watches_every_import = True

    def __init__(self, attribution: Attribution, effort: Effort) -> None:
        self._attribution = attribution
        self._effort = effort
        self._getters: dict[str, Callable[[], object]] = {}
        self._baseline: dict[str, Values] = {}
        self._seen: set[str] = set()
        self._discover()

    def _discover(self) -> None:
        """A full audit reads every library's, and a quick one those that the user's code names."""
        attribution = self._attribution
        packages = sys.modules if self._effort is Effort.VOUCH else attribution.dealings.libraries
        for package in [name for name in packages if "." not in name and name not in self._seen]:
            if not is_a(module := sys.modules.get(package), ModuleType):
                continue
            self._seen.add(package)
            if attribution.owners.library(package) and package not in _READ_ELSEWHERE:
                for where, getter in _getters(package, namespace(module)):
                    with suppress(Exception):  # It takes arguments, and so is something else.
                        self._baseline[where] = _flat(getter())
                        self._getters[where] = getter

    @contextmanager
    def library_import(self) -> Iterator[None]:
        yield
        if self._effort is Effort.VOUCH or self._attribution.dealings.libraries - self._seen:
            self._discover()

    def check(self, audit: Audit) -> Iterator[Finding]:
        for where, getter in self._getters.items():
            now, before = _flat(getter()), self._baseline[where]
            changed = [name for name in before if repr(now.get(name)) != repr(before[name])]
            if changed:
                yield self._finding(where, changed[0], before[changed[0]], now.get(changed[0]))
        for name, setter in self._attribution.dealings.setters.items() if audit.exact else ():
            if _is_compiled(setter) and name not in self._getters:
                audit.doubts.append(
                    f"The audit is incomplete, because it cannot see what {name} sets in native "
                    "code. Call it where your module is imported."
                )

    def _finding(self, where: str, path: str, old: object, new: object) -> Finding:
        attribution, name = self._attribution, path.rpartition(".")[2]
        setting = name if name.isidentifier() else "a setting"
        what = "differs" if show(old) == show(new) else f"is {show(new)} and was {show(old)}"
        package, _, setter = where.partition(".")
        is_users = setter in attribution.owners.vocabulary.used
        return Finding(
            kind="module-state",
            where=where,
            detail=f"The trial left {where} changed: {setting} {what}. "
            "Set it before the sweep starts, or restore it in a finally block.",
            library=None if is_users and package in attribution.dealings.libraries else package,
        )


def _is_pythons(function: object) -> bool:
    """Such as `dict.update`, which a library's class has inherited."""
    owner = function.__objclass__ if type(function) is MethodDescriptorType else None
    return owner is not None and module_of(owner).partition(".")[0] in sys.stdlib_module_names


def _is_compiled(function: object) -> bool:
    call = attribute(type(function), "__call__")
    is_python = is_a(function, (FunctionType, MethodType, partial, type))
    is_python |= type(call) is FunctionType or _is_pythons(function)
    return call is not None and not is_python
