"""The key `ship`: patterns as in .gitignore, of which plain ones send and those with `!` leave."""

import re
from collections.abc import Callable
from pathlib import PurePath

from freshsweep.config import scalars
from freshsweep.config.mistakes import Mistake, shown

_EXAMPLE = '["!data/", ../weights.pt]'


def check_ship(value: object) -> list[str]:
    if not isinstance(value, list | tuple):
        return [_pattern(value)]
    return [scalars.under(_pattern, item, index) for index, item in enumerate(value)]


def matcher(pattern: str) -> Callable[[str], bool]:
    """For relative paths, of which a folder's ends in a slash."""
    import pathspec  # Most runs have no pattern.

    return pathspec.GitIgnoreSpec.from_lines([pattern]).match_file


def _pattern(item: object) -> str:
    if isinstance(item, PurePath):
        item = str(item)
    if item is None or isinstance(item, bool | dict | list | set):
        raise Mistake(f"expected a pattern, not {shown(item)}; write a list such as {_EXAMPLE}")
    if isinstance(item, float):  # 2024.10 has become 2024.1.
        raise Mistake(f"{shown(item)} is read as a number; put it in quotes")
    text = scalars.text(item).strip()
    sign, path = "!" * text.startswith("!"), text.removeprefix("!").strip()
    if not path.strip("/"):
        raise Mistake(f"{shown(text)} names no file; write a list such as {_EXAMPLE}")
    if "\n" in path or re.search(r""",\s*["'!]|, |^\[.*["'!/].*\]$""", path):
        raise Mistake(f"{shown(text)} is several patterns; write a list such as {_EXAMPLE}")
    if re.search(r"\\([\w.]|$)", path):
        raise Mistake(f"{shown(text)} holds a backslash; put / between folders")
    try:
        matcher(f"/{path}")
    except (ValueError, re.error):
        raise Mistake(f"{shown(text)} is not a pattern as .gitignore has them") from None
    return sign + path
