"""Imports libraries while it notes, module by module, what each one reads and changes."""

import _lsprof
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

from freshsweep.audit.heap import readers
from freshsweep.audit.names import is_a, module_of, namespace
from freshsweep.system import processes, procfs, user_code
from freshsweep.workers.forked.hazards import things
from freshsweep.workers.preloading import effects
from freshsweep.workers.preloading.edit_log import EditLog
from freshsweep.workers.preloading.recorded import (
    Mentions,
    RecordedImport,
    reads_argv,
    set_by_imports,
)
from freshsweep.workers.preloading.taps import Taps
from freshsweep.workers.preloading.vetting import Switches, Vetting

# Native functions, by the labels that Python's profiler gives them.
_READS_A_SEED = re.compile(r"'(initial_seed|get_state)' of 'torch|torch\._C\._cuda_getRNG")
_READS_A_SWITCH = re.compile(r"method torch\.\w+>|TensorBase|method torch\._C\._?(get|is)_")
_LOADS_A_BINARY = re.compile(r"_imp\.create_dynamic|_ctypes\.dlopen|_cffi_backend\.load_library")
_REGISTERS_IN_TORCH = re.compile(r"torch\._C\._(dispatch_library|jit_)")
_MAKES_A_FOLDER = "<built-in method posix.mkdir>"
_READS_THE_FOLDER = "<built-in method posix.getcwd>"
_NUMBERS_HYPERLINKS = "rich.style"  # From a random start. Many libraries import it, as we do.
_OWN_CODE = ("<frozen importlib", os.path.join(processes.PACKAGE_PARENT, "freshsweep", ""))


