"""The one owner of the user's code in a run: its copy, each trial's hash, and word of edits."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from freshsweep.errors import Halted, Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.system import import_graph, kept_code, user_code
from freshsweep.system.kept_code import KeptCode
from freshsweep.wire.plan import Command, FromCaller, Plan

MOST_NEIGHBOURS = 500


class RunCode:
    def __init__(self, plan: Plan, note: Callable[[str], None]) -> None:
        self.digests: dict[str, str] = {}
        """Of each file that this run has used or could use, as it was at the start."""
        self._plan, self._note = plan, note
        self._kept = KeptCode(str(plan.code_copy), user_code.is_user_path)
        self._common: set[str] = set()  # What every trial counts as its code.
        self._looked_at: dict[str, tuple[int, ...] | None] = {}
        self._shell_scripts: set[str] = set()
        self._said: set[str] = set()
        self._uncopied: dict[str, str | None] = {}

    def make_copy(self) -> None:
        for stale in self._plan.dir.glob(SweepPaths(Path()).code_copy("*").name):
            shutil.rmtree(stale, ignore_errors=True)
        sources = import_graph.reachable(first_files(self._plan), *self._plan.code_folders)
        self.digests = {path: user_code.digest(source) for path, source in sources.items()}
        self._common = set(map(os.path.realpath, sources))
        self._shell_scripts = {p for p, text in sources.items() if import_graph.is_shell(p, text)}
        try:
            for path, source in (dict(_neighbours(sources)) | sources).items():
                self._kept.keep(path, source)
            self._kept.complete()
            (self._plan.code_copy / ".gitignore").write_text("*\n")  # `git stash -u` spares it.
        except OSError as error:
            problem = f"{self._plan.dir}: {error.strerror}"
            raise Refused(f"The run's copy of your code cannot be written to {problem}") from None

    def close(self) -> None:
        shutil.rmtree(self._plan.code_copy, ignore_errors=True)

    def imported(self, files: Iterable[str]) -> None:
        """By a template, and so for every trial."""
        self._common |= {path for path in files if self._digest_of_copy(path)}

    def check_copy(self) -> None:
        """Before a result is stored. Without the copy, its trial has run the files as they are."""
        if self._has_its_copy():
            return
        self.notice_edits()
        if self.is_stale:
            raise Halted(
                f"The run's copy of your code, {self._plan.code_copy}, has been deleted, and the"
                " code has changed. Resume to go on with the code as it is now."
            )

    def hash_for(self, files: Iterable[str]) -> str:
        """Of a trial that has loaded these. Only contents count, so the project may move."""
        paths = self._common.union(files)
        found = [self._digest_of_copy(path) or self._digest_of_uncopied(path) for path in paths]
        objective = self._plan.objective
        in_no_file = objective.code if isinstance(objective, FromCaller) else ""
        return user_code.digest("".join([in_no_file, *sorted(filter(None, found))]).encode())

    def notice_edits(self) -> None:
        touched = [path for path in self.digests.keys() - self._said if self._was_touched(path)]
        edited = [p for p, now in user_code.digests(touched).items() if now != self.digests[p]]
        self._said.update(edited)
        python = [path for path in edited if path not in self._shell_scripts]
        if python and self._has_its_copy():
            self._note(
                f"{_changed(python)}. This run's trials keep the code that it began with, and the"
                " edit takes effect on the next run."
            )
        if others := [path for path in edited if path not in python]:
            self._note(f"{_changed(others)}. Later trials run a shell script as it is.")

    @property
    def is_stale(self) -> bool:
        """Whether trials run without an edit that has been made."""
        return bool((self._said & self.digests.keys()) - self._shell_scripts)

    def _has_its_copy(self) -> bool:
        return (self._plan.code_copy / kept_code.SITE / "sitecustomize.py").exists()

    def _was_touched(self, path: str) -> bool:
        before, self._looked_at[path] = self._looked_at.get(path, ()), None
        with suppress(OSError):
            status = os.stat(path)
            self._looked_at[path] = status.st_ino, status.st_ctime_ns, status.st_size
        return before != self._looked_at[path]

    def _digest_of_copy(self, path: str) -> str | None:
        """A node with a copy of its own has not added to this one what its trials have loaded."""
        if path not in self.digests and (copy := self._kept.adopt(path)):
            self.digests[path] = user_code.digest(Path(copy).read_bytes())
        return self.digests.get(path)

    def _digest_of_uncopied(self, path: str) -> str | None:
        """What libraries generate elsewhere, or a trial in its own folder, is not counted."""
        file, trials = Path(path), SweepPaths(self._plan.dir.resolve()).trials
        is_own = any(file.is_relative_to(folder.resolve()) for folder in self._plan.code_folders)
        if not is_own or file.is_relative_to(trials):
            return None
        digest = user_code.digests([path])[path]
        if self._uncopied.setdefault(path, digest) != digest and path not in self._said:
            self._said.add(path)
            self._note(
                f"{user_code.names_of([path])} is newer than this run, so each trial runs it as it"
                " is then, and it has changed between trials."
            )
        return digest


def _changed(paths: list[str]) -> str:
    names = user_code.names_of(paths)
    return f"{names} {'have' if ', ' in names else 'has'} changed"


def first_files(plan: Plan) -> Iterator[Path]:
    """Where the user's code could begin. Not all of them exist."""
    objective = plan.objective
    if isinstance(objective, FromCaller):
        return map(Path, objective.files)
    program = objective.argv if isinstance(objective, Command) else objective
    return import_graph.files_named_by(program, *plan.code_folders)


def _neighbours(paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """What is imported by a computed name, as a config's `model: resnet` is, mostly lies beside."""
    folders = dict.fromkeys(Path(way).parent for p in paths for way in (p, os.path.realpath(p)))
    files = (file for folder in folders for file in folder.glob("*.py"))
    for file in itertools.islice(files, MOST_NEIGHBOURS):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size <= import_graph.MOST_BYTES:
                yield str(file), file.read_bytes()
