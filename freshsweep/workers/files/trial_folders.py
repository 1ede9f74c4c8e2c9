"""The folders of a supervisor's attempts that run away from the sweep's folder."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import psutil

from freshsweep.model.paths import SweepPaths
from freshsweep.system import file_trees, node_store
from freshsweep.system.folder_entries import Entries, entries_of, looks_like_a_stream, state_of
from freshsweep.system.trial_files import LOG_NAME, TrialFiles
from freshsweep.wire.messages import Key, Launch, Task
from freshsweep.wire.relocation import Relocation, Sight
from freshsweep.workers.files import spans
from freshsweep.workers.files.staging import FolderChanges, Piece, Staging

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


class TrialFolders:
    """The dispatcher calls it on threads of the actor. It decides what comes home, and when."""

    def __init__(self, launch: Launch) -> None:
        self.activity: Callable[[Key], Activity] = lambda key: Activity()
        self._home, self._moved = launch.plan.dir, launch.plan.moved
        name = f"{launch.plan.run_id}-{uuid.uuid4().hex[:8]}"
        self._place = node_store.folder_of(name, launch.env)
        self._held = ExitStack()
        self._arriving: dict[Key, Staging] = {}
        self.reported: dict[Key, str] = {}
        """The state of each folder at its trial's latest report."""

    @cached_property
    def _root(self) -> Path:
        self._held.enter_context(node_store.hold_in_an_actor(self._place))
        node_store.check_own(self._place)
        return Path(self._place)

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
        (folder := self._root / self._folder(task.key)).mkdir(parents=True, exist_ok=True)
        return replace(task, folder=folder, moved=self.relocation(task.key))

    def relocation(self, key: Key | None) -> Relocation:
        if key is None:
            return self._moved
        return self._moved.adding(TrialFiles(self._home, key[0]).folder, self._folder(key))

    def _folder(self, key: Key) -> Path:
        """A late removal must not hit the next attempt's."""
        return Path(self._place, f"attempt-{key[1]}", str(key[0]))

    def expect(self, key: Key) -> None:
        self._arriving[key] = Staging(self._root / self._folder(key))

    def write(self, key: Key, pieces: Sequence[Piece]) -> None:
        self._arriving[key].write(pieces)

    def commit(self, key: Key, entries: Entries) -> Entries:
        """Gives the entries as they are here."""
        staging = self._arriving[key]
        staging.seal(FolderChanges(_linking(entries, self._moved.there), []), is_durable=False)
        staging.commit()
        return self.look(key).entries

    def look(self, key: Key) -> FolderLook:
        folder, activity = self._folder(key), self.activity(key)
        entries = entries_of(folder)
        is_as_reported = self.reported.get(key) == state_of(entries)
        entries = _linking(entries, self.relocation(key).back)
        for name in [name for name in entries if name.partition("/")[0] == LOG_NAME]:
            del entries[name]
        appended = _open_for_writing(activity.pids, folder.resolve())
        streams = {
            name for name, appends in appended.items() if appends or looks_like_a_stream(name)
        }
        newest = max((entry.changed_ns for entry in entries.values()), default=0)
        time.sleep(min(max(newest + _TICK_NS - time.time_ns(), 0), _TICK_NS) / 1e9)
        unfinished = (appended.keys() & entries) - streams
        return FolderLook(entries, streams, unfinished, activity.reports, is_as_reported)

    def read(self, key: Key, batch: Sequence[spans.FileSpan]) -> list[Piece]:
        return spans.read(self._folder(key), batch)

    def drop(self, key: Key) -> None:
        self.reported.pop(key, None)
        if staging := self._arriving.pop(key, None):
            staging.discard()
        with suppress(OSError):
            with file_trees.opened(self._folder(key)) as folder:
                for _ in file_trees.emptying(folder):
                    pass
            self._folder(key).rmdir()

    def close(self) -> None:
        self._held.close()


def _linking(entries: Entries, translate: Callable[[str], str]) -> Entries:
    return {
        name: entry._replace(target=translate(entry.target)) if entry.target else entry
        for name, entry in entries.items()
    }


def _open_for_writing(pids: Iterable[int], folder: Path) -> dict[str, bool]:
    """For each such file in the folder, whether it is only appended to."""
    found: dict[str, bool] = {}
    for pid in pids:
        with suppress(psutil.Error, OSError):
            for file in psutil.Process(pid).open_files():
                if file.flags & (os.O_WRONLY | os.O_RDWR) and file.path.startswith(f"{folder}/"):
                    name = file.path.removeprefix(f"{folder}/")
                    found[name] = found.get(name, True) and bool(file.flags & os.O_APPEND)
    return found