class Recorder:
    """Whatever happens between two starts or ends of modules belongs to the one that then runs."""

    def __init__(self, taps: Taps) -> None:
        self.modules: list[RecordedImport] = []
        self.switches = Switches()
        self.vetting = Vetting(self.switches)
        self.mentions = Mentions()
        self.providers: dict[str, RecordedImport] = {}
        """Who put each name into `sys.modules`."""
        self._taps = taps
        self._running: list[tuple[RecordedImport, Any]] = []
        self._provided: defaultdict[RecordedImport, list[str]] = defaultdict(list)
        self._writers: set[RecordedImport] = set()
        self._listings: dict[RecordedImport, int] = {}  # Where in its script it read `variables`.
        self._binaries = _mapped_files()
        self._filters = list(warnings.filters)
        self._things = things()
        self.log = EditLog()

    def skip(self) -> None:
        """What has changed since the last import is no import's doing."""
        self.log.journal.take()
        self.vetting.objection()
        self._filters = list(warnings.filters)

    def load(self, spec: ModuleSpec, run: Callable[[ModuleSpec], Any]) -> Any:
        importer = self._running[-1][0] if self._running else None
        if importer:
            self._pause()
        else:
            self.skip()
        module = RecordedImport(spec.name, spec.origin, len(self.modules), importer, sys.path[:])
        self.modules.append(module)
        self._running.append((module, _lsprof.Profiler()))
        self.asked_for(spec.name)
        self._resume()
        try:
            loaded = run(spec)
            package, _, child = spec.name.rpartition(".")
            if is_a(sys.modules.get(package), ModuleType):  # Python's next step, and this one's.
                namespace(sys.modules[package])[child] = loaded
            return loaded
        except BaseException:
            module.failed = True
            raise
        finally:
            self._pause(is_last=importer is None)
            self._finish(spec)
            if importer:
                self._need(module)
                self._resume()

    def link(self) -> None:
        """Once all is imported, and before it is undone."""
        files = ((user_code.module_file(sys.modules[name]), name) for name in list(sys.modules))
        self.mentions.index({file: name.partition(".")[0] for file, name in files if file})
        changing = set_by_imports(self.modules)  # These are compared at the very step.
        for module, position in self._listings.items():
            names = filter(module.may_read, changing)
            reads = [effects.VariableRead(n, (module.variables or {}).get(n)) for n in names]
            module.script[position:position] = reads
        self.log.link(self.modules, self.mentions)

    # What the taps tell.

    def asked_for(self, name: str) -> None:
        parts = name.split(".")
        self._running[-1][0].packages.add(parts[0])
        for length in range(1, len(parts) + 1):
            if provider := self.providers.get(".".join(parts[:length])):
                self._need(provider)

    def note(self, effect: effects.Effect) -> None:
        module = self._running[-1][0]
        if not (isinstance(effect, effects.VariableRead) and module.variables):  # It read them all.
            module.script.append(effect)

    def read_all_variables(self) -> None:
        module = self._running[-1][0]
        if module.variables is None:
            self._read_variables(module)

    def _read_variables(self, module: RecordedImport) -> None:
        module.variables = dict(os.environ)
        self._listings[module] = len(module.script)

    def wrote_a_file(self) -> None:
        self._writers.add(self._running[-1][0])

    def _need(self, needed: RecordedImport) -> None:
        module = self._running[-1][0]
        if needed is not module and needed not in module.needs:
            module.needs.add(needed)
            module.script.append(needed)

    def _resume(self) -> None:
        self._taps.listener = self
        self._running[-1][1].enable()

    def _pause(self, *, is_last: bool = False) -> None:
        module, profiler = self._running[-1]
        profiler.disable()
        self._taps.listener = None
        for edit in self.log.close_stretch(module, is_last=is_last):
            if edit.site.obj is sys.modules and edit.new is readers.ABSENT:
                self.providers.pop(edit.key, None)
            elif edit.site.obj is sys.modules:
                self.providers[edit.key] = module
                self._provided[module].append(edit.key)
            elif edit.site.reader is readers.FUNCTION:
                module.refusal = f"changes torch's {'.'.join(edit.site.names)} in place"
        if not readers.identical(filters := list(warnings.filters), self._filters):
            module.script.append(effects.Filtered(self._filters, filters))
            self._filters = filters

    def _finish(self, spec: ModuleSpec) -> None:
        module, profiler = self._running[-1]
        own = [sys.modules[name] for name in self._provided[module] if name in sys.modules]
        for name in {_home(value) for one in own for value in _globals(one)}:
            if provider := self.providers.get(name):  # A lazy package hands it out unasked.
                self._need(provider)
        self._running.pop()
        self.log.journal.maker = module
        self.log.journal.add_modules(own)
        called = [entry.code for entry in profiler.getstats()]
        codes = [
            c for c in called if type(c) is CodeType and not c.co_filename.startswith(_OWN_CODE)
        ]
        self.mentions.add(module, codes)
        if any(map(reads_argv, codes)):
            module.argv = sys.argv[:]
        self._judge_calls(module, "\n".join(call for call in called if type(call) is str), spec)
        self._vet(module, spec)

    def _vet(self, module: RecordedImport, spec: ModuleSpec) -> None:
        """What its importer did just before counts too: refusing this refuses the importer."""
        if module.name == _NUMBERS_HYPERLINKS and self.vetting.excuse_one_word():
            module.script.append(effects.WordDrawn())
        had, self._things = self._things, things()
        objection = self.vetting.objection()
        hazard = self.vetting.new_hazard() if self._things - had else None
        module.refusal = module.refusal or objection or hazard
        if user_code.is_user_file(spec.origin or ""):
            module.refusal = "is your own code"

    def _judge_calls(self, module: RecordedImport, calls: str, spec: ModuleSpec) -> None:
        if _READS_A_SEED.search(calls):
            module.refusal = module.refusal or "reads the state of a random generator"
        if _READS_A_SWITCH.search(calls):
            module.switches = self.switches.read()
        if _READS_THE_FOLDER in calls:
            module.folder = os.getcwd()
        if _REGISTERS_IN_TORCH.search(calls):
            module.is_repeatable = False
        if _LOADS_A_BINARY.search(calls) or isinstance(spec.loader, ExtensionFileLoader):
            known, self._binaries = self._binaries, _mapped_files()
            module.is_repeatable = False
            if module.variables is None:
                own = {spec.origin} if isinstance(spec.loader, ExtensionFileLoader) else set()
                module.binaries = tuple(filter(None, self._binaries - known | own))
                if module.binaries:
                    self._read_variables(module)
        if module in self._writers or _MAKES_A_FOLDER in calls:
            # Its handlers may delete what every trial uses, so they stay the template's.
            module.script = [e for e in module.script if not isinstance(e, effects.ExitHandler)]


def _mapped_files() -> set[str]:
    return {region.name for region in procfs.mapped_regions() if "x" in region.permissions}


def _globals(module: object) -> list[object]:
    return list(namespace(module).values()) if is_a(module, ModuleType) else []


def _home(value: Any) -> str:
    if type(value) is FunctionType:
        return str(value.__module__)
    if is_a(value, ModuleType):
        return str(namespace(value).get("__name__"))
    return module_of(value) if is_a(value, type) else ""
