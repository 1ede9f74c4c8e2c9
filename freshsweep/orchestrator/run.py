"""One run of a sweep: from a held study to the driver's loop, and back."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optuna
from optuna.samplers import BruteForceSampler

from freshsweep.config import Config, Parameter, Settings
from freshsweep.errors import redact
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Observer, Sweep
from freshsweep.orchestrator.driver import Driver
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.inbox import Signals
from freshsweep.orchestrator.pool.ray.client import Pool, ray_pool
from freshsweep.orchestrator.study import resume
from freshsweep.orchestrator.study.ledger import Ledger
from freshsweep.orchestrator.study.proposals import Grid
from freshsweep.storage import backends, lookup
from freshsweep.storage.format import KEY, StudyEntry, study_entry
from freshsweep.storage.held import HeldStudy
from freshsweep.storage.locks import Lock
from freshsweep.storage.mirror import Mirror
from freshsweep.wire.messages import Command, Imported, Plan, Shipped

_PAUSE_S = 0.5
_REMINDER_S = 60.0


@dataclass(frozen=True)
class Work:
    """What a run is to do."""

    objective: str | Shipped | Command
    settings: Settings
    root: Path
    folder: Path
    goal: Goal
    space: dict[str, Parameter] = field(default_factory=dict)
    grid: Grid | None = None
    config: Config | None = None
    """Stored, so that a trial can be replayed."""
    resume_command: str | None = None
    checking: bool = False
    pool: Callable[[Plan], AbstractContextManager[Pool]] = ray_pool


class Run:
    """While it is entered, the study reads and writes through a mirror."""

    def __init__(
        self, study: optuna.Study, lock: Lock, observer: Observer, seed: int | None
    ) -> None:
        self.study = study
        self.observer = observer
        self._signals = Signals()
        self._next_reminder = 0.0
        self._url = backends.url_of(study._storage)
        with backends.refusing(self._url or "of the study"):
            backends.mend_journal(self._url)
            self.mirror = Mirror(HeldStudy(study._storage, study.study_name, lock, self._pause))
        attrs = self.mirror.get_study_system_attrs(study._study_id)
        stored = study_entry(study.study_name, attrs)
        self._header = stored or StudyEntry(seed=secrets.randbits(31) if seed is None else seed)
        self.seed = self._header.seed if seed is None else seed
        self.space_check = resume.SpaceCheck(self.mirror.trials, observer.note)
        self._folder: Path | None = None
        self._said: set[str] = set()

    @contextmanager
    def entered(self) -> Iterator[None]:
        study, storage = self.study, self.study._storage
        study._storage, study._stop_flag = self.mirror, False
        study._thread_local.in_optimize_loop = True
        try:
            with self._signals:
                yield
        finally:
            study._storage, study._thread_local.in_optimize_loop = storage, False
            study._thread_local.cached_all_trials = None
            storage.remove_session()

    @property
    def finished(self) -> int:
        return sum(trial.state.is_finished() for trial in self.mirror.trials)

    def sweep(self) -> Sweep | None:
        """None until the work has begun."""
        if self._folder is None:
            return None
        return lookup.describe(self.study, self._folder, self._url, self._header, alive=False)

    def do(self, work: Work) -> None:
        self._open(work)
        plan = self._plan(work)
        ledger = Ledger(self.study, self.mirror, plan, work.space, work.grid)
        if work.goal.trials_to_start(self.study) > 0 and ledger.has_next():
            with work.pool(plan) as pool:
                driver = Driver(
                    plan, ledger, work.goal, pool, self.observer, self.space_check, self._imported
                )
                driver.run(self._signals.check)

    def _open(self, work: Work) -> None:
        say = self.observer.note
        self._folder = work.folder
        lookup.point_to(SweepPaths(work.folder), self.study.study_name, self._url, work.config)
        if self.seed != self._header.seed:
            say(f"The seed has changed from {self._header.seed} to {self.seed}, for new trials.")
        target = self.finished + work.goal.trials
        self._store(
            seed=self.seed,
            target=int(target) if target < float("inf") else None,
            driver=self.mirror.held.driver,
            resume_command=work.resume_command,
            config=work.config and work.config.model_dump(mode="json", exclude={"storage"}),
        )
        resume.take_up_unfinished(self.mirror, say)
        self.mirror.flush()
        self.observer.begin(
            lookup.describe(self.study, work.folder, self._url, self._header, alive=True)
        )

    def _plan(self, work: Work) -> Plan:
        settings = work.settings
        if isinstance(self.study.sampler, BruteForceSampler) and not work.space:
            if settings.parallel != 1:
                self.observer.note(
                    "BruteForceSampler learns the space as trials run, so they run one at a time."
                )
            settings = settings.model_copy(update={"parallel": 1})
        run_keys = {name: getattr(settings, name) for name in Settings.model_fields}
        return Plan(
            objective=work.objective,
            settings=Settings.model_construct(**run_keys),  # Workers never see the storage's URL.
            root=work.root,
            dir=work.folder,
            seed=self.seed,
            study_name=self.study.study_name,
            study_id=self.study._study_id,
            directions=tuple(lookup.directions_of(self.study)),
            ranks=settings.rank_count,
            checking=work.checking,
        )

    def _imported(self, news: Imported) -> None:
        for warning in set(news.warnings) - self._said:
            self._said.add(warning)
            self.observer.note(f"Warning: {warning}")
        if changed := resume.changed_files(self._header.code, news.code):
            self.observer.note(f"The code has changed since the earlier trials ran: {changed}.")
        if news.code != self._header.code:
            self._store(code=news.code)

    def _store(self, **fields: Any) -> None:
        self._header = self._header.model_copy(update=fields)
        stored = redact(self._header.model_dump_json())
        self.mirror.set_study_system_attr(self.study._study_id, KEY, stored)

    def _pause(self, cause: str) -> None:
        self._signals.check()
        if time.monotonic() >= self._next_reminder:
            self._next_reminder = time.monotonic() + _REMINDER_S
            self.observer.note(f"Waiting for the database ({cause}). No result is lost.")
        time.sleep(_PAUSE_S)
