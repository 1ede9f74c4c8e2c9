"""What only a running driver knows, kept in the study for `status` on any machine."""

import optuna

from freshsweep.model.record import Frozen
from freshsweep.storage.optuna_compat import system_attrs_of

GLIMPSE = "freshsweep.now"


class Glimpse(Frozen):
    driver_started: float
    memory: dict[int, tuple[int | None, int | None]] = {}
    """Of each running trial: on the host, and on the GPU as nvidia-smi shows it."""
    ends: float | None = None
    """When the run is likely to end, in seconds since the epoch."""


def glimpse_of(study: optuna.Study) -> Glimpse | None:
    stored = system_attrs_of(study).get(GLIMPSE)
    return None if stored is None else Glimpse.model_validate_json(stored)
