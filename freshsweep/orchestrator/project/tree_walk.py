"""Walking a folder of the project, to find what is sent and what is left out."""

import os
import stat
from collections import deque
from dataclasses import dataclass, field

from freshsweep.orchestrator.project.extent import Extent, is_within
from freshsweep.orchestrator.project.omissions import (
    Omission,
    omission_in_working_folder,
    omission_of,
)
from freshsweep.orchestrator.project.ship_rules import ShipRules
from freshsweep.workers.files.project_sight import WITNESS

MOST_BYTES = 1 << 30
MOST_FILES = 50_000
MOST_PASSED_OVER = 200_000
"""Files that a pattern leaves one by one, as `!*.jpg` does."""


@dataclass
class ProjectFiles:
    files: dict[str, int] = field(default_factory=dict)
    """With their sizes."""
    folders: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    """With the real paths that they lead to."""
    mounts: set[str] = field(default_factory=set)
    """Other file systems, which the walk has not entered."""
    left_out: dict[str, Omission] = field(default_factory=dict)
    passed_over: set[str] = field(default_factory=set)
    """Looked at and not sent."""

    @property
    def count(self) -> int:
        return len(self.files) + len(self.folders) + len(self.links)

    @property
    def size(self) -> int:
        return sum(self.files.values())

    @property
    def is_too_many(self) -> bool:
        return self.count > MOST_FILES or len(self.passed_over) > MOST_PASSED_OVER

    def __contains__(self, path: str) -> bool:
        return path in self.files or path in self.folders or path in self.links

    def add(self, other: "ProjectFiles") -> None:
        for name, found in vars(other).items():
            getattr(self, name).update(found)


class TreeWalk:
    """It follows no link, and ends as soon as there are too many files."""

    def __init__(self, top: str, extent: Extent, rules: ShipRules) -> None:
        self._top, self._extent, self._rules = top, extent, rules
        self._sweep = os.path.realpath(extent.plan.dir)
        self._found = ProjectFiles()
        self._waiting: deque[tuple[str, bool]] = deque()

    def select(self, *, is_whole: bool) -> ProjectFiles:
        """Unless it `is_whole`, only what a pattern matches. Folders that are named come last."""
        named = dict.fromkeys(self._extent.anchors, True) | self._rules.starts
        for start, is_all in [(self._top, is_whole), *sorted(named.items())]:
            is_ours = is_within(start, self._top) and not is_within(start, *self._found.mounts)
            if is_ours and start not in self._found:
                self._visit(start, is_all, is_named=True)
                self._descend()
        for path in [path for path in self._found.left_out if path in self._found]:
            del self._found.left_out[path]
        return self._found

    def _descend(self) -> None:
        while self._waiting and not self._found.is_too_many:
            folder, is_whole = self._waiting.popleft()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if self._found.is_too_many:
                            return
                        if not entry.name.startswith(WITNESS):
                            self._visit(entry.path, is_whole, is_named=False)
            except OSError:
                self._found.folders.discard(folder)
                self._found.left_out[folder] = Omission.UNREADABLE

    def _visit(self, path: str, is_in_whole: bool, *, is_named: bool) -> None:
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            return
        except OSError:
            self._found.left_out[path] = Omission.UNREADABLE
            return
        is_real_folder = stat.S_ISDIR(status.st_mode)
        is_folder = is_real_folder or (stat.S_ISLNK(status.st_mode) and os.path.isdir(path))
        rules = self._rules.matching(path, self._top, is_folder)
        is_sent = rules[-1].sends if rules else is_in_whole
        usual = None
        if (is_sent or is_folder) and not is_named:
            is_asked_for = any(rule.sends and rule.names(path) for rule in rules)
            usual = None if is_asked_for else self._usual_omission(path, is_folder)
        if is_sent and not usual:
            self._take(path, status)
            return
        self._found.passed_over.add(path)
        if usual or is_in_whole:
            self._found.left_out[path] = usual or Omission.BY_SHIP
        if is_real_folder and not usual and (not rules or self._rules.may_send_below(rules[-1])):
            self._waiting.append((path, False))

    def _usual_omission(self, path: str, is_folder: bool) -> Omission | None:
        if path == self._sweep:
            return Omission.SWEEP
        is_special = os.path.dirname(path) in (self._top, self._sweep, *self._extent.anchors)
        special = omission_in_working_folder(path) if is_special else None
        return special or omission_of(path, is_folder=is_folder)

    def _take(self, path: str, status: os.stat_result) -> None:
        if stat.S_ISLNK(status.st_mode):
            self._found.links[path] = os.path.realpath(path)
        elif stat.S_ISDIR(status.st_mode) and path in self._extent.mounts and path != self._top:
            self._found.mounts.add(path)
        elif stat.S_ISDIR(status.st_mode):
            self._found.folders.add(path)
            self._waiting.append((path, True))
        elif stat.S_ISREG(status.st_mode):
            self._found.files[path] = status.st_size
        else:
            self._found.left_out[path] = Omission.UNREADABLE
