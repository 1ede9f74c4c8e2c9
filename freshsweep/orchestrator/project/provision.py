"""Finding out what a node can see, and sending it the rest."""

import os
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from freshsweep.model.units import format_bytes
from freshsweep.orchestrator.project.absences import ProjectPacked
from freshsweep.orchestrator.project.archive import ProjectArchive
from freshsweep.orchestrator.project.extent import (
    Extent,
    is_of_the_machine,
    is_within,
    outermost,
    upward,
)
from freshsweep.orchestrator.project.omissions import Omission
from freshsweep.orchestrator.project.oversize import check_size
from freshsweep.orchestrator.project.ship_rules import ShipRules
from freshsweep.orchestrator.project.tree_walk import ProjectFiles, TreeWalk
from freshsweep.wire.messages import Note
from freshsweep.wire.plan import Plan
from freshsweep.wire.relocation import Sight
from freshsweep.workers.files.project_copy import ProjectCopy
from freshsweep.workers.files.project_sight import WITNESS, fingerprint

_MOST_NAMED = 8


class Provision:
    """It lives in the dispatcher. Nodes that lack the same folders get the same archive."""

    def __init__(self, plan: Plan, tell: Callable[[object], None]) -> None:
        self._extent, self._tell = Extent(plan), tell
        self._rules = ShipRules(self._extent)
        self._lock = threading.Lock()
        self._walked: dict[str, ProjectFiles] = {}
        self._archives: dict[tuple[str, ...], ProjectArchive] = {}

    def provide(self, node: str, copy: ProjectCopy) -> Sight:
        """On a thread of its own for each new supervisor. `Refused` rules the node out."""
        copy.hold_store()
        extent, sweep = self._extent, str(self._extent.plan.dir)
        shared = _shared([sweep, *extent.anchors], copy, unique=[sweep, *extent.working])
        unseen = [path for path in extent.anchors if path not in shared]
        if tops := [top for top in extent.main if any(is_within(one, top) for one in unseen)]:
            others = [*extent.imported, *extent.nearby, *self._rules.starts]
        else:
            answers = zip(extent.imported, copy.sees(extent.imported), strict=True)
            others = [path for path, is_there in answers if not is_there]
        found, tops, seen = self._gather(tops, others, copy)
        sight = Sight(project=not tops, sweep=sweep in shared)
        if not all(sight):
            archive = self._archive(node, found, tops, seen)
            if copy.wants(archive.name, archive.size):
                for chunk in archive.chunks():
                    copy.receive(chunk)
                copy.unpack()
        return sight

    def _gather(
        self, tops: list[str], others: list[str], copy: ProjectCopy
    ) -> tuple[ProjectFiles, list[str], list[str]]:
        """What is sent, its tops, and the tops that the node has. Links may lead to more."""
        found, seen = ProjectFiles(), [top for top in self._extent.main if top not in tops]
        sent: list[str] = []
        while tops or others:
            for top in tops:
                sent.append(top)
                found.add(walked := self._walk(top))
                others = [*others, *walked.links.values()]
                if found.is_too_many:
                    break
            check_size(found, sent, self._extent)
            known = {*sent, *seen}
            others = outermost(path for path in others if self._is_another_top(path, known))
            others += sorted(found.mounts - known)
            shared = _shared(others, copy)
            seen += sorted(shared)
            tops, others = [path for path in others if path not in shared], []
        return found, sent, seen

    def _is_another_top(self, path: str, known: set[str]) -> bool:
        if not known.isdisjoint(upward(path)) or os.path.islink(path) or not os.path.exists(path):
            return False
        is_general = self._extent.is_around(path) or is_of_the_machine(path)
        return path in self._rules.starts or not is_general

    def _walk(self, top: str) -> ProjectFiles:
        with self._lock:
            if top not in self._walked:
                is_own = top in (*self._extent.main, *self._extent.imported, *self._extent.mounts)
                walk = TreeWalk(top, self._extent, self._rules)
                is_whole = is_own or self._rules.starts.get(top, True)
                self._walked[top] = walk.select(is_whole=is_whole)
            return self._walked[top]

    def _archive(
        self, node: str, found: ProjectFiles, tops: list[str], seen: list[str]
    ) -> ProjectArchive:
        with self._lock:
            if (key := tuple(tops)) not in self._archives:
                archive = self._archives[key] = ProjectArchive(found, tops, seen, self._extent)
                if tops:
                    sent = frozenset([*found.files, *found.folders, *found.links])
                    self._tell(ProjectPacked(key, tuple(seen), sent, found.left_out))
                    self._tell(Note(self._account(node, found, tops, archive.name)))
            return self._archives[key]

    def _account(self, node: str, found: ProjectFiles, tops: list[str], name: str) -> str:
        count = len(found.files)
        text = (
            f"Node {node} cannot see {_listed(outermost(tops))}, so each such node is sent a copy:"
            f" {count:,} file{'s' * (count != 1)}, {format_bytes(found.size)} (snapshot {name})."
        )
        if found.left_out:
            text += f" Left out: {_listed(self._left_out(found))}. The key `ship` changes that."
        unused = [one for one in self._extent.plan.settings.ship if one not in self._rules.used]
        if unused:
            text += f" Nothing in those folders matches {_listed(map(repr, unused))} of `ship`."
        return text

    def _left_out(self, found: ProjectFiles) -> Iterable[str]:
        """Those that are most likely to be missed first."""
        order = list(Omission)
        for path, why in sorted(found.left_out.items(), key=lambda x: (order.index(x[1]), x[0])):
            if why is Omission.CACHE:
                yield "caches"
                return
            name = os.path.relpath(path, self._extent.working[0]) + "/" * os.path.isdir(path)
            yield name + " (unreadable)" * (why is Omission.UNREADABLE)


def _shared(paths: list[str], copy: ProjectCopy, unique: Iterable[str] = ()) -> set[str]:
    """Those that the node has too. An equal copy will not do for the `unique`, if one can tell.

    That a path exists proves nothing: it may be an empty mount point, or an old checkout.
    """
    if not paths:
        return set()
    witnesses = {}
    with ExitStack() as stack:
        for path in paths:
            with suppress(OSError):  # It is read-only, or a file.
                (witness := Path(path, WITNESS + uuid.uuid4().hex[:12])).touch()
                stack.callback(witness.unlink, missing_ok=True)
                witnesses[path] = str(witness)
        answers = zip(witnesses, copy.sees(list(witnesses.values())), strict=True)
    shared = {path for path, is_seen in answers if is_seen}
    doubtful = sorted(set(paths) - shared - (witnesses.keys() & unique))
    theirs = zip(doubtful, copy.fingerprints(doubtful) if doubtful else (), strict=True)
    return shared | {path for path, there in theirs if there and there == fingerprint(path)}


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = len(every) - _MOST_NAMED
    return ", ".join(every[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
