"""Changing a trial's folder all at once, with files that arrive piece by piece.

They gather beside the folder under numbers, and a list of the changes is written last. From then
on the changes are certain: if the process dies, `settle` makes the rest of them.
"""

import errno
import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from freshsweep.errors import Halted
from freshsweep.system import file_trees
from freshsweep.system.folder_entries import Entries, FolderEntry
from freshsweep.system.trial_files import LOG_NAME

_PREFIX, _LIST = ".arriving-", "changes.json"
_TO_WRITE = os.O_WRONLY | os.O_CREAT | os.O_CLOEXEC


class FolderChanges(NamedTuple):
    entries: Entries
    """What is new or has changed. A file's number is its place in this."""
    removed: list[str]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries.values())


class Piece(NamedTuple):
    file: int
    offset: int
    data: bytes


class Staging:
    def __init__(self, folder: Path) -> None:
        self._place = folder.with_name(f"{_PREFIX}{uuid.uuid4().hex[:8]}-{folder.name}")
        self._place.mkdir(parents=True)

    def write(self, pieces: Sequence[Piece]) -> None:
        """In any order, and from several threads."""
        for number, offset, data in pieces:
            with open(os.open(self._place / f"{number:d}", _TO_WRITE, 0o600), "wb") as file:
                file.seek(offset)
                file.write(data)

    def seal(self, changes: FolderChanges, *, is_at_home: bool) -> None:
        """The slow half of a commit, which changes nothing yet."""
        spared = [LOG_NAME] * is_at_home
        for name in (*changes.entries, *changes.removed):
            if {"", ".", ".."} & set(name.split("/")) or name.split("/")[0] in spared:
                raise ValueError(f"{name!r} is no place in a trial's folder")
        for number, (name, entry) in enumerate(changes.entries.items()):
            if entry.kind == "link":
                _link(entry.target, self._place / str(number))
            elif entry.kind == "file":
                with open(self._place / str(number), "ab") as file:
                    if file.tell() != entry.size:
                        raise ValueError(f"{name} has not arrived whole")
                    os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))
                    with suppress(PermissionError):  # Some disks have no modes.
                        os.fchmod(file.fileno(), entry.mode & 0o777 | stat.S_IRUSR)
                    if is_at_home:
                        os.fsync(file)
        with open(self._place / "draft", "w") as draft:
            json.dump(changes, draft)
            draft.flush()
            if is_at_home:
                os.fsync(draft)

    def commit(self) -> None:
        """One that has failed half way is completed first, so that it never follows this one."""
        number = self._place.name.rpartition("-")[2]
        for earlier in self._place.parent.glob(f"{_PREFIX}*-{number}/{_LIST}"):
            _carry_out(earlier.parent)
        os.rename(self._place / "draft", self._place / _LIST)
        _carry_out(self._place)

    def discard(self) -> None:
        """Unless a commit has begun."""
        if not (self._place / _LIST).exists():
            shutil.rmtree(self._place, ignore_errors=True)


def settle(trials: Path) -> None:
    """Finish or discard what was arriving when a process ended."""
    for place in trials.glob(f"{_PREFIX}*"):
        try:
            if (place / _LIST).exists():
                _carry_out(place)
        except OSError as error:
            raise Halted(
                f"A trial's files that came from a node cannot be stored: {error}. Mend that and"
                f" resume, or remove {place} to go on without them."
            ) from None
        shutil.rmtree(place, ignore_errors=True)


def _link(target: str, place: Path) -> None:
    try:
        os.symlink(target, place)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):  # Some disks have no links.
            raise


def _carry_out(place: Path) -> None:
    """It may be repeated."""
    entries, removed = json.loads((place / _LIST).read_text())
    (folder := place.with_name(place.name.rpartition("-")[2])).mkdir(exist_ok=True)
    for number, (name, fields) in enumerate(entries.items()):
        entry, staged = FolderEntry(*fields), place / str(number)
        *above, last = name.split("/")
        with _entered(folder, [*above, last] if entry.kind == "folder" else above) as parent:
            if os.path.lexists(staged):
                if _is_folder(last, parent):
                    _remove(last, parent)
                os.rename(staged, last, dst_dir_fd=parent)
    for name in removed:
        *above, last = name.split("/")
        with suppress(FileNotFoundError), _entered(folder, above, makes=False) as parent:
            _remove(last, parent)
    os.unlink(place / _LIST)
    shutil.rmtree(place, ignore_errors=True)


@contextmanager
def _entered(folder: Path, names: Sequence[str], *, makes: bool = True) -> Iterator[int]:
    """Step by step and never through a link, so that nothing lands outside the folder."""
    with ExitStack() as stack:
        here = stack.enter_context(file_trees.opened(folder))
        for name in names:
            if not _is_folder(name, here):
                if not makes:
                    raise FileNotFoundError(name)
                _remove(name, here)
                os.mkdir(name, dir_fd=here)
            here = stack.enter_context(file_trees.opened(name, here))
        yield here


def _is_folder(name: str, parent: int) -> bool:
    with suppress(FileNotFoundError):
        return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    return False


def _remove(name: str, parent: int) -> None:
    if _is_folder(name, parent):
        file_trees.empty(name, parent)
        os.rmdir(name, dir_fd=parent)
    else:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)
