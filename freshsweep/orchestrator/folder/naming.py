"""Which folder a study gets when it is handed to `optimize`."""

from pathlib import Path

import optuna

from freshsweep.config import Settings
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Observer
from freshsweep.storage import backends, pointer
from freshsweep.storage.format import study_header
from freshsweep.storage.optuna_compat import storage_of
from freshsweep.system import user_code


def folder_for(study: optuna.Study, settings: Settings, observer: Observer) -> Path:
    """A program may well give several studies one name, or one `dir`."""
    name, url = study.study_name, backends.url_of(storage_of(study))
    usual = settings.dir or Path.cwd() / "sweeps" / _folder_name(name)
    mark = user_code.digest(repr((name, url and backends.shown(url))).encode())[:6]
    own = (settings.dir or usual.parent) / f"{_folder_name(name)}-{mark}"
    if SweepPaths(own).pointer.exists():
        return own
    with backends.refusing(url or "of the study"):
        owner = pointer.other_owner(SweepPaths(usual), name, url, study_header(study), None)
    if owner:
        observer.note(f"The folder {usual} belongs to {owner}, so this study's files go to {own}.")
    return own if owner else usual


def _folder_name(name: str) -> str:
    plain = "".join(c if c.isprintable() and c != "/" else "_" for c in name)[:60]
    return plain if plain.strip(". ") else "sweep"
