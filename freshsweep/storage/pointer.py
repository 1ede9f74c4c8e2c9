"""sweep.json, by which a folder finds its study."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from freshsweep.config import Config, locate_config
from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.record import Frozen
from freshsweep.passwords import HIDDEN
from freshsweep.storage import backends
from freshsweep.storage.format import FORMAT, Header, check_format

_DEFAULT = "default"


class Pointer(Frozen):
    """The contents of sweep.json."""

    format: int = FORMAT
    name: str
    storage: str | None
    """"default" for the folder's own database; None for a study in memory. Never a password."""
    config: str | None = None
    """The config file, which may hold the password."""
    id: str | None = None
    """That of the study's header."""


def _read(paths: SweepPaths) -> Pointer | None:
    try:
        return Pointer.model_validate_json(paths.pointer.read_bytes())
    except (OSError, ValueError):
        return None


def name_in(paths: SweepPaths) -> str | None:
    """Of the study that ran in this folder last."""
    return pointer.name if (pointer := _read(paths)) else None


def other_owner(
    paths: SweepPaths, name: str, url: str | None, header: Header | None, config: Config | None
) -> str | None:
    """In words: another stored study, whose trials' files are in this folder."""
    pointer = _read(paths)
    if pointer is None or pointer.storage is None or not paths.trials.exists():
        return None
    has_moved = header is not None and pointer.id in (None, header.id)
    if pointer.name == name and (has_moved or pointer.storage == _stored(paths, url, config)):
        return None
    theirs = backends.sqlite_url(paths.database) if pointer.storage == _DEFAULT else pointer.storage
    if "${" not in theirs and (file := backends.file_of(theirs)) and not file.exists():
        return None
    return f'the study "{pointer.name}" in {theirs}'


def _stored(paths: SweepPaths, url: str | None, config: Config | None) -> str | None:
    if url and backends.file_of(url) == paths.database:
        return _DEFAULT  # The folder can then be moved.
    if config and config.storage and "${" in config.storage:
        return _with_variables_only(config.storage)
    return url and backends.shown(url)


def point_to(
    paths: SweepPaths, name: str, url: str | None, config: Config | None, study_id: str
) -> None:
    source = str(config.source) if config and config.source else None
    pointer = Pointer(name=name, storage=_stored(paths, url, config), config=source, id=study_id)
    text = pointer.model_dump_json(indent=2) + "\n"
    draft = paths.pointer.with_suffix(f".{os.getpid()}")
    try:
        paths.root.mkdir(parents=True, exist_ok=True)
        draft.write_text(text)
        draft.replace(paths.pointer)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise Refused(
            f"The sweep's folder {paths.root} cannot be written: {error.strerror}"
        ) from None


def _with_variables_only(storage: str) -> str:
    """A password that is a variable's name may stay."""
    hidden = backends.shown(storage)
    before, _, after = hidden.partition(HIDDEN)
    password = storage.removeprefix(before).removesuffix(after)
    is_variable = password[:2] + password[-1:] == "${}" and password[2:-1].isidentifier()
    return storage if is_variable else hidden


def follow(paths: SweepPaths, config: Config | None) -> tuple[str, str]:
    """The study's name and its storage's URL."""
    try:
        fields: dict[str, Any] = dict(json.loads(paths.pointer.read_text()))
        check_format(fields.get("format"), f"The sweep in {paths.root}")
        pointer = Pointer.model_validate(fields)
    except (OSError, ValueError, TypeError):
        raise Refused(f"{paths.pointer} cannot be read. The next `run` writes it anew.") from None
    if pointer.storage is None:
        raise Refused(
            f"The study of {paths.root} was kept in memory, so only its logs remain. Give the study"
            " a storage, or call freshsweep.dataframe or write_report in the program that runs it."
        )
    if pointer.storage == _DEFAULT:
        return pointer.name, backends.sqlite_url(paths.database)
    if HIDDEN in pointer.storage:
        with suppress(Refused):
            config = config or (locate_config(pointer.config) if pointer.config else None)
            if config and backends.shown(config.storage or "") == pointer.storage:
                return pointer.name, config.storage_url or ""
    # Without its password, the database's driver looks for one in its usual places.
    storage = pointer.storage.replace(f":{HIDDEN}@", "@").replace(f"={HIDDEN}", "=")
    if "${" not in storage:
        return pointer.name, storage
    root = Path(pointer.config).parent if pointer.config else Path.cwd()
    stand_in = Config.restore({"objective": "a:b", "storage": storage, "root": root})
    return pointer.name, stand_in.storage_url or ""
