"""Making the archive that `project_unpacking.py` describes."""

import io
import json
import os
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import asdict

from freshsweep.errors import Refused
from freshsweep.orchestrator.project.extent import Extent, is_within, upward
from freshsweep.orchestrator.project.omissions import Omission
from freshsweep.orchestrator.project.tree_walk import ProjectFiles
from freshsweep.workers.files.project_copy import name_of
from freshsweep.workers.files.project_unpacking import CODE, FILES, LAYOUT, ArchiveLayout

_CHUNK_BYTES = 4 << 20
_NEVER_THE_NODES = (Omission.HISTORY, Omission.STUDY)


class ProjectArchive:
    """It lies in a file without a name, which goes with this process."""

    def __init__(
        self, found: ProjectFiles, tops: list[str], seen: list[str], extent: Extent
    ) -> None:
        """`tops` are what is sent, and `seen` what the node has itself. `found` is kept true."""
        self._found, self._tops, self._extent = found, tops, extent
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            with tarfile.open(fileobj=self._file, mode="w") as self._tar:
                self._add_project()
                self._add_code()
                self._add_bytes(LAYOUT, json.dumps(asdict(self._layout(seen))).encode())
            self.size, self.name = self._file.tell(), name_of(self._file)
        except OSError as error:
            raise Refused(
                f"the project cannot be packed for it in the driver's {tempfile.gettempdir()}"
                f" ({error.strerror or error}). Set TMPDIR to a larger disk, or send less with"
                " `ship`"
            ) from None

    def chunks(self) -> Iterator[bytes]:
        """Several threads may read at once."""
        for offset in range(0, self.size, _CHUNK_BYTES):
            yield os.pread(self._file.fileno(), _CHUNK_BYTES, offset)

    def _add_project(self) -> None:
        found, kept = self._found, self._extent.kept
        for folder in sorted(found.folders):
            member = tarfile.TarInfo(FILES + folder)
            member.type, member.mode = tarfile.DIRTYPE, 0o755
            self._tar.addfile(member)
        for path in kept.originals():
            if self._has_been_deleted(path):
                found.files[path] = 0
        for path in sorted(found.files):
            # The driver hashes a trial's code from the run's copy, so what is sent goes in there.
            if not self._add_file(FILES + path, kept.adopt(path) or path, _modified(path)):
                del found.files[path]
                found.left_out[path] = Omission.UNREADABLE

    def _has_been_deleted(self, path: str) -> bool:
        nearest = next(filter(os.path.lexists, upward(path)), None)
        return nearest in self._found.folders and nearest != path

    def _add_code(self) -> None:
        """The run's copy of the code that the node reads from the driver's own paths."""
        copy = str(self._extent.plan.code_copy)
        for kind in ("files", "links"):
            for folder, _, names in sorted(os.walk(top := f"{copy}/{kind}")):
                for path in (f"{folder}/{name}".removeprefix(top) for name in sorted(names)):
                    if path not in self._found:
                        self._add_file(f"{CODE}/{kind}{path}", top + path)

    def _add_file(self, name: str, source: str, modified: int = 0) -> bool:
        """False if it cannot be read to its end."""
        try:
            file = open(source, "rb")  # noqa: SIM115
        except OSError:
            return False
        with file:
            status, member, start = os.fstat(file.fileno()), tarfile.TarInfo(name), self._tar.offset
            member.size, member.mode = status.st_size, status.st_mode & 0o777 | 0o400
            member.mtime = modified
            try:
                self._tar.addfile(member, file)
            except OSError as error:
                if error.errno is not None:
                    raise
                self._tar.offset = self._file.truncate(self._file.seek(start))  # It has shrunk.
                return False
        return True

    def _add_bytes(self, name: str, data: bytes) -> None:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        self._tar.addfile(member, io.BytesIO(data))

    def _layout(self, seen: list[str]) -> ArchiveLayout:
        found = self._found
        targets = set(found.links.values())
        tops = [top for top in self._tops if not (top in targets and top in found.files)]
        aliases = dict(self._aliases(tops))
        links = {
            os.path.join(os.path.realpath(os.path.dirname(name)), os.path.basename(name)): real
            for name, real in aliases.items()
            if os.path.islink(name)
        }
        left_out = sorted(found.left_out.items())
        absent = [path for path, why in left_out if why not in _NEVER_THE_NODES]
        return ArchiveLayout(
            places=aliases | {top: top for top in tops},
            searched=[
                folder
                for folder in self._extent.searched
                if folder in found.folders or any(is_within(top, folder) for top in tops)
            ],
            links=dict(sorted((links | found.links).items())),
            stand_ins={
                path: os.path.realpath(path)
                for path in (*absent, *seen)
                if os.path.basename(path) != "__pycache__"
            },
            environments=[path for path, why in left_out if why is Omission.ENVIRONMENT],
        )

    def _aliases(self, tops: list[str]) -> Iterator[tuple[str, str]]:
        """The names that lead into what is sent through a link outside it."""
        for name in self._extent.written:
            for one in reversed(list(upward(name))):
                if is_within(real := os.path.realpath(one), *tops):
                    if one != real:
                        yield one, real
                    break


def _modified(path: str) -> int:
    try:
        return max(0, int(os.stat(path).st_mtime))
    except OSError:
        return 0
