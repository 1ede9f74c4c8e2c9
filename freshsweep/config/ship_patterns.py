"""The key `ship`: patterns as in .gitignore, of which plain ones send and those with `!` leave."""

import re

from freshsweep.config import scalars
from freshsweep.config.mistakes import Mistake, shown

_EXAMPLE = '["!data/", ../weights.pt]'


def check_ship(value: object) -> list[str]:
    if not isinstance(value, list | tuple):
        return [_pattern(value)]
    return [scalars.under(_pattern, item, index) for index, item in enumerate(value)]


def _pattern(item: object) -> str:
    import pathspec

    if hasattr(item, "__fspath__"):
        item = str(item)
    if item is None or isinstance(item, bool | dict | list | set):
        raise Mistake(f"expected a pattern, not {shown(item)}; write a list such as {_EXAMPLE}")
    text = scalars.text(item).strip()
    sign, path = "!" * text.startswith("!"), text.removeprefix("!").strip()
    if not path.strip("/"):
        raise Mistake(f"{shown(text)} names no file; write a list such as {_EXAMPLE}")
    if "\n" in path or re.search(r""",\s*["'!]|, |^\[.*["'!/].*\]$""", path):
        raise Mistake(f"{shown(text)} is several patterns; write a list such as {_EXAMPLE}")
    if re.search(r"\\([\w.]|$)", path):
        raise Mistake(f"{shown(text)} holds a backslash; put / between folders")
    try:
        pathspec.GitIgnoreSpec.from_lines([f"/{path}"])
    except (ValueError, re.error):
        raise Mistake(f"{shown(text)} is not a pattern as .gitignore has them") from None
    return sign + path
