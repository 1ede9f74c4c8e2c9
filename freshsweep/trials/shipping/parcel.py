"""The objective and the state that it relies on: packed by the caller, unpacked by a template."""

import importlib
import io
import linecache
import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

import optuna

from freshsweep.errors import Refused
from freshsweep.system.torch_switches import apply_flags, read_flags
from freshsweep.trials.function import uses
from freshsweep.trials.function.importing import Objective
from freshsweep.trials.shipping.library_state import apply_setup, read_setup
from freshsweep.trials.shipping.pickling import ScriptPickler, ScriptUnpickler, pickled
from freshsweep.trials.shipping.python_settings import python_settings
from freshsweep.trials.shipping.setup_lines import imported_for_effect
from freshsweep.trials.shipping.user_globals import Restorer, read_globals
from freshsweep.wire.plan import Shipped


def ship(objective: Objective, study: optuna.Study, reason: str) -> Shipped:
    """`reason` says why the trials cannot be forks of this process."""
    buffer = io.BytesIO()
    pickler = ScriptPickler(buffer, study)
    cells = {code.co_filename for code in uses.codes_without_a_file(objective)}
    sources = {name: linecache.getlines(name) for name in cells}
    settings = [(name, _pickled(call, study)) for name, call in python_settings()]
    try:
        pickler.dump((read_globals(study), sources, imported_for_effect()))
        pickler.dump(objective)
        pickler.dump(({obj.__name__: obj for obj in pickler.defined_in_main}, read_flags()))
    except Exception as error:
        raise Refused(
            f"The objective cannot be sent to a worker, because {_culprit(objective, study)}"
            f" cannot be pickled ({error}). Create it inside the objective. It has to be sent,"
            f" because {reason}."
        ) from None
    pickler.dump((read_setup(study), settings))
    main_file = getattr(sys.modules["__main__"], "__file__", None)
    path = tuple(os.path.abspath(entry) for entry in sys.path)
    described = vars(uses.describe(objective))
    return Shipped(
        **described,
        payload=buffer.getvalue(),
        sys_path=path,
        main_file=main_file,
        argv=tuple(sys.argv),
    )


def unpack(shipped: Shipped, study: optuna.Study) -> tuple[Objective, list[str]]:
    """The objective, and warnings of what could not be carried."""
    sys.path[:0] = [entry for entry in shipped.sys_path if entry not in sys.path]
    sys.argv[:] = shipped.argv
    main = sys.modules["__main__"] = ModuleType("__main__")
    if shipped.main_file:
        main.__file__ = shipped.main_file
    unpickler = ScriptUnpickler(shipped.payload, study)
    user_globals, sources, plugins = unpickler.load()
    sys.meta_path.insert(0, restorer := Restorer(user_globals, study))
    for name, lines in sources.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    for plugin in plugins:
        with suppress(ImportError):
            importlib.import_module(plugin)
    objective = unpickler.load()
    defined_in_main, (flags, doubts) = unpickler.load()
    vars(main).update(defined_in_main)  # So that pickle, and with it torch.save, finds them.
    apply_flags(flags, doubts)
    setup, settings = unpickler.load()
    doubts += apply_setup(setup, study)
    for name, setting in settings:
        with doubts.on_failure(f"The trials do not get {name}"):
            call = setting if isinstance(setting, str) else ScriptUnpickler(setting, study).load()
            if isinstance(call, str):
                raise TypeError(call)
            call()
    return objective, restorer.warnings + doubts


def _pickled(value: Any, study: optuna.Study) -> bytes | str:
    """Text says why it cannot be."""
    try:
        return pickled(value, study)
    except Exception as error:
        return str(error)


def _culprit(objective: Objective, study: optuna.Study) -> str:
    """Follow names from the objective down to the innermost thing that pickle rejects."""
    trail: list[str] = []
    current: Any = objective
    seen = {id(current)}

    def fails(part: tuple[str, Any]) -> bool:
        return id(part[1]) not in seen and isinstance(_pickled(part[1], study), str)

    while found := next(filter(fails, uses.parts(current)), None):
        name, current = found
        seen.add(id(current))
        trail.append(name)
    return f"`{'.'.join(trail).replace('.[', '[')}`" if trail else "it"
