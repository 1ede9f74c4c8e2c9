"""Which of an attempt's changes to its folder come home. Pure functions."""

import os
from collections.abc import Collection, Container, Iterator, Sequence
from typing import NamedTuple

from freshsweep.system.folder_entries import Entries
from freshsweep.workers.files.staging import FolderChanges

UNFINISHED = ".unfinished"
_FEW_BYTES = 64
_LONGEST_NAME = 255


class Difference(NamedTuple):
    changes: FolderChanges
    origins: dict[str, int]
    """The part that each of its entries comes from."""

    def names_from(self, part: int) -> set[str]:
        return {name for name, origin in self.origins.items() if origin == part}


def difference(before: Sequence[Entries], now: Sequence[Entries]) -> Difference:
    """What all parts have done, each to its own copy. Where they disagree the first is right."""
    origins = {
        name: part
        for part in reversed(range(len(now)))
        for name, entry in now[part].items()
        if before[part].get(name) != entry
    }
    entries: Entries = {}
    for name in sorted(origins):
        if all(entries[up].kind == "folder" for up in _above(name) if up in entries):
            entries[name] = now[origins[name]][name]
    gone = {name for old, new in zip(before, now, strict=True) for name in old.keys() - new.keys()}
    needed = {place for name in entries for place in (name, *_above(name))}
    return Difference(FolderChanges(entries, sorted(gone - needed)), origins)


def _above(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def has_shrunk(before: Sequence[Entries], found: Difference, streams: Container[str]) -> bool:
    """As a file has that was being written anew. A number with fewer digits is no such case."""
    return any(
        entry.size <= max(old.size // 2, old.size - _FEW_BYTES) < old.size
        for name, entry in found.changes.entries.items()
        if name not in streams and (old := before[found.origins[name]].get(name))
    )


def only(changes: FolderChanges, names: Container[str]) -> FolderChanges:
    return FolderChanges({n: entry for n, entry in changes.entries.items() if n in names}, [])


def set_beside(changes: FolderChanges, kept: Collection[str]) -> FolderChanges:
    """What would replace one of `kept` gets another name. The entries keep their order."""

    def renamed(name: str) -> str:
        taken = next((place for place in (*_above(name), name) if place in kept), None)
        if taken is None:
            return name
        above, slash, last = taken.rpartition("/")
        last = os.fsdecode(os.fsencode(last)[: _LONGEST_NAME - len(UNFINISHED)])
        return above + slash + last + UNFINISHED + name.removeprefix(taken)

    return FolderChanges({renamed(name): entry for name, entry in changes.entries.items()}, [])
