"""What a folder holds, in enough detail to tell later what has changed."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from freshsweep.system.file_trees import leads_to
from freshsweep.system.user_code import digest

_STREAM = re.compile(r"\.(log|out|err|[ct]sv|jsonl|wandb)$|tfevents|log[^/]*\.txt$")


class FolderEntry(NamedTuple):
    kind: Literal["file", "folder", "link"]
    size: int = 0
    mode: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    inode: int = 0
    target: str = ""
    """Of a link. It is relative if it lies inside the folder."""


Entries = dict[str, FolderEntry]
"""By relative path."""


def entries_of(folder: Path) -> Entries:
    """No link inside it is followed. Sockets, pipes and devices are left out."""
    return dict(_below(folder, ""))


def _below(root: Path, within: str) -> Iterator[tuple[str, FolderEntry]]:
    with suppress(FileNotFoundError, NotADirectoryError):  # A running trial removes what it likes.
        for found in list(os.scandir(root / within)):
            with suppress(FileNotFoundError):
                name, status = within + found.name, found.stat(follow_symlinks=False)
                if stat.S_ISLNK(status.st_mode):
                    yield name, FolderEntry("link", target=leads_to(root, Path(name)))
                elif stat.S_ISDIR(status.st_mode):
                    yield name, FolderEntry("folder")
                    yield from _below(root, f"{name}/")
                elif stat.S_ISREG(status.st_mode):
                    times = status.st_mtime_ns, status.st_ctime_ns
                    mode = status.st_mode & 0o777
                    yield name, FolderEntry("file", status.st_size, mode, *times, status.st_ino)


def looks_like_a_stream(name: str) -> bool:
    """Like a file that only grows, and of which any beginning is of use."""
    return bool(_STREAM.search(name))


def state_of(entries: Entries) -> str:
    """A hash that changes with anything but the streams."""
    settled = sorted(item for item in entries.items() if not looks_like_a_stream(item[0]))
    return digest(ascii(settled).encode())


class OpenForWriting(NamedTuple):
    streams: set[str]
    """Those that are only added to."""
    others: set[str]


def writers_of(pids: Iterable[int], folder: Path) -> OpenForWriting:
    """The files in the folder that these processes have open for writing."""
    found, prefix = OpenForWriting(set(), set()), f"{folder}/"
    for pid in pids:
        with suppress(psutil.Error, OSError):
            for file in psutil.Process(pid).open_files():
                if file.flags & (os.O_WRONLY | os.O_RDWR) and file.path.startswith(prefix):
                    name = file.path.removeprefix(prefix)
                    is_stream = file.flags & os.O_APPEND or looks_like_a_stream(name)
                    (found.streams if is_stream else found.others).add(name)
    return found
