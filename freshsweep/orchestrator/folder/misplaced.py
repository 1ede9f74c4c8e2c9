"""The likely fix for a file or a package that trials do not find, and that lies nearby.

Libraries and programs word their errors as they like, so whatever in one could be a path is tried.
"""

import importlib.machinery
import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from freshsweep.wire.plan import Command, FromCaller, Plan

_LEVELS_UP = 3
_LAST_LINES = 6
_MOST_FOLDERS = 10
_MOST_WORDS = 60
_WORDS_IN_A_PATH = 4
_PUNCTUATION = "\"'`\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}()[]<>,:;"
_QUOTED = re.compile(r"""(?<!\w)b?(['"])(.+?)\1""")
_PATH = re.compile(r"\w/|/\w|\w\.\w")
_CODE = (".py", ".sh")


class Misplaced:
    def __init__(self, plan: Plan, source: Path | None) -> None:
        """`source` is the config file."""
        self._plan, self._source = plan, source
        self._argv = plan.objective.argv if isinstance(plan.objective, Command) else ()
        self._started_in = Path.cwd()
        self._said: set[str] = set()

    def hint(self, error: str) -> str | None:
        """For an error with its traceback or last output. Each fix is given once."""
        lines = telling_lines(error)
        for fact, fix in itertools.chain(self._packages(lines), self._files(lines)):
            if fix in self._said:
                return None
            self._said.add(fix)
            return f"Hint: {fact} {fix}"
        return None

    def explained(self, error: str) -> str:
        return "\n".join(filter(None, (error, self.hint(error))))

    def _setting(self, key: str, value: str) -> str:
        return how_to_set(key, value, self._plan, self._source)

    def _nearby(self) -> list[Path]:
        """Other folders that the code may have been written for, the likeliest first."""
        root, home = self._plan.root, self._plan.home or self._plan.root
        scripts = [root / word for word in _words_of(self._plan) if word.endswith(_CODE)]
        beside = [Path(os.path.normpath(file)).parent for file in scripts if os.path.isfile(file)]
        above = [up for folder in (home, *beside) for up in _within_project(folder)]
        return list(dict.fromkeys([root, self._started_in, home, *beside, *above]))

    def _packages(self, lines: list[str]) -> Iterator[tuple[str, str]]:
        searched = (self._plan.root, *self._plan.python_path)
        for name in missing_modules(lines, self._argv):
            if any(has_module(folder, name) for folder in searched):
                continue
            for folder in (place for base in self._nearby() for place in (base / "src", base)):
                if has_module(folder, name):
                    entries = (*self._plan.python_path, folder)
                    path = ":".join(os.path.relpath(entry, self._plan.root) for entry in entries)
                    fact = f"{name} is in {folder}, where Python does not look for it."
                    yield fact, f"{self._setting('env.PYTHONPATH', path)}."

    def _files(self, lines: list[str]) -> Iterator[tuple[str, str]]:
        root, nearby = self._plan.root, self._nearby()
        own = {os.path.basename(word) for word in self._argv if word.endswith(".py")}
        for text in dict.fromkeys(text for line in lines for text in possible_paths(line)):
            path = text.removeprefix(f"{root}/").removeprefix(f"{os.path.realpath(root)}/")
            if os.path.isabs(path) or path in own or os.path.exists(root / path):
                continue  # A program names itself in its errors.
            if folder := next((one for one in nearby if os.path.exists(one / path)), None):
                fact = f"{path} is not in {root}, where trials run, but it is in {folder}."
                base = self._source.parent if self._source else self._started_in
                also = ", and write the command's paths from there" * bool(self._argv)
                yield fact, f"{self._setting('cwd', os.path.relpath(folder, base))}{also}."


def how_to_set(key: str, value: str | list[str], plan: Plan, source: Path | None) -> str:
    """In the form that this sweep was given in. `source` is the config file."""
    key, dot, name = (whole := key).partition(".")
    quoted = json.dumps(value, ensure_ascii=False)
    if isinstance(plan.objective, FromCaller):
        argument = f'{{"{name}": {quoted}}}' if dot else quoted
        return f"Pass `{key}={argument}` to optimize"
    text = value if isinstance(value, str) else quoted
    if source is None:
        return f"Add `{whole}={shlex.quote(text)}` to the command"
    written = text if re.fullmatch(r"[\w./-]+", text) else quoted
    return f"Set `{key}: {f'{{{name}: {written}}}' if dot else written}` in {source.name}"


def telling_lines(error: str) -> list[str]:
    """Its headline, and the last lines that are no part of a stack."""
    headline, *rest = error.splitlines() or [""]
    return [headline, *[line for line in rest if line[:1].strip()][-_LAST_LINES:]]


def missing_modules(lines: list[str], argv: tuple[str, ...]) -> list[str]:
    failed = (line for line in lines if ModuleNotFoundError.__name__ in line)
    names = [name for line in failed for _, name in _QUOTED.findall(line)]
    for option, name in itertools.pairwise(argv):
        is_named = option == "-m" and any(name.partition(".")[0] in line for line in lines)
        names += [name] * (is_named and not _is_installed(name))
    return names


def _words_of(plan: Plan) -> tuple[str, ...]:
    """Among which are the names of the user's files."""
    if isinstance(plan.objective, str):
        return (plan.objective.rpartition(":")[0],)
    return plan.objective.argv if isinstance(plan.objective, Command) else plan.objective.files[:1]


def _within_project(folder: Path) -> Iterator[Path]:
    """The folders above, as far as the top of the project."""
    for parent in folder.parents[:_LEVELS_UP]:
        is_top = any(os.path.exists(folder / name) for name in (".git", "pyproject.toml"))
        if is_top or parent == parent.parent:
            return
        yield (folder := parent)


def possible_paths(line: str) -> Iterator[str]:
    """A plain word counts only where Python says that a file is missing."""
    is_missing = FileNotFoundError.__name__ in line
    yield from (text for _, text in _QUOTED.findall(line) if is_missing or _PATH.search(text))
    words = _QUOTED.sub("", line).split(" ")[:_MOST_WORDS]
    for length, start in itertools.product(range(_WORDS_IN_A_PATH, 0, -1), range(len(words))):
        text = " ".join(words[start : start + length]).rstrip(_PUNCTUATION + ".")
        if _PATH.search(text := text.lstrip(_PUNCTUATION)):
            yield text


def has_module(folder: Path, name: str) -> bool:
    if not all(part.isidentifier() for part in name.split(".")):
        return False
    place = folder.joinpath(*name.split("."))
    if os.path.isfile(f"{place}.py"):
        return True
    below = itertools.islice(os.walk(place), _MOST_FOLDERS)  # It may be a data set's name.
    return any(file.endswith(".py") for _, _, files in below for file in files)


def _is_installed(module: str) -> bool:
    return importlib.machinery.PathFinder.find_spec(module.partition(".")[0]) is not None
