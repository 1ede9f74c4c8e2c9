"""What a template offers its trials beyond a worker, at each point in the life of both."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from freshsweep.system import node_store
from freshsweep.trials import siblings
from freshsweep.wire.messages import Plan


@contextmanager
def importing() -> Iterator[None]:
    """In the template, around the user's import, which belongs to no worker."""
    siblings.detach()
    yield


def install(plan: Plan) -> None:
    """In the template, before anything watches the user's import."""
    node_store.hold(node_store.folder_of(plan.run_id, os.environ))  # Until the template ends.


def enter_worker(address: str, worker_pid: int) -> None:
    """In a new worker, and in each of its siblings."""
    siblings.attach(address, worker_pid)
