"""One audit's judgement of the changes among Python's objects."""

from collections.abc import Iterator
from typing import Any

from freshsweep.audit.heap import readers
from freshsweep.audit.heap.graph import Graph
from freshsweep.audit.heap.holdings import Holding, Weigher
from freshsweep.audit.heap.place import Change
from freshsweep.audit.judge import verdicts, wording
from freshsweep.audit.judge.blame import Blame
from freshsweep.audit.probe import Audit
from freshsweep.model.record import Finding

_MOST_CHANGES = 2000  # In one place. More than that are never excused, and need no naming.
_MOST_QUICK_CHANGES = 30  # In one place of a library, whose imports fill registries.


class Review:
    def __init__(self, graph: Graph, blame: Blame, weigher: Weigher, audit: Audit) -> None:
        self._graph, self._blame, self._weigher, self._audit = graph, blame, weigher, audit
        self._leaks: dict[str, list[Change]] = {}
        self._left_open: dict[str, Finding] = {}
        self._leftovers: dict[str, Finding] = {}

    def judge(self, changes: list[Change]) -> list[Change]:
        """Notes those of one place's changes that matter, and returns the others."""
        if not self._audit.exact and changes and not changes[0].place.is_users:
            changes = changes[-_MOST_QUICK_CHANGES:]
        return [one for n, one in enumerate(changes) if not self._matters(one, n < _MOST_CHANGES)]

    def _matters(self, change: Change, may_be_excused: bool) -> bool:
        if readers.same(change.old, change.new):
            return False
        if left_open := self._blame.left_open(change):
            self._left_open[change.where] = wording.left_open(change.where, *left_open)
            return True
        library = self._blame.library(change)
        if library and not self._audit.exact and (self._leftovers or self._audit.leftovers):
            return True  # One more of a library's would change nothing.
        vocabulary = self._graph.owners.vocabulary
        if may_be_excused and verdicts.is_harmless(change, self._weigh, vocabulary):
            return False
        if library is None:
            self._leaks.setdefault(change.where, []).append(change)
        elif change.where not in self._leftovers:
            self._leftovers[change.where] = wording.leftover(change, library)
        return True

    def _weigh(self, change: Change) -> Holding:
        return self._weigher.weigh(_added([change]), claim=False)

    def findings(self) -> Iterator[Finding]:
        """One for each `where`."""
        for where, changes in self._leaks.items():
            holding = self._weigher.weigh(_added(changes), claim=True)
            yield wording.describe(where, changes, holding, self._remedy(changes[0]))
        others = self._leftovers | self._left_open
        yield from (finding for where, finding in others.items() if where not in self._leaks)

    def _remedy(self, change: Change) -> str | None:
        timers = (self._graph.timers.get(id(place.obj)) for place in change.place.from_root())
        timer = next(filter(None, timers), None)
        return timer.advice() if timer and timer.seconds else None


def _added(changes: list[Change]) -> list[Any]:
    """Each change's new value, and then the keys that came with them."""
    keys = [c.key for c in changes if c.place.reader is readers.ITEMS and c.old is readers.ABSENT]
    return [change.new for change in changes] + keys
