"""What a template offers its trials beyond a worker, at each point in the life of both."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from freshsweep.system import node_store
from freshsweep.trials import siblings
from freshsweep.trials.caching import scope
from freshsweep.trials.pools import inheritance, interception
from freshsweep.wire.messages import Command, Plan


def install(plan: Plan) -> None:
    """In the template, before anything watches the user's import."""
    siblings.detach()
    folder = node_store.folder_of(plan.run_id, os.environ)
    node_store.hold(folder)  # Until the template ends.
    is_command = isinstance(plan.objective, Command)
    scope.install(scope.CacheScope(folder, plan.seed, is_command, bool(plan.ranks), sys.prefix))
    importlib.import_module("freshsweep.trials.caching.obtaining")  # So that no trial has to.
    if plan.settings.preload:
        interception.install()


@contextmanager
def importing() -> Iterator[None]:
    """In the template, around the user's import."""
    with inheritance.watching_import():
        yield


def enter_worker(address: str, worker_pid: int) -> None:
    """In a new worker, and in each of its siblings."""
    siblings.attach(address, worker_pid)
    inheritance.note_variables()
