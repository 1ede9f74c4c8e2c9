"""What trials write into a node's copy of the project, which is removed with all that is in it."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress

from freshsweep.system.kept_code import SITE
from freshsweep.wire.plan import Command, Plan

_MOST_FOLDERS = 400
_MOST_IN_A_FOLDER = 500
_MOST_ENTRIES = 4000


def stray_files(plan: Plan) -> str | None:
    """A warning's text. `plan` is the node's."""
    if plan.moved.mirror is None:
        return None
    with suppress(OSError):
        unpacked = os.stat(plan.code_copy / SITE).st_ctime_ns
        for entry in itertools.islice(_entries(plan.moved.mirror, str(plan.root)), _MOST_ENTRIES):
            with suppress(FileNotFoundError):
                if entry.is_file(follow_symlinks=False) and entry.stat().st_ctime_ns > unpacked:
                    return _warning(entry.path, plan)
    return None


def _entries(mirror: str, root: str) -> Iterator[os.DirEntry[str]]:
    """Those nearest to the working folder first."""
    is_a_copy = root.startswith(f"{mirror}/") and not os.path.islink(root)
    folders, seen = [root if is_a_copy else mirror], set()
    for folder in itertools.islice(folders, _MOST_FOLDERS):
        seen.add(folder)
        found: list[os.DirEntry[str]] = []
        with suppress(OSError), os.scandir(folder) as scan:
            own = (entry for entry in scan if not entry.is_symlink())
            found = list(itertools.islice(own, _MOST_IN_A_FOLDER))
        yield from found
        near = [entry.path for entry in found if entry.is_dir() and entry.name != "__pycache__"]
        near += [os.path.dirname(folder)] * (folder != mirror)
        folders += (path for path in near if path not in seen)


def _warning(path: str, plan: Plan) -> str:
    name = os.path.relpath(plan.moved.back(path), plan.moved.back(str(plan.root)))
    is_command = isinstance(plan.objective, Command)
    place = "pass it as {trial_dir}" if is_command else "call freshsweep.trial_dir()"
    return (
        f"A trial wrote {name} into a node's copy of the project, which is not brought home and is"
        f" removed after the run. Write what you need in the trial's own folder: {place}."
    )
