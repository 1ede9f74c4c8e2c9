"""The user's Python files that some code could load, found by reading it and not by running it."""

import ast
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from freshsweep.system.user_code import is_user_file

MOST_BYTES = 2 << 20
"""Of source to search, which takes about a second."""
_FILE = re.compile(r"[\w./-]+\.(?:py|sh)\b")
_PYTHON_SHEBANG = re.compile(rb"#!.*python")
_MODULE_OPTION = re.compile(r"(?:^|\s)-m\s+([\w.]+)")


def files_named_by(program: str | Sequence[str], root: Path, *others: Path) -> Iterator[Path]:
    """Where an objective or a command could begin. A module may be in the other folders too."""
    if not isinstance(program, str):
        yield from (root / word for word in program if word.endswith((".py", ".sh")))
        yield from (root / word for word in program[:2] if _has_shebang(root / word))
        yield from _named_in(" ".join(program), [root, *others])
    elif (place := program.rpartition(":")[0]).endswith(".py"):
        yield root / place
    else:
        yield from _files_of(place, [root, *others])


def is_shell(path: str, source: bytes) -> bool:
    """Or any other script that is not Python."""
    return not (path.endswith(".py") or _PYTHON_SHEBANG.match(source))


def _has_shebang(file: Path) -> bool:
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(2) == b"#!"
    return False


def _named_in(text: str, folders: Sequence[Path]) -> Iterator[Path]:
    """The scripts and the `-m` modules of a command line, or of a shell script."""
    for name in _FILE.findall(text):
        yield from (folder / name for folder in folders)
    for module in _MODULE_OPTION.findall(text):
        yield from _files_of(f"{module}.__main__", folders)


def _files_of(module: str, folders: Sequence[Path]) -> Iterator[Path]:
    """Wherever the module and its packages could be. An editable install may lie anywhere."""
    parts = module.split(".")
    with suppress(ImportError, ValueError):
        spec = None if parts[0] in sys.modules else importlib.util.find_spec(parts[0])
        if spec and spec.origin and is_user_file(spec.origin):
            folders = [*folders, Path(spec.origin).parents[bool(spec.submodule_search_locations)]]
    for folder in folders:
        yield from _along(folder, parts)


def reachable(starts: Iterable[Path], *roots: Path) -> dict[str, bytes]:
    """Each file's source, under each name that leads to it, the nearest first."""
    sources: dict[str, bytes] = {}
    read: dict[str, bytes] = {}
    folders, queue, size = list(roots), list(dict.fromkeys(starts)), 0
    seen = set(queue)
    for file in queue:
        if not is_user_file(file):
            continue
        if (real := os.path.realpath(file)) in read:
            sources[str(file)] = read[real]
            continue
        with suppress(OSError):
            sources[str(file)] = read[real] = source = file.read_bytes()
            if (home := _home_of(file)) not in folders:
                folders.append(home)
            if (size := size + len(source)) <= MOST_BYTES:
                found = dict.fromkeys(_mentioned(file, source, [file.parent, *folders]))
                queue += [one for one in found if one not in seen]
                seen.update(found)
    return sources


def _home_of(file: Path) -> Path:
    """The folder from which it is imported."""
    return next((up for up in file.parents if not (up / "__init__.py").exists()), file.parent)


def _along(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    for part in filter(None, parts):
        yield folder / f"{part}.py"
        if not os.path.isdir(folder := folder / part):
            return
        yield folder / "__init__.py"


def _mentioned(file: Path, source: bytes, folders: Sequence[Path]) -> Iterator[Path]:
    if is_shell(file.name, source):
        yield from _named_in(source.decode(errors="replace"), folders)
        return
    for node in nodes_of(source):
        if isinstance(node, ast.Import):
            yield from (found for alias in node.names for found in _files_of(alias.name, folders))
        elif isinstance(node, ast.ImportFrom):
            for module in (f"{node.module or ''}.{alias.name}" for alias in node.names):
                if not node.level:
                    yield from _files_of(module, folders)
                elif node.level <= len(file.parents):
                    yield from _along(file.parents[node.level - 1], module.split("."))
        elif isinstance(node, ast.Constant) and _FILE.fullmatch(name := str(node.value)[:4096]):
            yield from _named_in(name, folders)  # As for `subprocess` or `runpy`.


def nodes_of(source: bytes) -> Iterable[ast.AST]:
    """A trial that imports a broken file says what is wrong with it."""
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.walk(ast.parse(source))
    return ()
