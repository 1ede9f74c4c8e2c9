"""Reads a config file, however it was saved, into a mapping of keys."""

from __future__ import annotations

import codecs
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from freshsweep.config import limits
from freshsweep.config.mistakes import Mistake, closest, shown
from freshsweep.config.reading.yaml_reader import read_yaml
from freshsweep.config.scalars import Bare

SUFFIXES = (".yaml", ".yml", ".toml", ".json")

# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_TOML_KEY = re.compile(
    r"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){33}""", re.MULTILINE
)
_PASTED = {
    "^```": "this is a Markdown fence; remove the lines that start with ```",
    "\N{NO-BREAK SPACE}": "holds a no-break space; retype the spaces on this line",
    "[\u201c\u201d]": 'holds a curly quote; retype it as "',
}


def read_file(path: Path) -> dict[str, Any]:
    """The file's keys, with unquoted words still Bare."""
    text = _decode(_read_bytes(path)).replace("\r\n", "\n").replace("\r", "\n")
    read = {".toml": _read_toml, ".json": _read_json}.get(path.suffix.lower(), read_yaml)
    try:
        tree = read(text) if text.strip() else {}
    except RecursionError:
        raise Mistake(limits.TOO_DEEP) from None
    except Mistake as mistake:
        raise _pasted(text, str(mistake)) or mistake from None
    if tree in ({}, Bare("")):
        raise Mistake("the file is empty; it needs at least an objective or a command")
    if not isinstance(tree, dict):
        raise Mistake('expected keys with values, such as "objective: train.py:objective"')
    return tree


def missing(path: Path) -> str:
    """Says that a file is not there, and names a neighbour that may be meant."""
    try:
        names = [other.name for other in path.parent.iterdir() if other.name != path.name]
    except (OSError, ValueError):
        names = []
    meant = closest(path.name, names[:2000])
    return "no such file; " + (f"did you mean {shown(meant)}?" if meant else "check the path")


def _pasted(text: str, problem: str) -> Mistake | None:
    """A better account of a syntax error, if its line holds what a web page leaves in a paste."""
    if place := re.match(r"line (\d+): not valid", problem):
        line = text.split("\n")[int(place[1]) - 1]
        for mark, fix in _PASTED.items():
            if re.search(mark, line):
                return Mistake(f"line {place[1]}: {fix}")
    return None


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise Mistake(missing(path)) from None
    except IsADirectoryError:
        raise Mistake("is a folder; name a config file, or file.py:function") from None
    except OSError as error:
        raise Mistake(f"cannot be read: {error.strerror}") from None
    if len(data) > limits.MAX_FILE_BYTES:
        raise Mistake(f"larger than {limits.MAX_FILE_BYTES >> 20} MiB, the limit for a config file")
    return data


def _decode(data: bytes) -> str:
    # JSON's rule finds UTF-8, -16 and -32, with or without a BOM, in any text that starts in ASCII.
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding).lstrip(codecs.BOM_UTF8.decode())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Mistake(f"line {line}: not UTF-8 or UTF-16 text; save the file as UTF-8") from None


def _read_json(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Bare, parse_int=Bare, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        raise Mistake(
            f"line {error.lineno}: not valid JSON ({error.msg}); "
            "JSON takes double quotes only, and no comments or trailing commas"
        ) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise Mistake(f"repeated key {shown(key)}; keep one of the two")
        mapping[key] = value
    return mapping


def _read_toml(text: str) -> Any:
    if _LONG_TOML_KEY.search(text):
        raise Mistake(limits.TOO_DEEP)
    try:
        return tomllib.loads(text, parse_float=_toml_float)
    except ValueError as error:
        problem, _, place = str(error).partition(" (at ")
    lines = text.rstrip("\n").split("\n")
    number = int(found[1]) if (found := re.match(r"line (\d+)", place)) else len(lines)
    key = re.match(r"""[\s\[]*([\w."' -]*)[=\]]""", lines[min(number, len(lines)) - 1])
    if key and re.match("Cannot (overwrite|declare|mutate|redefine)", problem):
        problem = f"repeated key {shown(key[1].strip())}; keep one of the two"
    elif problem.startswith("Duplicate inline table key "):
        problem = f"repeated key {shown(problem.split(' key ', 1)[1][1:-1])}; keep one of the two"
    else:
        problem = f"not valid TOML ({problem}); quote text, in single quotes if it holds a \\"
    raise Mistake(f"line {number}: {problem}")


def _toml_float(text: str) -> Bare | float:
    return float(text) if text.endswith(("inf", "nan")) else Bare(text)
