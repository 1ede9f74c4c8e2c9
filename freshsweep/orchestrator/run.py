"""One run of a sweep: the study while this driver holds it, and how the run speaks."""

import math
import secrets
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna

from freshsweep.config import Config
from freshsweep.config.variables import without_values
from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import AtOnce, Observer, Sweep
from freshsweep.orchestrator.driver_log import DriverLog
from freshsweep.orchestrator.inbox import Inbox
from freshsweep.orchestrator.study import identity, resume
from freshsweep.passwords import redact_within
from freshsweep.storage import backends, lookup, pointer
from freshsweep.storage.format import FORMAT, KEY, Header, header_of, skipper_of, study_header
from freshsweep.storage.held import HeldStudy
from freshsweep.storage.locking.locks import Lock
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import storage_of
from freshsweep.system import user_code

_PAUSE_S = 0.5
_REMINDER_S = 60.0
_SAME_EVENT_S = 5.0
_PLACES = ("root", "source", "dir", "cwd", "objective", "name", "warm_start", "extends")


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
        self._recent: dict[str, tuple[float, float]] = {}
        """When each of the latest notes was said, and when it last came up."""
        self._url = backends.url_of(storage := storage_of(study))
        with backends.refusing(self._url or "of the study"):
            self.mirror = Mirror(HeldStudy(storage, study.study_name, lock, self._pause))
        attrs = self.mirror.get_study_system_attrs(self.mirror.held.study_id)
        stored = header_of(study.study_name, attrs)
        self._header = stored or Header(seed=secrets.randbits(31) if seed is None else seed)
        self.seed = self._header.seed if seed is None else seed
        self.space_check = resume.SpaceCheck(self.mirror.trials, self.note)
        self.has_begun = False
        self.source: Path | None = None
        """The config file."""
        self._warnings: set[str] = set()

    @property
    def finished(self) -> int:
        """The trials that have run to an end."""
        ended = (trial for trial in self.mirror.trials if trial.state.is_finished())
        return sum(skipper_of(trial) is None for trial in ended)

    @property
    def target(self) -> int | None:
        return self._header.target

    def sweep(self, *, alive: bool) -> Sweep:
        return lookup.describe(self.study, self.folder, self._url, self._header, alive=alive)

    def check_whose(self, config: Config | None, *, name_is_chosen: bool) -> None:
        """Before anything is written: the folder and the study must not be another sweep's."""
        name, paths = self.study.study_name, SweepPaths(self.folder)
        if owner := pointer.other_owner(paths, name, self._url, study_header(self.study), config):
            raise Refused(
                f"The folder {self.folder} belongs to {owner}. Give this sweep a folder of its own"
                " with dir, or with name where dir is not set."
            )
        if config and self._header.config:
            before, default = self._header.config, None if name_is_chosen else name
            trials, file = self.mirror.trials, backends.file_of(self._url or "")
            identity.check_objective(before, _as_stored(config), trials, file, default, self.note)

    def begin(
        self,
        trials: float,
        config: Config | None,
        resume_command: str | None,
        at_once: AtOnce | None = None,
        *,
        was_found_by_pointer: bool = False,
    ) -> Sweep:
        """Record this run in the study and the folder. `config` lets a trial be replayed."""
        name, driver = self.study.study_name, self.mirror.held.driver
        study_id = self._header.id or uuid.uuid4().hex
        if not was_found_by_pointer:  # Then only sweep.json knows the variables in the URL.
            pointer.point_to(SweepPaths(self.folder), name, self._url, config, study_id)
        self.has_begun, finished = True, self.finished
        self.log.write(f"Run of {name!r} begun by {driver}, with {finished} trial(s) finished")
        if self.seed != self._header.seed:
            before = self._header.seed
            self.note(f"The seed has changed from {before} to {self.seed}, for new trials.")
        self._store(
            format=FORMAT,
            id=study_id,
            seed=self.seed,
            target=int(finished + trials) if trials < float("inf") else None,
            driver=driver,
            folder=str(self.folder.absolute()).encode(errors="replace").decode(),
            resume_command=resume_command,
            config=config and _as_stored(config),
        )
        resume.take_up_unfinished(self.mirror, self.note)
        self.mirror.flush()
        self.observer.begin(sweep := replace(self.sweep(alive=True), at_once=at_once))
        return sweep

    def lower_target(self) -> None:
        """There are no more points, so the sweep must not look unfinished."""
        if (self._header.target or 0) > (finished := self.finished):
            self._store(target=finished)

    def set_target(self, target: float) -> None:
        if (count := int(target) if target < math.inf else None) != self.target:
            self._store(target=count)

    def note(self, text: str) -> None:
        self.log.write(text)
        self.observer.note(text)

    def remark(self, text: str) -> None:
        self.log.write(text)
        self.observer.remark(text)

    def note_seldom(self, text: str) -> None:
        """A wait may go on for long, and many supervisors may have the same to say."""
        now = time.monotonic()
        self._recent = {
            said: times for said, times in self._recent.items() if now < times[1] + _SAME_EVENT_S
        }
        first, _ = self._recent.get(text, (-math.inf, now))
        if now > first + _REMINDER_S:
            first = now
            self.note(text)
        self._recent[text] = first, now

    def warn_once(self, text: str, topic: str | None = None) -> None:
        if (topic or text) not in self._warnings:
            self._warnings.add(topic or text)
            self.note(f"Warning: {text}")

    def compare_code(self) -> None:
        """As the run starts."""
        before, now = self._header.code, user_code.digests(self._header.code)
        if changed := [file for file, digest in now.items() if digest not in (None, before[file])]:
            names = user_code.names_of(changed)
            self.note(f"The code has changed since the earlier trials ran: {names}.")
        self._store(code={file: digest for file, digest in now.items() if digest})

    def store_code(self, digests: Mapping[str, str]) -> None:
        if not digests.items() <= self._header.code.items():
            self._store(code={**self._header.code, **digests})

    def _store(self, **fields: Any) -> None:
        self._header = self._header.model_copy(update=fields)
        stored = self._header.model_dump_json()
        self.mirror.set_study_system_attr(self.mirror.held.study_id, KEY, stored)

    def _pause(self, cause: str) -> None:
        self.inbox.raise_if_signalled()
        self.note_seldom(f"Waiting for the database ({cause}). No result is lost.")
        time.sleep(_PAUSE_S)


def _as_stored(config: Config) -> dict[str, Any]:
    """A path stays whole even if a password is a part of it: `replay` needs it."""
    keys = config.model_dump(mode="json", exclude={"storage"}) | {"env": without_values(config.env)}
    return {key: value if key in _PLACES else redact_within(value) for key, value in keys.items()}
