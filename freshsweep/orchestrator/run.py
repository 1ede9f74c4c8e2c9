"""One run of a sweep: the study while this driver holds it, and how the run speaks."""

import secrets
import time
from pathlib import Path
from typing import Any

import optuna

from freshsweep.config import Config
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Observer, Sweep
from freshsweep.orchestrator.driver_log import DriverLog
from freshsweep.orchestrator.inbox import Inbox
from freshsweep.orchestrator.study import resume
from freshsweep.passwords import redact
from freshsweep.storage import backends, lookup, pointer
from freshsweep.storage.format import KEY, Header, header_of
from freshsweep.storage.held import HeldStudy
from freshsweep.storage.locks import Lock
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import storage_of
from freshsweep.wire.messages import Imported

_PAUSE_S = 0.5
_REMINDER_S = 60.0


class Run:
    """Only `opening` makes one."""

    def __init__(
        self, study: optuna.Study, lock: Lock, folder: Path, observer: Observer, seed: int | None
    ) -> None:
        self.study = study
        self.folder = folder
        self.observer = observer
        self.inbox = Inbox()
        self.log = DriverLog(SweepPaths(folder).driver_log)
        self._next_reminder = 0.0
        self._url = backends.url_of(storage := storage_of(study))
        with backends.refusing(self._url or "of the study"):
            backends.mend_journal(self._url)
            self.mirror = Mirror(HeldStudy(storage, study.study_name, lock, self._pause))
        attrs = self.mirror.get_study_system_attrs(self.mirror.held.study_id)
        stored = header_of(study.study_name, attrs)
        self._header = stored or Header(seed=secrets.randbits(31) if seed is None else seed)
        self.seed = self._header.seed if seed is None else seed
        self.space_check = resume.SpaceCheck(self.mirror.trials, self.note)
        self.has_begun = False
        self._warnings: set[str] = set()

    @property
    def finished(self) -> int:
        return sum(trial.state.is_finished() for trial in self.mirror.trials)

    def sweep(self, *, alive: bool) -> Sweep:
        return lookup.describe(self.study, self.folder, self._url, self._header, alive=alive)

    def begin(self, trials: float, config: Config | None, resume_command: str | None) -> None:
        """Record this run in the study and the folder. `config` lets a trial be replayed."""
        name, driver = self.study.study_name, self.mirror.held.driver
        pointer.point_to(SweepPaths(self.folder), name, self._url, config)
        self.has_begun, finished = True, self.finished
        self.log.write(f"Run of {name!r} begun by {driver}, with {finished} trial(s) finished")
        if self.seed != self._header.seed:
            before = self._header.seed
            self.note(f"The seed has changed from {before} to {self.seed}, for new trials.")
        self._store(
            seed=self.seed,
            target=int(finished + trials) if trials < float("inf") else None,
            driver=driver,
            resume_command=resume_command,
            config=config and config.model_dump(mode="json", exclude={"storage"}),
        )
        resume.take_up_unfinished(self.mirror, self.note)
        self.mirror.flush()
        self.observer.begin(self.sweep(alive=True))

    def note(self, text: str) -> None:
        self.log.write(text)
        self.observer.note(text)

    def warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.note(f"Warning: {text}")

    def imported(self, news: Imported) -> None:
        for warning in news.warnings:
            self.warn_once(warning)
        if changed := resume.changed_files(self._header.code, news.code):
            self.note(f"The code has changed since the earlier trials ran: {changed}.")
        if news.code != self._header.code:
            self._store(code=news.code)

    def _store(self, **fields: Any) -> None:
        self._header = self._header.model_copy(update=fields)
        stored = redact(self._header.model_dump_json())
        self.mirror.set_study_system_attr(self.mirror.held.study_id, KEY, stored)

    def _pause(self, cause: str) -> None:
        self.inbox.raise_if_signalled()
        if time.monotonic() >= self._next_reminder:
            self._next_reminder = time.monotonic() + _REMINDER_S
            self.note(f"Waiting for the database ({cause}). No result is lost.")
        time.sleep(_PAUSE_S)
