"""Where a report may go. It replaces only a page, and only once it is written whole."""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths

_PAGE_SUFFIXES = (".html", ".htm")
_DATABASE_ENDINGS = ("-wal", "-shm", "-journal")
_HEAD_BYTES = 1 << 14


def check(output: Path, folder: Path | None, database: Path | None) -> None:
    """Refuses an output that could cost the user anything but a page."""
    target = Path(os.path.realpath(output))
    own = [*(_own_files(folder) if folder else []), *([database] if database else [])]
    made = [target, *(parent for parent in target.parents if not parent.exists())]
    if any(_belongs_to(file, path) for file in own for path in made):
        raise refusal(output, "it is one of the sweep's own files")
    if any(map(_belongs_to_a_database, made)):
        raise refusal(output, "it belongs to a database")
    if _is_report(target):
        return
    trials = folder and SweepPaths(folder).trials.resolve()
    in_trials = trials and any(way.is_relative_to(trials) for way in (target, output.absolute()))
    if in_trials and (target.exists() or not _is_page(target)):
        raise refusal(output, "it is among the trials' files")
    if target.is_block_device() or (target.is_file() and not _may_be_lost(output, target)):
        raise refusal(output, "it exists, and is neither a report nor an .html file")


def refusal(output: Path, reason: str | None) -> Refused:
    return Refused(f"cannot write the report to {output}: {reason}. Name another file.")


def is_stdout(output: Path) -> bool:
    with suppress(OSError):
        return not _is_page(output) and os.path.samestat(output.stat(), os.fstat(1))
    return False


def save(page: bytes, output: Path) -> None:
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(output.stat().st_mode) or _is_descriptor(output):
            output.write_bytes(page)
            return
        os.close(os.open(output, os.O_WRONLY))  # A rename would pass over its being read-only.
    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".report-{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):
                shutil.copymode(target, draft)
            file.write(page)
            file.flush()
            os.fsync(file.fileno())  # Some file systems tell of a full disk only now.
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _own_files(folder: Path) -> Iterator[Path]:
    paths = SweepPaths(folder)
    for name, member in vars(SweepPaths).items():
        if isinstance(member, property) and name != "report":
            yield getattr(paths, name)


def _belongs_to(file: Path, path: Path) -> bool:
    """Also what is named after the file, such as a lock or an older log, even if not there now."""
    with suppress(OSError):
        if path.samefile(file):
            return True
    for name in (os.path.realpath(file), str(file.parent.resolve() / file.name)):
        is_named_after = str(path).startswith(f"{name}.") and not _is_page(path)
        if str(path) == name or is_named_after:
            return True
    return False


def _belongs_to_a_database(path: Path) -> bool:
    return path.name.endswith(_DATABASE_ENDINGS) and Path(str(path).rpartition("-")[0]).is_file()


def _is_page(path: Path) -> bool:
    return path.suffix.lower() in _PAGE_SUFFIXES


def _is_descriptor(output: Path) -> bool:
    return output.parent == Path("/dev/fd") or output == Path("/dev/stderr") or is_stdout(output)


def _is_report(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            return head.startswith(b"<!DOCTYPE html>") and "· freshsweep</title>".encode() in head
    return False


def _may_be_lost(output: Path, target: Path) -> bool:
    """An empty file may be a lock or an `__init__.py`, unless a shell or `mktemp` has made it."""
    if _is_page(target) or is_stdout(output):
        return True
    is_temporary = target.parent == Path(tempfile.gettempdir()).resolve()
    is_temporary = is_temporary and target.name.startswith("tmp")
    return (is_temporary or _is_descriptor(output)) and target.stat().st_size == 0
