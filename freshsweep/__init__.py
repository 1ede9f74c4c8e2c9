"""Hyperparameter sweeps for PyTorch in which no trial is changed by the ones before it."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from freshsweep.api import isolated, optimize, run
    from freshsweep.config import Config, load_config
    from freshsweep.errors import ConfigError, FreshsweepError, Halted, Refused, TrialError
    from freshsweep.model.record import Finding, Memory, Profile, Report, TrialRecord
    from freshsweep.results import dataframe, write_report
    from freshsweep.storage.format import records
    from freshsweep.trials.caching.decorator import cache
    from freshsweep.trials.context import attempt, current_trial, log, report, skip, trial_dir

__all__ = [
    "Config",
    "ConfigError",
    "Finding",
    "FreshsweepError",
    "Halted",
    "Memory",
    "Profile",
    "Refused",
    "Report",
    "TrialError",
    "TrialRecord",
    "attempt",
    "cache",
    "current_trial",
    "dataframe",
    "isolated",
    "load_config",
    "log",
    "optimize",
    "records",
    "report",
    "run",
    "skip",
    "trial_dir",
    "write_report",
]

# Else `torch.cuda.is_available()` starts CUDA, and no trial can be a fork of its caller.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

# Lightest first: a script that calls `report` loads nothing else.
_HOMES = (
    "errors",
    "trials.context",
    "trials.caching.decorator",
    "model.record",
    "config",
    "storage.format",
    "results",
    "api",
)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    for home in _HOMES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"{__name__}.{home}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
