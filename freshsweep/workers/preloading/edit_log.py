"""Which import made which edit.

Namespaces, and whatever has been edited before, are compared at every start and end of a module.
To compare all the rest as often would take several times as long as a large import. So it may be
done only after several modules have run, and an edit then belongs to those whose code names it.
"""

import time
from collections import defaultdict
from dataclasses import dataclass

from freshsweep.workers.preloading.edit import Edit, Site
from freshsweep.workers.preloading.effects import Edits
from freshsweep.workers.preloading.journal import Journal
from freshsweep.workers.preloading.recorded import Mentions, RecordedImport, is_cosmetic, numbers_in

_ALLOWANCE_S = 0.5
_SHARE = 0.1  # Of the imports' time, for the thorough comparisons.


@dataclass(frozen=True)
class _Stretch:
    """What ran between two starts or ends of modules."""

    module: RecordedImport
    edits: Edits
    number: int


class EditLog:
    def __init__(self) -> None:
        self.journal = Journal()
        self.adders: defaultdict[Site, int] = defaultdict(int)
        """For each site, the mask of the modules that edit it."""
        self._entries: list[tuple[Edit, list[_Stretch]]] = []
        self._unchecked: list[_Stretch] = []
        self._ends: dict[RecordedImport, int] = {}
        self._started, self._spent_s = time.monotonic(), 0.0

    def close_stretch(self, module: RecordedImport, *, is_last: bool) -> list[Edit]:
        """The edits that are known at once to be this module's."""
        stretch = _Stretch(module, Edits([]), self.journal.clock)
        module.script.append(stretch.edits)
        self._unchecked.append(stretch)
        edits = self.journal.take_near()
        self._entries += ((edit, [stretch]) for edit in edits)
        far, now = [], time.monotonic()
        if is_last or self._spent_s < _ALLOWANCE_S + _SHARE * (now - self._started):
            for edit in (far := self.journal.take()):
                suspects = [one for one in self._unchecked if one.number >= edit.site.since]
                self._entries.append((edit, suspects))
            self._unchecked = []
            self._spent_s += time.monotonic() - now
        self.journal.clock += 1
        self.journal.maker = None
        self.journal.follow(edits + far)
        self._ends[module] = len(self._entries)
        return edits + far

    def undo(self) -> None:
        for edit, _ in reversed(self._entries):
            edit.put(edit.old)

    def link(self, modules: list[RecordedImport], mentions: Mentions) -> None:
        """Puts each edit into its makers' scripts, and tells those who may have read it."""
        for edit, suspects in self._entries:
            mask = mentions.naming(edit) if len(suspects) > 1 else 0
            stretches = [one for one in suspects if mask >> one.module.number & 1] or suspects
            owners = {one.module for one in stretches}
            for stretch in stretches:
                module, maker = stretch.module, edit.site.maker
                stretch.edits.edits.append(edit)
                self.adders[edit.site] |= 1 << module.number
                if maker not in (None, module) and maker not in module.needs:
                    module.needs.add(maker)
                    module.script.insert(module.script.index(stretch.edits), maker)
                if len(owners) > 1 and not (edit.is_private or is_cosmetic(edit)):
                    module.partners |= dict.fromkeys(owners, edit)
        for position, (edit, suspects) in enumerate(self._entries):
            # To add to a list is not to read it.
            writers = self.adders[edit.site] if edit.is_of_members else 0
            for stretch in suspects:
                writers |= 1 << stretch.module.number
            for reader in map(modules.__getitem__, numbers_in(mentions.readers(edit) & ~writers)):
                reader.edits_seen.append((edit, position < self._ends[reader]))
