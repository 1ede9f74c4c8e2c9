"""What a template offers its trials beyond a worker, at each point in the life of both."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from freshsweep.system import kept_code, node_store, procfs, user_code
from freshsweep.trials import nesting, siblings
from freshsweep.trials.caching import scope
from freshsweep.trials.pools import inheritance, interception
from freshsweep.trials.shipping.pickling import ScriptUnpickler
from freshsweep.wire.plan import Command, Plan


def install(plan: Plan) -> None:
    """In the template, before anything watches the user's import."""
    siblings.detach()
    _kept_code(plan).install()
    if os.pathsep not in (site := str(plan.code_copy / kept_code.SITE)):
        entries = filter(None, (site, os.environ.get("PYTHONPATH")))
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)
    _extend_path(plan)
    ScriptUnpickler.moved = plan.moved
    folder = node_store.folder_of(plan.run_id, os.environ)
    node_store.hold(folder)  # Until the template ends.
    is_command = isinstance(plan.objective, Command)
    scope.install(scope.CacheScope(folder, plan.seed, is_command, bool(plan.ranks), sys.prefix))
    importlib.import_module("freshsweep.trials.caching.obtaining")  # So that no trial has to.
    nesting.enter_sweep(plan.dir, runs_a_function=not is_command)
    if plan.settings.preload:
        interception.install()


def _extend_path(plan: Plan) -> None:
    """A process reads PYTHONPATH only as it starts, and `cwd` must not hide the objective."""
    sys.path[1:1] = [entry for entry in map(str, plan.python_path) if entry not in sys.path]
    if plan.home and isinstance(plan.objective, str):
        sys.path.insert(0, str(plan.home))


def loaded_code(plan: Plan) -> dict[str, str | None]:
    """The hash of each of the user's files that this process has run."""
    sources = {path: _kept_code(plan).copy_of(path) or path for path in kept_code.LOADED}
    digests = user_code.digests(sources.values())
    return {path: digests[source] for path, source in sources.items()}


def _kept_code(plan: Plan) -> kept_code.KeptCode:
    return kept_code.KeptCode(str(plan.code_copy), user_code.is_user_path)


@contextmanager
def importing() -> Iterator[None]:
    """In the template, around the user's import."""
    with inheritance.watching_import():
        yield


def enter_worker(address: str, worker_pid: int) -> None:
    """In a new worker, and in each of its siblings."""
    procfs.set_oom_score(procfs.FIRST_TO_GO)  # Its death ends one attempt; any other's, many.
    siblings.attach(address, worker_pid)
    inheritance.note_variables()
