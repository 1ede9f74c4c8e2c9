"""`dataframe` and `write_report`: what `export` and `report` give, from a study in hand."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING

import optuna

from freshsweep import passwords
from freshsweep.model.sweep import Sweep
from freshsweep.storage import backends, lookup

if TYPE_CHECKING:
    import pandas


def dataframe(study: optuna.Study, *, steps: bool = False) -> pandas.DataFrame:
    """One row for each trial, with the columns of `freshsweep export --format csv`.

    With `steps`, one row for each value that a trial reported or logged.
    """
    if importlib.util.find_spec("pandas") is None:
        needs = "freshsweep.dataframe() needs pandas; run: pip install pandas"
        raise ModuleNotFoundError(needs, name="pandas")
    from freshsweep.views.frame import to_frame

    sweep = _read(study)
    return to_frame(sweep.records, sweep.metric_names, steps=steps)


def write_report(study: optuna.Study, path: str | os.PathLike[str]) -> None:
    """Write the page of `freshsweep report`, for a study in any storage or in memory."""
    from freshsweep.views.page import report

    sweep = _read(study)
    database = backends.file_of(lookup.url_behind(study) or "")
    report.write_report(sweep, Path(path).expanduser(), database)


def _read(study: optuna.Study) -> Sweep:
    if not isinstance(study, optuna.Study):
        raise TypeError(f"The first argument must be an optuna.Study, not {type(study).__name__}.")
    passwords.known()  # Those of the environment are hidden too.
    return lookup.read_study(study)
