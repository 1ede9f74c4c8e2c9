"""The places whose state lies in C, and which have to be read at every audit."""

import _thread
import itertools
from collections.abc import Iterator
from typing import Any

from freshsweep.audit.heap import native
from freshsweep.audit.heap.contents import Block, Contents
from freshsweep.audit.heap.place import Change, Place
from freshsweep.audit.probe import Audit

# What is read when the worker exits anyway.
_QUICK_PLACES = 128
_QUICK_BYTES = 16 << 20


class Polling:
    def __init__(self, whole: bool) -> None:
        self.blocks: dict[Block, Contents | None] = {}
        """All the memory of tensors and arrays that was there at the baseline."""
        self.locks: list[Place] = []
        """Python renews some in a fork."""
        self._whole = whole
        self._by_global: dict[str, list[Place]] = {}

    def add(self, place: Place) -> None:
        self._by_global.setdefault(Change(place, None, None, None).where, []).append(place)
        if type(place.obj) is _thread.LockType:
            self.locks.append(place)
        if isinstance(place.reader, native.Native):
            place.blocks = []
            for block, storage in place.reader.blocks(place.obj):
                place.blocks.append(block)
                if self.blocks.get(block) is None:
                    self.blocks[block] = Contents(block, storage, self._whole)

    def note(self, obj: Any, reader: native.Native) -> None:
        """Records a library's own tensor or array as old, without watching it."""
        for block, _ in reader.blocks(obj):
            self.blocks.setdefault(block, None)

    def _places(self, exact: bool) -> Iterator[Place]:
        if exact:
            return itertools.chain.from_iterable(self._by_global.values())
        # Some of every global, so that one large model doesn't hide the others.
        turns = itertools.chain.from_iterable(itertools.zip_longest(*self._by_global.values()))
        return itertools.islice(filter(None, turns), _QUICK_PLACES)

    def changes(self, audit: Audit) -> Iterator[list[Change]]:
        compared: set[Block] = set()
        read = 0
        for place in self._places(audit.exact):
            audit.require_time()
            changes = place.changes()
            if isinstance(place.reader, native.Native) and place.blocks is not None:
                # Old addresses are read only once the object is known to have them still.
                differs = [block for block, _ in place.reader.blocks(place.obj)] != place.blocks
                for block in place.blocks:
                    contents = self.blocks[block]
                    if differs or contents is None or block in compared:
                        continue
                    if audit.exact or read + contents.sample_bytes <= _QUICK_BYTES:
                        compared.add(block)
                        read += contents.sample_bytes
                        differs = contents.changed(audit)
                if differs:
                    changes.append(Change(place, native.CONTENTS, 0, 1))
            yield changes
