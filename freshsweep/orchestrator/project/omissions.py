"""What is not sent unless `ship` names it."""

import os
import re
from contextlib import suppress
from enum import Enum
from pathlib import Path

from freshsweep.model.paths import SweepPaths


class Omission(Enum):
    """Why a path was left out. The value follows "because"."""

    BY_SHIP = "`ship` leaves it"
    UNREADABLE = "it cannot be read"
    SECRETS = "it may hold secrets"
    ENVIRONMENT = "it is a Python environment"
    HISTORY = "it is a repository's history"
    SWEEP = "it belongs to a sweep"
    STUDY = "it is a study's database"
    OF_HOME = "it is a hidden file of your home folder"
    CACHE = "it is a cache"


_SECRETS = re.compile(
    r".*\.env|\.env[._-](?!example$|sample$|template$).*|\.envrc"
    r"|\.(netrc|pypirc|pgpass|git-credentials|ssh|aws|gnupg|kube|ray)"
)
_HISTORY = (".git", ".hg", ".svn", ".jj")
_CACHES = ("__pycache__", ".ipynb_checkpoints")
_OF_AN_ENVIRONMENT = ("bin", "include", "lib", "lib64", "share", "pyvenv.cfg", "conda-meta")
_OF_A_DATABASE = re.compile(r"(-wal|-shm|-journal|\.lock|\.\w+\.driver)$")
_SQLITE_PAGE = 512
_SCHEMA_BYTES = 1 << 18
_NAMES = SweepPaths(Path())
_OF_A_SWEEP = {
    getattr(_NAMES, name).name for name, one in vars(SweepPaths).items() if type(one) is property
}


def omission_of(path: str, *, is_folder: bool) -> Omission | None:
    folder, name = os.path.split(path)
    if is_folder and _is_environment(path):
        return Omission.ENVIRONMENT
    if _SECRETS.fullmatch(name):
        return Omission.SECRETS
    if name in _HISTORY:
        return Omission.HISTORY
    if name in _CACHES or (is_folder and os.path.exists(f"{path}/CACHEDIR.TAG")):
        return Omission.CACHE
    if is_folder and _is_a_sweeps(path):
        return Omission.SWEEP
    if not is_folder and _is_a_study(_OF_A_DATABASE.sub("", path)):
        return Omission.STUDY
    if name.startswith(".") and folder == os.path.realpath(os.path.expanduser("~")):
        return Omission.OF_HOME
    return None


def omission_in_working_folder(path: str) -> Omission | None:
    """That folder may be an environment or a sweep's itself, as after `python -m venv .`."""
    folder, name = os.path.split(path)
    if name in _OF_AN_ENVIRONMENT and _is_environment(folder):
        return Omission.ENVIRONMENT
    is_sweeps = name in _OF_A_SWEEP or name.startswith(_NAMES.code_copy("").name)
    return Omission.SWEEP if is_sweeps and _is_a_sweeps(folder) else None


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))


def _is_a_sweeps(folder: str) -> bool:
    """A config of the user's may be called sweep.json too."""
    paths = SweepPaths(Path(folder))
    others = (paths.driver_log, paths.trials, paths.database)
    return os.path.exists(paths.pointer) and any(map(os.path.exists, others))


def _is_a_study(file: str) -> bool:
    """In SQLite or in a journal. Any other database is the user's data."""
    with suppress(OSError):
        is_likely = file.endswith((".log", ".journal", ".jsonl"))
        if (is_likely or os.path.getsize(file) % _SQLITE_PAGE == 0) and os.path.isfile(file):
            with open(file, "rb") as opened:
                if (start := opened.read(16)).startswith(b"SQLite format 3"):
                    return b"study_directions" in opened.read(_SCHEMA_BYTES)
                return start.startswith(b'{"op_code":')
    return False
