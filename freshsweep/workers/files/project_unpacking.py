"""The project's archive, and how a node unpacks it.

Below `files/` it has the project under the driver's absolute paths, so that its folders keep their
places relative to each other. Below `code/` it has the run's copy of the code that the node sees.
"""

import itertools
import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Self

from freshsweep.system.kept_code import KeptCode

FILES, CODE, LAYOUT = "files", "code", "layout.json"
_MOST_NEIGHBOURS = 5000


@dataclass(frozen=True)
class ArchiveLayout:
    """All its paths are the driver's."""

    places: dict[str, str]
    """Each name of a folder or file that was sent, with its real path."""
    searched: list[str]
    """Where the driver's Python finds modules that were sent."""
    links: dict[str, str]
    """Each with the real path that it leads to."""
    stand_ins: dict[str, str]
    """What was not sent, with the real path at which the node may have it."""
    environments: list[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / LAYOUT).read_bytes()))


def unpack(archive: IO[bytes], folder: Path) -> None:
    """Links are made last, and never below one another, so nothing is written through one."""
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        tar.extraction_filter = lambda member, _: member
        tar.extractall(folder, _checked(tar))
        whole = {member.name.removeprefix(FILES) for member in tar if member.isdir()}
    layout, mirror = ArchiveLayout.read(folder), str(folder / FILES)
    for path, target in layout.stand_ins.items():
        if os.path.exists(target):
            _link(mirror, path, target)
    for path, target in layout.links.items():
        is_here = os.path.lexists(mirror + target)
        _link(mirror, path, os.path.relpath(target, os.path.dirname(path)) if is_here else target)
    for partial in [found.removeprefix(mirror) for found, _, _ in os.walk(mirror)]:
        if partial not in whole:
            _link_neighbours(mirror, partial or "/")
    KeptCode(str(folder / CODE)).complete()


def _checked(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for member in tar:
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts or not (member.isreg() or member.isdir()):
            raise tarfile.TarError(f"{member.name!r} has no place in the archive")
        yield member


def _link(mirror: str, path: str, target: str) -> None:
    folder = os.path.dirname(place := mirror + os.path.normpath(f"/{path.lstrip('/')}"))
    if os.path.realpath(folder) == folder and not os.path.lexists(place):
        os.makedirs(folder, exist_ok=True)
        os.symlink(target, place)


def _link_neighbours(mirror: str, folder: str) -> None:
    """Of a folder that was not sent, so that `../data` is the node's own where it has one."""
    names: list[str] = []
    with suppress(OSError), os.scandir(folder) as entries:
        names = [entry.name for entry in itertools.islice(entries, _MOST_NEIGHBOURS)]
    for path in (os.path.join(folder, name) for name in names if name != ".git"):
        _link(mirror, path, path)
