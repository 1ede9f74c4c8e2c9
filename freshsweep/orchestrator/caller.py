"""How the state of the program that has called `optimize` reaches its trials."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna

from freshsweep.config import Settings
from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.orchestrator.pool.ray.client import RayPool
from freshsweep.system import open_files
from freshsweep.trials.function import uses
from freshsweep.trials.function.importing import Objective
from freshsweep.trials.shipping.parcel import ship
from freshsweep.wire.messages import FromCaller, Inherited
from freshsweep.workers.snapshot.forking import snapshot
from freshsweep.workers.snapshot.obstacles import first_obstacle


@contextmanager
def offered(
    objective: Objective,
    study: optuna.Study,
    settings: Settings,
    pool: RayPool,
    folder: Path,
    note: Callable[[str], None],
    *,
    inherit: bool,
) -> Iterator[FromCaller]:
    """By a fork where that is safe, and otherwise by pickle."""
    if not callable(objective):
        raise Refused(f"The objective must be callable, and {type(objective).__name__} is not.")
    open_files.flush_files()  # Every fork would write it again.
    if not inherit:
        yield ship(objective, study, "inherit is false")
    elif reason := _why_no_fork(objective, settings, pool):
        shipped = ship(objective, study, reason)
        note(
            f"Trials do not start as forks of this program, because {reason}. They get a copy of"
            " what the objective uses, and of the settings that your code makes; anything else"
            " that the program has changed in a library does not reach them."
        )
        yield shipped
    else:
        with snapshot(objective, study, pool.local_variables, SweepPaths(folder).import_log) as at:
            yield Inherited(**vars(uses.describe(objective)), address=at)


def _why_no_fork(objective: Objective, settings: Settings, pool: RayPool) -> str | None:
    if pool.is_cluster:
        return "they run on a Ray cluster"
    return first_obstacle(objective, settings)
