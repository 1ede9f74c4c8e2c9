"""An unnamed study in memory leaves no folder behind, unless its trials wrote something."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
from optuna.storages import InMemoryStorage

from freshsweep.config import Settings
from freshsweep.model.paths import SweepPaths
from freshsweep.storage.format import KEY, records, study_header
from freshsweep.storage.optuna_compat import storage_of, study_id
from freshsweep.system.trial_files import TrialFiles

_OPTUNAS_NAME = re.compile(r"no-name-[0-9a-f-]{36}")


@contextmanager
def removed_if_blank(study: optuna.Study, folder: Path, settings: Settings) -> Iterator[None]:
    """Around all that may make the folder. Only what was made inside is removed."""
    is_temporary = settings.dir is None and _is_temporary(study) and not folder.exists()
    is_temporary = is_temporary and not any(record.log for record in records(study))
    made = [folder] if folder.parent.exists() else [folder, folder.parent]
    try:
        yield
    finally:
        with suppress(OSError):
            if is_temporary and _is_temporary(study):
                _remove(study, folder, made)


def _is_temporary(study: optuna.Study) -> bool:
    """Not while another call runs the study, whose storage is then a mirror."""
    is_unnamed = _OPTUNAS_NAME.fullmatch(study.study_name) is not None
    return is_unnamed and isinstance(storage_of(study), InMemoryStorage)


def _remove(study: optuna.Study, folder: Path, made: list[Path]) -> None:
    if (paths := _blank_contents(study, folder)) is None:
        return
    if header := study_header(study):
        stored = header.model_copy(update={"logs_removed": time.time()}).model_dump_json()
        storage_of(study).set_study_system_attr(study_id(study), KEY, stored)
    for path in (*sorted(paths, reverse=True), *made):
        if path.is_dir():
            path.rmdir()  # It fails on whatever has arrived since, such as another study's folder.
        else:
            path.unlink()


def _blank_contents(study: optuna.Study, folder: Path) -> list[Path] | None:
    """All that is in the folder, or None if any of it is worth keeping."""
    paths, trials = SweepPaths(folder), records(study)
    ours = {paths.pointer, paths.late_imports, paths.driver_log, Path(f"{paths.driver_log}.1")}
    # The messages about an import that hangs or fails point to its log.
    is_past_import = any(trial.outcome and trial.log for trial in trials)
    if paths.import_log.exists() and (is_past_import or not paths.import_log.stat().st_size):
        ours.add(paths.import_log)
    for trial in trials:
        files = TrialFiles(folder, trial.number)
        if files.log.exists() and files.has_output(trial.error):
            return None
        ours.add(files.log)
    found = []
    for path in folder.rglob("*"):
        if path.is_symlink() or not (path in ours or path.is_dir()):
            return None
        found.append(path)
    return found
