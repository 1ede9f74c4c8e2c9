"""The folders of a supervisor's attempts that run away from the sweep's folder."""

import os
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from freshsweep.model.paths import SweepPaths
from freshsweep.system import file_trees, node_store
from freshsweep.system.folder_entries import Entries, entries_of, state_of, writers_of
from freshsweep.system.trial_files import LOG_NAME, TrialFiles
from freshsweep.system.user_code import digest
from freshsweep.wire.messages import Key, Launch, Task
from freshsweep.wire.relocation import Relocation, Sight
from freshsweep.workers.files import spans
from freshsweep.workers.files.staging import FolderChanges, Piece, Staging

_OWN_LOG = "log.trial.txt"
_PATIENCE_S = 10.0
_TICK_NS = 12_000_000
"""Two writes within this may leave a file with the same times."""


@dataclass(frozen=True)
class Activity:
    """Of a running attempt."""

    pids: Sequence[int] = ()
    reports: Sequence[int] = ()
    """How many each of its ranks has made."""


@dataclass(frozen=True)
class FolderLook:
    entries: Entries
    streams: set[str] = field(default_factory=set)
    """The files that are open to be added to."""
    unfinished: set[str] = field(default_factory=set)
    """Any other that is open for writing."""
    reports: Sequence[int] = ()
    is_as_reported: bool = False
    """Nothing has changed since a report."""


class _ClaimedFolder(NamedTuple):
    folder: Path
    held: ExitStack
    staging: Staging


class TrialFolders:
    """The dispatcher calls it on threads of the actor. It decides what comes home, and when."""

    def __init__(self, launch: Launch) -> None:
        self.activity: Callable[[Key], Activity] = lambda key: Activity()
        self._home, self._moved = launch.plan.dir, launch.plan.moved
        self._env, self._study = launch.env, launch.plan.study_name
        self._own = node_store.folder_of(f"{launch.plan.run_id}-{uuid.uuid4().hex[:8]}", launch.env)
        self._held = ExitStack()
        self._claims: dict[Key, _ClaimedFolder] = {}
        self.reported: dict[Key, str] = {}
        """The state of each folder at its trial's latest report."""

    @cached_property
    def _root(self) -> Path:
        self._held.enter_context(node_store.hold(self._own))
        node_store.check_own(self._own)
        node_store.remove_once_unheld(self._own)
        return Path(self._own)

    def adopt(self, launch: Launch, sight: Sight) -> Launch:
        """Where the sweep's folder is out of sight, one of the node's stands in for it."""
        self._moved = launch.plan.moved
        if sight.sweep:
            return launch
        (own := self._root / "sweep").mkdir()
        is_the_projects = self._moved.there(str(self._home)) != str(self._home)  # As with `dir: .`
        below = SweepPaths(Path()).trials if is_the_projects else ""
        self._moved = self._moved.adding(self._home / below, own / below)
        plan = replace(launch.plan, dir=own, moved=self._moved)
        return replace(launch, plan=plan, mails_output=True)

    def placed(self, task: Task) -> Task:
        if not task.is_away:
            return replace(task, moved=self._moved)
        return replace(task, folder=self._claims[task.key].folder, moved=self.relocation(task.key))

    def relocation(self, key: Key | None) -> Relocation:
        if key is None or (claim := self._claims.get(key)) is None:
            return self._moved
        return self._moved.adding(TrialFiles(self._home, key[0]).folder, claim.folder)

    def claim(self, key: Key, *, may_wait: bool) -> None:
        """An empty folder, whose path is the same for every attempt and on every node.

        Checkpoints hold that path, and ranks pass it to one another. It is in use only while the
        last attempt's folder is being removed, or where the trial's nodes share their TMPDIR.
        """
        name = f"{digest(os.fsencode(f'{self._home} {self._study}'))[:10]}-{key[0]}"
        place = node_store.same_on_every_node(name, self._env)
        if held := _claimed(place, _PATIENCE_S * may_wait):
            node_store.remove_once_unheld(place)
        else:
            place, held = str(self._root / f"attempt-{key[1]}"), ExitStack()
        (folder := Path(os.path.realpath(place), str(key[0]))).mkdir(parents=True, exist_ok=True)
        file_trees.empty(folder)
        self._claims[key] = _ClaimedFolder(folder, held, Staging(folder))

    def write(self, key: Key, pieces: Sequence[Piece]) -> None:
        self._claims[key].staging.write(pieces)

    def commit(self, key: Key, entries: Entries) -> Entries:
        """Gives the entries as they are here."""
        own = {_on_node(name): entry for name, entry in entries.items()}
        staging = self._claims[key].staging
        staging.seal(FolderChanges(_linking(own, self._moved.there), []), is_at_home=False)
        staging.commit()
        return self.look(key).entries

    def look(self, key: Key) -> FolderLook:
        folder, activity = self._claims[key].folder, self.activity(key)
        found = entries_of(folder)
        writers = writers_of(activity.pids, folder)
        newest = max((entry.changed_ns for entry in found.values()), default=0)
        time.sleep(min(max(newest + _TICK_NS - time.time_ns(), 0), _TICK_NS) / 1e9)
        entries = {_at_home(name): entry for name, entry in found.items()}
        return FolderLook(
            _linking(entries, self.relocation(key).back),
            streams=set(map(_at_home, writers.streams)),
            unfinished=writers.others & found.keys(),
            reports=activity.reports,
            is_as_reported=self.reported.get(key) == state_of(found),
        )

    def read(self, key: Key, batch: Sequence[spans.FileSpan]) -> list[Piece]:
        own = [span._replace(name=_on_node(span.name)) for span in batch]
        return spans.read(self._claims[key].folder, own)

    def drop(self, key: Key) -> None:
        self.reported.pop(key, None)
        if claim := self._claims.pop(key, None):
            with claim.held, suppress(OSError):
                claim.staging.discard()
                file_trees.empty(claim.folder)
                claim.folder.rmdir()

    def close(self) -> None:
        """The trials' folders stay until the actor ends, since one may be on its way home."""
        self._held.close()


def _claimed(place: str, patience_s: float) -> ExitStack | None:
    deadline = time.monotonic() + patience_s
    with suppress(OSError):
        while True:
            with suppress(BlockingIOError):
                return node_store.claim(place)
            if time.monotonic() > deadline:
                break
            time.sleep(0.02)
    return None


def _at_home(name: str) -> str:
    """There, log.txt holds the trial's output."""
    return _OWN_LOG + name.removeprefix(LOG_NAME) if name.split("/")[0] == LOG_NAME else name


def _on_node(name: str) -> str:
    return LOG_NAME + name.removeprefix(_OWN_LOG) if name.split("/")[0] == _OWN_LOG else name


def _linking(entries: Entries, translate: Callable[[str], str]) -> Entries:
    return {
        name: entry._replace(target=translate(entry.target)) if entry.target else entry
        for name, entry in entries.items()
    }
