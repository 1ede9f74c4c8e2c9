"""Learning what a fork changes by itself, through the handlers that libraries register for it."""

from __future__ import annotations

import json
import os
import signal
import threading
from contextlib import suppress

import torch

from freshsweep.audit.heap.graph import Graph

_PATIENCE_S = 20


def paths(graph: Graph) -> frozenset[str]:
    """The paths of these changes. Finding them once spares every worker a comparison."""
    if threading.active_count() > 1 or torch.cuda.is_initialized():
        return frozenset()  # This process can't be a template.
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_PATIENCE_S)
            found = [change.path for place in graph.suspects(True) for change in place.changes()]
            with open(writer, "w") as pipe:
                json.dump(found, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        answer = pipe.read()
    with suppress(ChildProcessError):  # The user's import may have set SIGCHLD to be ignored.
        os.waitpid(pid, 0)
    return frozenset(json.loads(answer))
