"""Which folders make up the project."""

import importlib.util
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

import psutil

from freshsweep.orchestrator.run_code import first_files
from freshsweep.system import user_code
from freshsweep.system.kept_code import KeptCode
from freshsweep.system.processes import PACKAGE_PARENT
from freshsweep.wire.plan import Command, Plan, Shipped

_TOP_MARKS = (".git", ".hg", "pyproject.toml", "setup.py")
_MOST_LEVELS_APART = 2
_OF_THE_MACHINE = re.compile(
    r"/(dev|proc|sys|(usr/(local/)?)?(etc|s?bin|lib|lib64|include|share))/"
)
_UPWARD = re.compile(r"""(?:^|[\s='":,])(\.\./[^\s'":,]*)""")


def is_within(path: str, *folders: str) -> bool:
    return any(path == one or path.startswith(one.rstrip("/") + "/") for one in folders)


def upward(path: str) -> Iterator[str]:
    """It, and the folders above it."""
    while path != "/":
        yield path
        path = os.path.dirname(path)


def outermost(paths: Iterable[str]) -> list[str]:
    found = set(paths) - {"/"}
    return sorted(path for path in found if found.isdisjoint(upward(os.path.dirname(path))))


def is_broad(folder: str) -> bool:
    """Whether it holds much that belongs to no one project, as a home folder does."""
    home = os.path.realpath(os.path.expanduser("~"))
    general = (home, tempfile.gettempdir(), "/", "/tmp", "/home", "/mnt", "/opt", "/usr")
    is_above_home = is_within(home, folder) and not _is_marked(folder)
    return is_above_home or folder in map(os.path.realpath, general)


def is_of_the_machine(path: str) -> bool:
    scripts = os.path.realpath(os.path.dirname(sys.executable))
    is_installed = is_within(path, scripts) or not user_code.is_user_path(path)
    return is_installed or bool(_OF_THE_MACHINE.match(f"{path}/"))


@dataclass(frozen=True)
class Extent:
    """Its paths are real ones, unless they are said to be as written."""

    plan: Plan

    @cached_property
    def kept(self) -> KeptCode:
        return KeptCode(str(self.plan.code_copy), user_code.is_user_path)

    @cached_property
    def working(self) -> list[str]:
        """The config's folder, and that of the trials if it is another."""
        folders = filter(None, (self.plan.home, self.plan.root))
        return list(dict.fromkeys(map(os.path.realpath, folders)))

    @cached_property
    def anchors(self) -> list[str]:
        """A node sees the project if it sees these."""
        programs = (_folder_or_file(os.path.realpath(file)) for file in self._programs)
        return [path for path in dict.fromkeys([*self.working, *programs]) if path != "/"]

    @cached_property
    def main(self) -> list[str]:
        """The tops of the repositories that hold the anchors."""
        tops = [_marked_top(path) or self._unmarked_top(path) for path in self.anchors]
        return outermost(tops)

    @cached_property
    def imported(self) -> list[str]:
        """The user's modules elsewhere that the run's code uses."""
        files = (file for file in self.kept.originals() if not is_within(file, *self.main))
        packages = [_package_of(file) for file in files if not is_of_the_machine(file)]
        return self._others([*packages, *map(os.path.realpath, self.plan.python_path)])

    @cached_property
    def nearby(self) -> list[str]:
        """What it may use besides: editable installs, and a command's `../data`."""
        return self._others([*self._editable, *map(os.path.realpath, self._arguments)])

    @cached_property
    def written(self) -> list[str]:
        """The names by which the run knows its files, which may lead through links."""
        objective = self.plan.objective
        own = (*objective.sys_path, *objective.files) if isinstance(objective, Shipped) else ()
        folders = map(str, self.plan.code_folders)
        names = (*folders, *self._programs, *self._arguments, *own, *sys.path)
        return [os.path.abspath(name) for name in (*names, os.environ.get("PWD", "/"))]

    @cached_property
    def searched(self) -> list[str]:
        """Where Python finds the user's modules here, and may not on a node."""
        folders = [*map(os.path.realpath, sys.path), *map(os.path.dirname, self._editable)]
        own = (one for one in folders if user_code.is_user_path(f"{one}/__init__.py"))
        return [one for one in dict.fromkeys(own) if one != PACKAGE_PARENT and os.path.isdir(one)]

    @cached_property
    def mounts(self) -> set[str]:
        """A node may well share one of these, and not the folder that it is in."""
        return {one.mountpoint for one in psutil.disk_partitions(all=True)}

    def is_around(self, folder: str) -> bool:
        """Whether it holds the project, or much else. It is then not sent whole."""
        return is_broad(folder) or any(is_within(top, folder) for top in self.main)

    @cached_property
    def _programs(self) -> list[str]:
        objective = self.plan.objective
        files: Iterable[str | Path] = first_files(self.plan)
        if isinstance(objective, Shipped):
            files = filter(None, [objective.main_file])
        found = (os.path.abspath(file) for file in files if os.path.isfile(file))
        return [file for file in found if not is_of_the_machine(os.path.realpath(file))]

    @cached_property
    def _arguments(self) -> list[str]:
        objective = self.plan.objective
        words = objective.argv if isinstance(objective, Command | Shipped) else ()
        named = (self.plan.root / path for word in words for path in _UPWARD.findall(word))
        return [os.path.normpath(path) for path in named if os.path.exists(path)]

    @cached_property
    def _editable(self) -> list[str]:
        """Their packages, but for those that every node must have itself."""
        found = []
        for name in sorted(_editable_names() - user_code.versions().keys()):
            with suppress(ImportError, ValueError):
                if spec := importlib.util.find_spec(name):
                    found += list(spec.submodule_search_locations or filter(None, [spec.origin]))
        return [os.path.realpath(path) for path in found if os.path.exists(path)]

    def _unmarked_top(self, anchor: str) -> str:
        """`configs/` and `examples/` are taken for parts of the folder that holds them."""
        top = anchor
        for other in self.anchors:
            common = os.path.commonpath([anchor, other])
            levels = max(path.count("/") for path in (anchor, other)) - common.count("/")
            if levels <= _MOST_LEVELS_APART and not is_broad(common):
                top = min(top, common, key=len)
        return top

    def _others(self, paths: Iterable[str]) -> list[str]:
        own = (path for path in paths if os.path.exists(path) and not is_of_the_machine(path))
        return outermost(p for p in own if not (is_within(p, *self.main) or self.is_around(p)))


def _is_marked(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, mark)) for mark in _TOP_MARKS)


def _marked_top(path: str) -> str | None:
    for folder in upward(path):
        if is_broad(folder):
            break
        if _is_marked(folder):
            return folder
    return None


def _folder_or_file(file: str) -> str:
    return file if is_broad(folder := os.path.dirname(file)) else folder


def _package_of(file: str) -> str:
    """The outermost, or the folder of a module that is in none."""
    package = _folder_or_file(file)
    while all(os.path.exists(f"{one}/__init__.py") for one in (package, os.path.dirname(package))):
        package = os.path.dirname(package)
    return package


def _editable_names() -> set[str]:
    names = set()
    for install in metadata.distributions():
        with suppress(ValueError, KeyError, TypeError):
            if json.loads(install.read_text("direct_url.json") or "")["dir_info"]["editable"]:
                listed = install.read_text("top_level.txt")
                names.update((listed or install.name.replace("-", "_")).split())
    return names
