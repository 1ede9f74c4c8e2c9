"""A head start for the first template: it imports torch while the study opens and Ray starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from freshsweep.config import Settings
from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.orchestrator.pool.environment import TrialEnvironment, cluster_of
from freshsweep.system.machine import local_gpus
from freshsweep.workers.supervisor.handles import head_start


@contextmanager
def early_template(settings: Settings, ranks: int | None, folder: Path) -> Iterator[str | None]:
    """Its address; None where trials will run on a cluster."""
    if cluster_of(settings)[0] is not None:
        yield None
        return
    local_gpus(settings.gpus)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"The sweep's folder {folder} cannot be made: {error.strerror}") from None
    env = TrialEnvironment.of_driver(settings, ranks, local=True).on_node({})
    with head_start(env, SweepPaths(folder).import_log) as address:
        yield address
