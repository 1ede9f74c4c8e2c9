"""One module's import as the template saw it, and what its code could have read."""

from __future__ import annotations

import dis
import mmap
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from types import CodeType, FunctionType, ModuleType

from freshsweep.audit.heap.readers import ABSENT
from freshsweep.audit.names import is_a
from freshsweep.workers.preloading.edit import Edit, Site
from freshsweep.workers.preloading.effects import Edits, Effect, VariableSet


@dataclass(eq=False, slots=True, repr=False)
class RecordedImport:
    name: str
    origin: str | None
    number: int
    """In the order of their starts."""
    importer: RecordedImport | None
    path: list[str]
    script: list[Effect | Edits | RecordedImport] = field(default_factory=list)
    """What it did and what it imported, in order."""
    needs: set[RecordedImport] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    """The top-level names that it tried to import."""
    failed: bool = False
    refusal: str | None = None
    is_repeatable: bool = True
    """Whether it can run a second time in one process. Native code cannot."""
    # What else it depended on, or None.
    switches: dict[str, object] | None = None
    argv: list[str] | None = None
    folder: str | None = None
    variables: dict[str, str] | None = None
    """All of them, if it listed them or loaded `binaries`."""
    binaries: tuple[str, ...] = ()
    """Unless it listed the variables, it can have read only those that these files name."""
    edits_seen: list[tuple[Edit, bool]] = field(default_factory=list)
    """Other modules' edits that it may have read, and whether each had been made by then."""
    partners: dict[RecordedImport, Edit] = field(default_factory=dict)
    """Those that may have made one of its edits instead."""

    def may_read(self, variable: str) -> bool:
        """Other than by name through `os.environ`, which is in its script."""
        if self.variables is None or variable.startswith("FRESHSWEEP_"):
            return False
        return not self.binaries or any(_holds(file, variable) for file in self.binaries)


@cache
def _holds(file: str, text: str) -> bool:
    with (
        suppress(OSError, ValueError),
        open(file, "rb") as stream,
        mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as contents,
    ):
        return contents.find(os.fsencode(text) + b"\0") >= 0
    return True


def with_dependents(
    start: Iterable[RecordedImport], among: Iterable[RecordedImport]
) -> set[RecordedImport]:
    users = defaultdict(list)
    for module in among:
        for needed in module.needs:
            users[needed].append(module)
    found = list(start)
    for module in found:
        found += users.pop(module, ())
    return set(found)


def set_by_imports(modules: Iterable[RecordedImport]) -> set[str]:
    steps = (step for module in modules for step in module.script)
    return {step.name for step in steps if isinstance(step, VariableSet)}


def reads_argv(code: CodeType) -> bool:
    """What follows `if __name__ == "__main__"` does not run in an import."""
    if "argv" not in code.co_names:
        return False
    words = (step.argval for step in dis.get_instructions(code) if type(step.argval) is str)
    return next(word for word in words if word in ("argv", "__main__")) == "argv"


class Mentions:
    """Which imports ran code that holds a given name. A set of them is a mask of their numbers."""

    def __init__(self) -> None:
        self._codes: dict[int, tuple[CodeType, int]] = {}
        self._names: defaultdict[str, int] = defaultdict(int)
        self._packages: defaultdict[str, int] = defaultdict(int)

    def add(self, module: RecordedImport, codes: Iterable[CodeType]) -> None:
        for code in codes:
            _, mask = self._codes.get(id(code), (code, 0))
            self._codes[id(code)] = code, mask | 1 << module.number
        for package in module.packages:
            self._packages[package] |= 1 << module.number

    def index(self, packages_by_file: dict[str, str]) -> None:
        for code, mask in self._codes.values():
            self._packages[packages_by_file.get(code.co_filename, "")] |= mask
            texts = [constant for constant in code.co_consts if type(constant) is str]
            modules = (f"modules[{text}]" for text in texts if "modules" in code.co_names)
            for name in {*code.co_names, *texts, *modules}:
                self._names[name] |= mask
        self._codes.clear()

    def readers(self, edit: Edit) -> int:
        """Those that reach the edit's package, and hold every name on the way to it."""
        if edit.is_private or _is_an_import(edit) or is_cosmetic(edit) or edit.is_idle:
            return 0
        site, key = edit.site, edit.key
        names = []
        if site.obj is sys.modules:
            names.append(f"modules[{key}]")
        elif edit.is_of_members and site.package == "torch":  # Its records of what is registered.
            return 0
        elif type(key) is str and (site.reader.named or edit.old is ABSENT):
            names.append(key)
        elif edit.old is ABSENT:  # A new entry of a registry, under a class or a function.
            return 0
        if is_a(site.obj, type) and str(key).startswith("__"):
            names.append(site.obj.__name__)
        return self.reaching(site, names)

    def naming(self, edit: Edit) -> int:
        """Those that hold the name of the attribute that the edit changes, or lies under."""
        name = edit.site.names[-1] if edit.site.names else edit.key
        return self._names.get(name, 0) if type(name) is str else 0

    def reaching(self, site: Site, names: Iterable[str] = ()) -> int:
        mask = 0 if site.is_private else self._packages.get(site.package, 0)
        for name in (*site.names, *names):
            mask &= self._names.get(name, 0)
        return mask


def is_cosmetic(edit: Edit) -> bool:
    """What only describes an object, or a library's wrapper around a method of its own."""
    if type(new := edit.new) is FunctionType and is_a(edit.site.obj, type):
        home = str(new.__globals__.get("__name__")).partition(".")[0]
        return home == edit.site.package and "<locals>" in new.__code__.co_qualname
    return type(edit.key) is str and edit.key in ("__doc__", "__module__")


def _is_an_import(edit: Edit) -> bool:
    """Whether a package has gained a submodule, or a name that it loads on first use."""
    package, new = edit.site.obj, edit.new
    if package is sys.modules:
        return edit.key == "__main__" or (is_a(edit.old, ModuleType) and is_a(new, ModuleType))
    if edit.old is not ABSENT or not is_a(package, ModuleType):
        return edit.old is ABSENT and is_a(new, ModuleType)
    is_lazy = type(package) is not ModuleType
    is_code = is_a(new, (type, FunctionType))
    home = str(getattr(new, "__module__", "")) if is_code else ""
    return is_lazy or is_a(new, ModuleType) or home.partition(".")[0] == edit.site.package


def numbers_in(mask: int) -> Iterator[int]:
    while mask:
        yield (number := mask.bit_length() - 1)
        mask ^= 1 << number
