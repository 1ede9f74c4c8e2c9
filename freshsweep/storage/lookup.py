"""Reading a sweep, given its folder, its config file or its study."""

import os
from dataclasses import dataclass
from pathlib import Path

import optuna

from freshsweep.config import locate_config
from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Direction, Sweep, SweepFacts, SweepOutline, TrialSource
from freshsweep.storage import backends, pointer
from freshsweep.storage.format import Header, records, study_header
from freshsweep.storage.locking.locks import lock_for
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import check_optuna, storage_of
from freshsweep.storage.trial_sources import source_of


@dataclass(frozen=True)
class StoredSweep:
    study: optuna.Study
    folder: Path
    url: str

    @property
    def header(self) -> Header | None:
        return study_header(self.study)

    @property
    def trials(self) -> TrialSource:
        return source_of(self.study, self.url)

    def facts(self) -> SweepFacts:
        with backends.refusing(self.url):
            alive = lock_for(storage_of(self.study), self.study.study_name).is_taken()
            return _facts(self.study, self.folder, self.url, self.header, alive)

    def outline(self) -> SweepOutline:
        facts, source = self.facts(), self.trials
        return SweepOutline(**vars(facts), records=source.outlines(), source=source)

    def read(self) -> Sweep:
        with backends.refusing(self.url):
            return Sweep(**vars(self.facts()), records=records(self.study))


def describe(
    study: optuna.Study, folder: Path | None, url: str | None, header: Header | None, *, alive: bool
) -> Sweep:
    return Sweep(**vars(_facts(study, folder, url, header, alive)), records=records(study))


def read_study(study: optuna.Study) -> Sweep:
    """Any study, also while this process runs it."""
    check_optuna()
    storage, url, name = storage_of(study), url_behind(study), study.study_name
    with backends.refusing(url or "of the study"):
        header = study_header(study)
        alive = isinstance(storage, Mirror) or lock_for(storage, name).is_taken()
        database = backends.file_of(url or "")
        places = [database and database.parent, header and header.folder]
        folders = (Path(place) for place in places if isinstance(place, Path | str))
        folder = next((one for one in folders if pointer.name_in(SweepPaths(one)) == name), None)
        return describe(study, folder, url, header, alive=alive)


def url_behind(study: optuna.Study) -> str | None:
    storage = storage_of(study)
    return backends.url_of(storage.held.storage if isinstance(storage, Mirror) else storage)


def _facts(
    study: optuna.Study, folder: Path | None, url: str | None, header: Header | None, alive: bool
) -> SweepFacts:
    return SweepFacts(
        name=study.study_name,
        dir=folder,
        storage=url and backends.shown(url),
        directions=directions_of(study),
        metric_names=study.metric_names,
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
            near = Path("sweeps", place)
            hint = f" Did you mean {near}?" if os.path.isdir(near) else ""
            raise Refused(f"There is no sweep at {place}: no such folder or config file.{hint}")
        config = locate_config(place)
    paths = SweepPaths(config.folder if config else Path(place).absolute())
    if paths.pointer.exists():
        name, url = pointer.follow(paths, config)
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
