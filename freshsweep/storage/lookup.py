"""Finding a sweep's study from its folder or its config file, to read it."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna

from freshsweep.config import Config, load_config
from freshsweep.errors import HIDDEN, Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.record import Frozen
from freshsweep.model.sweep import Direction, Sweep
from freshsweep.storage import backends
from freshsweep.storage.format import FORMAT, Header, check_format, records, study_header
from freshsweep.storage.locks import lock_for
from freshsweep.storage.optuna_compat import check_optuna, storage_of

_DEFAULT = "default"


class Pointer(Frozen):
    """The contents of sweep.json."""

    format: int = FORMAT
    name: str
    storage: str | None
    """"default" for the folder's own database; None for a study in memory. Never a password."""
    config: str | None = None
    """The config file, which may hold the password."""


def point_to(paths: SweepPaths, name: str, url: str | None, config: Config | None) -> None:
    stored = url and backends.shown(url)
    if url and backends.file_of(url) == paths.database:
        stored = _DEFAULT  # The folder can then be moved.
    elif config and config.storage and "${" in config.storage:
        stored = _with_variables_only(config.storage)
    source = str(config.source) if config and config.source else None
    text = Pointer(name=name, storage=stored, config=source).model_dump_json(indent=2) + "\n"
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


@dataclass(frozen=True)
class StoredSweep:
    study: optuna.Study
    folder: Path
    url: str

    @property
    def header(self) -> Header | None:
        return study_header(self.study)

    def read(self) -> Sweep:
        with backends.refusing(self.url):
            alive = lock_for(storage_of(self.study), self.study.study_name).is_taken()
            return describe(self.study, self.folder, self.url, self.header, alive=alive)


def describe(
    study: optuna.Study, folder: Path, url: str | None, header: Header | None, *, alive: bool
) -> Sweep:
    return Sweep(
        name=study.study_name,
        dir=folder,
        storage=url and backends.shown(url),
        directions=directions_of(study),
        records=records(study),
        target=header.target if header else None,
        driver=header.driver if header else None,
        driver_alive=alive,
        resume_command=header.resume_command if header else None,
    )


def directions_of(study: optuna.Study) -> list[Direction]:
    return ["maximize" if way.name == "MAXIMIZE" else "minimize" for way in study.directions]


def find_sweep(place: str | Path) -> StoredSweep:
    """`place` is a sweep's folder, or what `run` was given."""
    check_optuna()
    config = None
    if not os.path.isdir(place):
        if not os.path.exists(place) and ":" not in str(place) and not Path(place).suffix:
            raise Refused(f"There is no sweep at {place}: no such folder or config file.")
        config = load_config(place)
    paths = SweepPaths(config.folder if config else Path(place).absolute())
    if paths.pointer.exists():
        name, url = _follow(paths, config)
    elif config and config.storage_url:
        name, url = config.name, config.storage_url
    else:
        raise Refused(f"There is no sweep in {paths.root}. Start one with `freshsweep run`.")
    storage = backends.open_storage(url, create=False)
    with backends.refusing(url):
        try:
            return StoredSweep(optuna.load_study(study_name=name, storage=storage), paths.root, url)
        except KeyError:
            raise Refused(f'{backends.shown(url)} holds no study named "{name}".') from None


def _follow(paths: SweepPaths, config: Config | None) -> tuple[str, str]:
    try:
        fields: dict[str, Any] = dict(json.loads(paths.pointer.read_text()))
        check_format(fields.get("format"), f"The sweep in {paths.root}")
        pointer = Pointer.model_validate(fields)
    except (OSError, ValueError, TypeError):
        raise Refused(f"{paths.pointer} cannot be read. The next `run` writes it anew.") from None
    if pointer.storage is None:
        raise Refused(
            f"The study of {paths.root} was kept in memory, so only its logs remain. Give the study"
            " a storage, or call freshsweep.records(study) in the program that runs it."
        )
    if pointer.storage == _DEFAULT:
        return pointer.name, backends.sqlite_url(paths.database)
    if HIDDEN in pointer.storage:
        with suppress(Refused):
            config = config or (load_config(pointer.config) if pointer.config else None)
            if config and backends.shown(config.storage or "") == pointer.storage:
                return pointer.name, config.storage_url or ""
    # Without its password, the database's driver looks for one in its usual places.
    storage = pointer.storage.replace(f":{HIDDEN}@", "@").replace(f"={HIDDEN}", "=")
    if "${" not in storage:
        return pointer.name, storage
    root = Path(pointer.config).parent if pointer.config else Path.cwd()
    stand_in = Config.restore({"objective": "a:b", "storage": storage, "root": root})
    return pointer.name, stand_in.storage_url or ""
