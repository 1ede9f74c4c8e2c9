"""Copying and emptying a folder, without ever following a link inside it.

Both are generators that take one step for each file, so that their caller can stop them.
"""

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

NEARLY_NOTHING = 1 << 20
"""A disk with less free counts as full."""
_FICLONE = 0x40049409  # Python names it from 3.12 on.


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def opened(folder: Path | str, inside: int | None = None) -> Iterator[int]:
    """Its descriptor. It raises OSError for a link."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
    descriptor = os.open(folder, flags, dir_fd=inside)
    try:
        if (mode := os.fstat(descriptor).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            os.fchmod(descriptor, mode | stat.S_IRWXU)
        yield descriptor
    finally:
        os.close(descriptor)


def emptying(folder: int, spared: Container[str] = ()) -> Iterator[int]:
    """Gives the bytes that each step frees. What cannot go raises OSError, after all the rest."""
    failure: OSError | None = None
    for name in (name for name in os.listdir(folder) if name not in spared):
        try:
            found = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if not stat.S_ISDIR(found.st_mode):
                os.unlink(name, dir_fd=folder)
                yield found.st_size if found.st_nlink == 1 else 0
            elif found.st_dev != os.fstat(folder).st_dev:
                raise OSError(errno.EXDEV, "Another file system is mounted there", name)
            else:
                with opened(name, folder) as inner:
                    yield from emptying(inner)
                os.rmdir(name, dir_fd=folder)
        except FileNotFoundError:
            continue
        except OSError as error:
            failure = failure or error
    if failure:
        raise failure


def empty(folder: Path | str, inside: int | None = None) -> None:
    """All steps of `emptying` at once."""
    with opened(folder, inside) as descriptor:
        for _ in emptying(descriptor):
            pass


def copying(source: Path, target: Path, left_out: Container[str]) -> Iterator[None]:
    """Times and modes are kept. Sockets, pipes and devices are left out."""
    root = source.resolve()

    def steps(within: Path) -> Iterator[None]:
        for entry in list(os.scandir(root / within)):
            if (name := within / entry.name).as_posix() in left_out:
                continue
            if entry.is_symlink():
                (target / name).symlink_to(leads_to(source, name))
            elif entry.is_dir():
                (target / name).mkdir()
                yield from steps(name)
                shutil.copystat(entry, target / name)
            elif entry.is_file():
                _clone(root / name, target / name)
            yield

    return steps(Path())


def leads_to(source: Path, link: Path) -> str:
    """A link into the original must lead into the copy, or writing through it would be shared."""
    text, root = os.readlink(source / link), source.resolve()
    written = Path(os.path.normpath(root / link.parent / text))
    for folder, end in ((root, written), (source, written), (root, os.path.realpath(written))):
        if Path(end).is_relative_to(folder):
            return os.path.relpath(end, folder / link.parent)
    return str(written)


def _clone(source: Path, target: Path) -> None:
    with source.open("rb") as original, target.open("xb") as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
        except OSError:  # The file system has no reflinks.
            shutil.copyfile(source, target)
    shutil.copystat(source, target)
