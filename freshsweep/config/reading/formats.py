"""Reads a config file, however it was saved, into a mapping of keys."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from freshsweep.config import limits
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.reading.yaml_reader import read_yaml
from freshsweep.config.scalars import Bare

SUFFIXES = (".yaml", ".yml", ".toml", ".json")

# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_TOML_KEY = re.compile(
    r"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){33}""", re.MULTILINE
)
# What a paste from a web page leaves, and a parser's message does not reveal.
_PASTED = {
    "```": "a Markdown fence",
    "\N{NO-BREAK SPACE}": "a no-break space",
    "\N{LEFT DOUBLE QUOTATION MARK}": "a curly quote",
}


def read_file(path: Path) -> dict[str, Any]:
    """The file's keys, with unquoted words still Bare."""
    return parse_file(text_of(path), path.suffix)


def parse_file(text: str, suffix: str) -> dict[str, Any]:
    read = {".toml": _read_toml, ".json": _read_json}.get(suffix.lower(), read_yaml)
    try:
        tree = read(text) if text.strip() else {}
    except RecursionError:
        raise Mistake(limits.TOO_DEEP) from None
    except Mistake as mistake:
        for number, line in enumerate(text.split("\n"), 1):
            if pasted := [name for mark, name in _PASTED.items() if mark in line]:
                raise Mistake(f"line {number} holds {pasted[0]}; {mistake}") from None
        raise
    if tree in ({}, Bare("")):
        raise Mistake("the file is empty; it needs at least an objective or a command")
    if not isinstance(tree, dict):
        raise Mistake('expected keys with values, such as "objective: train.py:objective"')
    return tree


def text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_FILE_BYTES + 1)
        if len(data) > limits.MAX_FILE_BYTES:
            raise Mistake(f"larger than {limits.MAX_FILE_BYTES >> 20} MiB, which is the limit")
        # JSON's rule finds UTF-8, -16 and -32, with or without a BOM, in text that starts in ASCII.
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise Mistake(str(error.strerror).lower()) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Mistake(f"line {line}: not UTF-8 or UTF-16 text; save the file as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text.lstrip("\N{BOM}"))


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
        raise Mistake(f"not valid TOML: {error}") from None


def _toml_float(text: str) -> Bare | float:
    return float(text) if text.endswith(("inf", "nan")) else Bare(text)
