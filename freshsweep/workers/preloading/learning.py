"""In a new template: import the libraries, and then put the process back as it was."""

import gc
import importlib
import itertools
import os
import sys
import warnings
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace

from freshsweep.wire.imports import LateImport, Preload, Preloaded
from freshsweep.workers.forked import warmup
from freshsweep.workers.preloading import effects
from freshsweep.workers.preloading.late import LateImports
from freshsweep.workers.preloading.recorded import RecordedImport, set_by_imports, with_dependents
from freshsweep.workers.preloading.recorder import Recorder
from freshsweep.workers.preloading.shelf import Shelf
from freshsweep.workers.preloading.taps import Taps


def learn(order: Preload, hook: LateImports) -> tuple[Preloaded, dict[int, int]]:
    """With the offsets of the files that the libraries keep open."""
    gc.disable()
    # What the imports set in context variables, such as NumPy's error state, ends with the copy.
    answer, recorder = copy_context().run(_record, order, hook)
    for name, reason in answer.reasons.items():
        print(f"freshsweep: {name} is not preloaded, because it {reason}.", file=sys.stderr)
    if not answer.reasons:
        for module, name in itertools.product(recorder.modules, order.variables):
            module.may_read(name)  # It searches files, and remembers the answer for every worker.
        recorder.skip()
        hook.shelf = Shelf(recorder)
    gc.freeze()
    gc.enable()
    return answer, recorder.vetting.watch.offsets()


def _record(order: Preload, hook: LateImports) -> tuple[Preloaded, Recorder]:
    own = LateImport("", tuple(sys.path), {}, tuple(sys.argv))
    variables, filters = dict(os.environ), list(warnings.filters)
    causes: dict[RecordedImport, LateImport] = {}
    with (taps := Taps()).installed():
        recorder = Recorder(taps)
        with hook.recording(recorder.load):
            for late in order.imports:
                earlier, before = len(recorder.modules), dict(os.environ)
                _imitate(late, before)
                with suppress(BaseException):  # The trial meets the same error.
                    importlib.import_module(late.name)
                modules = recorder.modules[earlier:]
                causes |= dict.fromkeys(modules, _trimmed(late, modules, before))
                _keep_only_set_variables(modules, before)
            warmup.hash_compilers()
    for module in recorder.modules:
        if module.name in order.refused:
            module.refusal = order.refused[module.name]
        elif module.failed and module.importer is None:
            module.refusal = "cannot be imported"
    reasons = {module.name: module.refusal for module in recorder.modules if module.refusal}
    if not reasons and (hazard := recorder.vetting.new_hazard()):
        return Preloaded((), {"a library": hazard}), recorder
    if not reasons:
        recorder.link()
        recorder.log.undo()
        _imitate(own, variables)
        effects.set_filters(filters)
    return Preloaded(_shareable(causes), reasons), recorder


def _imitate(late: LateImport, variables: dict[str, str]) -> None:
    sys.path[:] = late.path
    sys.argv[:] = late.argv or sys.argv
    wanted = variables | late.variables
    for name in wanted.keys() | os.environ.keys():
        effects.set_variable(name, wanted.get(name))


def _keep_only_set_variables(modules: list[RecordedImport], before: dict[str, str]) -> None:
    """The next import starts from the template's variables, and those that imports have set."""
    for name in (before.keys() | os.environ.keys()) - set_by_imports(modules):
        effects.set_variable(name, before.get(name))


def _trimmed(late: LateImport, modules: list[RecordedImport], before: dict[str, str]) -> LateImport:
    """Without the variables and arguments that make no difference to it."""
    steps = [step for module in modules for step in module.script]
    read = {step.name for step in steps if isinstance(step, effects.VariableRead)}
    variables = {
        name: value
        for name, value in late.variables.items()
        if value != before.get(name) and (name in read or any(m.may_read(name) for m in modules))
    }
    argv = late.argv if any(module.argv is not None for module in modules) else ()
    return replace(late, variables=variables, argv=argv)


def _shareable(causes: dict[RecordedImport, LateImport]) -> tuple[LateImport, ...]:
    """The outermost imports that do not depend on a refused module."""
    unusable = with_dependents([module for module in causes if module.refusal], causes)
    unusable |= {module for module in causes if module.failed and module.importer in unusable}
    return tuple(
        replace(late, name=module.name)
        for module, late in causes.items()
        if module not in unusable and (module.importer is None or module.importer in unusable)
    )
