"""Reading a folder's files in batches of a bounded size."""

import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from freshsweep.system.folder_entries import Entries
from freshsweep.workers.files.staging import Piece

BATCH_BYTES = 4 << 20
_MOST_SPANS = 2000


class FileSpan(NamedTuple):
    file: int
    name: str
    offset: int
    length: int


def batches(entries: Entries, names: Container[str]) -> Iterator[list[FileSpan]]:
    """Of the files among `names`."""
    batch: list[FileSpan] = []
    room = BATCH_BYTES
    for number, (name, entry) in enumerate(entries.items()):
        offset = 0
        while offset < entry.size and name in names:
            batch.append(FileSpan(number, name, offset, length := min(entry.size - offset, room)))
            offset, room = offset + length, room - length
            if not room or len(batch) == _MOST_SPANS:
                yield batch
                batch, room = [], BATCH_BYTES
    if batch:
        yield batch


def read(folder: Path, spans: Sequence[FileSpan]) -> list[Piece]:
    pieces = []
    for number, name, offset, length in spans:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
        with open(os.open(folder / name, flags), "rb") as file:
            pieces.append(Piece(number, offset, os.pread(file.fileno(), length, offset)))
        if len(pieces[-1].data) != length:
            raise ValueError(f"{name} has shrunk while it was sent")
    return pieces
