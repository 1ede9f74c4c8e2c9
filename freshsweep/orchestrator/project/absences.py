"""Telling a trial that has failed on a file that its node was not sent."""

import errno
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from freshsweep.orchestrator.folder import misplaced
from freshsweep.orchestrator.project.extent import (
    Extent,
    is_of_the_machine,
    is_within,
    upward,
)
from freshsweep.orchestrator.project.omissions import Omission
from freshsweep.orchestrator.project.ship_rules import pattern_for
from freshsweep.wire.plan import Command, Plan

_MOST_NEIGHBOURS = 200
_WORD = re.compile(r"(?<![\w./-])[\w.-]+(?![\w/-])")
_ASSERTED = re.compile(r"^\s+assert\b.*", re.MULTILINE)
_DEFINED = re.compile(r"^\s*(?:export\s+)?([A-Za-z_]\w{2,})\s*=", re.MULTILINE)
_NOT_FOUND = (FileNotFoundError.__name__, os.strerror(errno.ENOENT))


@dataclass(frozen=True)
class ProjectPacked:
    """The dispatcher's word that it has made an archive. Its paths are real ones."""

    tops: tuple[str, ...]
    seen: tuple[str, ...]
    """What the nodes that get it have themselves."""
    sent: frozenset[str] = field(repr=False)
    left_out: Mapping[str, Omission] = field(repr=False)


class Absences:
    """It lives in the driver."""

    def __init__(self, plan: Plan, source: Path | None) -> None:
        """`source` is the config file."""
        self._plan, self._source, self._extent = plan, source, Extent(plan)
        self._packed: list[ProjectPacked] = []

    def packed(self, news: ProjectPacked) -> None:
        self._packed.append(news)

    def explain(self, error: str) -> str | None:
        """For an error from a node that was sent the project, with the driver's paths in it."""
        lines = [*misplaced.telling_lines(error), *_ASSERTED.findall(error)[-1:]]
        for news in self._packed:
            for reading in (self._modules, self._files, self._variables, self._misnamed):
                if sentence := next(filter(None, reading(lines, news)), None):
                    return sentence
        return None

    def _modules(self, lines: list[str], news: ProjectPacked) -> Iterator[str | None]:
        argv = self._plan.objective.argv if isinstance(self._plan.objective, Command) else ()
        for name in misplaced.missing_modules(lines, argv):
            beside = (path for path in news.left_out if _stem(path) == name.partition(".")[0])
            others = (*self._extent.anchors, *self._extent.searched, *map(os.path.dirname, beside))
            for folder in (*self._plan.code_folders, *map(Path, others), *self._neighbours()):
                if misplaced.has_module(folder, name):
                    place = str(folder.joinpath(*name.split(".")))
                    yield self._why_absent(place if os.path.isdir(place) else f"{place}.py", news)
                    break

    def _neighbours(self) -> Iterator[Path]:
        """Of the project, which its code may put on `sys.path` itself."""
        for parent in (Path(top).parent for top in self._extent.main):
            for folder in (parent, *itertools.islice(parent.glob("*/"), _MOST_NEIGHBOURS)):
                yield from (folder, folder / "src")

    def _files(self, lines: list[str], news: ProjectPacked) -> Iterator[str | None]:
        texts = [text for line in lines for text in misplaced.possible_paths(line)]
        texts += [word for line in lines for word in _WORD.findall(line) if word.startswith(".")]
        folders = dict.fromkeys([str(self._plan.root), *self._extent.anchors, *self._extent.main])
        for text in dict.fromkeys(text for text in texts if text.strip("./")):
            paths = (os.path.join(folder, text) for folder in folders)
            if path := next(filter(os.path.exists, paths), None):
                yield self._why_absent(path, news)

    def _variables(self, lines: list[str], news: ProjectPacked) -> Iterator[str | None]:
        """A library that reads `.env` says nothing when there is none."""
        words = {word for line in lines for word in _WORD.findall(line)} - os.environ.keys()
        for path in (path for path, why in news.left_out.items() if why is Omission.SECRETS):
            with suppress(OSError), open(path, errors="replace") as file:
                for name in sorted(words.intersection(_DEFINED.findall(file.read(1 << 16)))):
                    yield f"{name} is set in {self._name(path)}. {self._why_absent(path, news)}"

    def _misnamed(self, lines: list[str], news: ProjectPacked) -> Iterator[str]:
        for line in (line for line in lines if any(words in line for words in _NOT_FOUND)):
            for path in filter(os.path.isabs, misplaced.possible_paths(line)):
                if path.endswith((".py", ".sh")) or not os.path.exists(path) or shutil.which(path):
                    continue  # A program names itself in its errors.
                if os.path.realpath(path) in news.sent:
                    yield (
                        f"{path} was sent to the node, but its copy of the project lies in another"
                        " folder. Name the file from the working folder or from `__file__`, not"
                        " by its absolute path."
                    )

    def _why_absent(self, written: str, news: ProjectPacked) -> str | None:
        above, scripts = os.path.split(os.path.dirname(os.path.abspath(written)))
        if scripts == "bin" and news.left_out.get(above) is Omission.ENVIRONMENT:
            return self._left_out(written, above, Omission.ENVIRONMENT)
        path, sweep = os.path.realpath(written), os.path.realpath(self._plan.dir)
        is_the_sweeps = is_within(path, sweep) and not is_within(self._extent.working[0], sweep)
        if is_the_sweeps or is_within(path, *news.seen) or is_of_the_machine(path):
            return None
        if path in news.sent or self._extent.is_around(path):
            return None
        for named in (os.path.abspath(written), path):  # A link may be what was left out.
            if omitted := next(filter(news.left_out.get, upward(named)), None):
                return self._left_out(named, omitted, news.left_out[omitted])
        fact = f"{self._name(path)} was not sent to the node, because"
        if not news.sent.isdisjoint(upward(path)):
            return f"{fact} it is newer than the project's snapshot. The next run sends it."
        return f"{fact} it lies outside the project. {self._sending(written)}"

    def _left_out(self, path: str, omitted: str, why: Omission) -> str:
        name = self._name(omitted)
        fact = f"{name} was left out of what the node was sent, because {why.value}."
        if why is Omission.UNREADABLE:
            return f"{fact} Make it a file that you can read, and run again."
        if why is Omission.ENVIRONMENT:
            return f"{fact} Name its program without a folder, as in `python`, to run the node's."
        return f"{fact} {self._sending(omitted if why is Omission.HISTORY else path)}"

    def _sending(self, path: str) -> str:
        patterns = [*self._plan.settings.ship, pattern_for(os.path.abspath(path), self._extent)]
        setting = misplaced.how_to_set("ship", patterns, self._plan, self._source)
        return f"{setting} to send it, unless the node has it at the same path."

    def _name(self, path: str) -> str:
        is_inside = is_within(path, *self._extent.main)
        return os.path.relpath(path, self._extent.working[0]) if is_inside else path


def _stem(path: str) -> str:
    return os.path.basename(path).removesuffix(".py")
