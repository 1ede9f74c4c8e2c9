"""A SQLite file on a network's file system: the warning, and the study's way into a journal."""

import shlex
from collections.abc import Callable
from pathlib import Path

import optuna
from optuna.storages import BaseStorage

from freshsweep.config import Config
from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.storage import backends, journals, optuna_compat, pointer
from freshsweep.storage.format import study_header
from freshsweep.storage.held import holding
from freshsweep.storage.locking.local_locks import FileLock
from freshsweep.storage.outages.patience import Patience
from freshsweep.system.machine import mount_of

_NETWORK_FILE_SYSTEMS = {
    **dict.fromkeys(("nfs", "nfs4"), "NFS"),
    **dict.fromkeys(("cifs", "smb3"), "SMB"),
    **dict.fromkeys(("ceph", "fuse.ceph", "fuse.ceph-fuse"), "CephFS"),
    "afs": "AFS",
    "beegfs": "BeeGFS",
    "fuse.glusterfs": "GlusterFS",
    "fuse.juicefs": "JuiceFS",
    "fuse.sshfs": "SSHFS",
    "gpfs": "GPFS",
    "lustre": "Lustre",
    "panfs": "PanFS",
    "wekafs": "WekaFS",
}


def _on_the_network(url: str | None) -> tuple[Path, str] | None:
    """A SQLite storage's file, and the name of its file system."""
    if url and url.startswith("sqlite") and (file := backends.file_of(url)):
        kind = _NETWORK_FILE_SYSTEMS.get(mount_of(file.resolve())[0])
        return (file, kind) if kind else None
    return None


def warning_about(url: str | None, config: Config | None) -> str | None:
    """There is no config where the caller has opened the storage."""
    if not (found := _on_the_network(url)):
        return None
    file, kind = found
    if config:
        key = shlex.quote(f"storage={backends.JOURNAL}{config.folder / 'study.journal'}")
        fix = f"Run the sweep with {key} from now on; its trials so far are then copied there."
    else:
        fix = "Use a JournalStorage there; optuna.copy_study takes the trials so far into it."
    return (
        f"The database {file} is on {kind}, where SQLite is slow, and can be damaged if a lock"
        f" fails. {fix}"
    )


def move_if_asked(config: Config, pause: Callable[[str], None]) -> str | None:
    """Do what the warning has promised, if the config names a new journal. Says what was done."""
    paths, url, name = SweepPaths(config.folder), config.storage_url or "", config.name
    journal = backends.file_of(url) if url.startswith(backends.JOURNAL) else None
    if not journal or journal.exists() or pointer.name_in(paths) != name:
        return None
    try:
        _, old_url = pointer.follow(paths, config)
    except Refused:  # The folder leads to no study, so there is none to copy.
        return None
    if not (found := _on_the_network(old_url)) or not (file := found[0]).exists():
        return None
    with backends.refusing(old_url):
        old = backends.connect(old_url, create=False)
        with holding(FileLock(file, name), name, lambda: old, Patience(old, pause)):
            is_there = name in optuna.get_all_study_names(old)
            header = study_header(optuna.Study(name, old)) if is_there else None
            if not (header and header.id):  # Every run that has warned has left one.
                return None
            _copy(name, old, journal)
            pointer.point_to(paths, name, url, config, header.id)
            if file == paths.database:  # A run without the key would resume from this older state.
                file = file.replace(file.with_suffix(".db.old"))
    return f"The study has been copied to {journal}. This sweep no longer needs {file}."


def _copy(name: str, source: BaseStorage, journal: Path) -> None:
    """Through a draft, so that a copy which was cut short never passes for the study."""
    draft = journal.with_name(f"{journal.name}.draft")
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    with optuna_compat.quiet_optuna():
        target = journals.open_journal(draft)
        optuna.copy_study(from_study_name=name, from_storage=source, to_storage=target)
    draft.replace(journal)
