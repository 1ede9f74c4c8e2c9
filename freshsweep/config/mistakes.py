"""Turns whatever is wrong with a config into one line that holds no password."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from pydantic import ValidationError

from freshsweep.errors import ConfigError
from freshsweep.passwords import HIDDEN

T = TypeVar("T")
Key = tuple[str | int, ...]

_NAMED_PASSWORD = re.compile(r"((?:password|passwd|pwd)\s?=).*", re.IGNORECASE | re.DOTALL)


class Mistake(ValueError):
    """What is wrong, and under which key. `refusing` turns it into a ConfigError."""

    def __init__(self, problem: str, *key: str | int) -> None:
        super().__init__(printable(problem))
        self.key: Key = key


def refusing(read: Callable[[], T], origin: str = "") -> T:
    """Call `read`, and raise its first mistake as a ConfigError. `origin` says what was read."""
    try:
        return read()
    except Mistake as mistake:
        key, problem = mistake.key, str(mistake)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        cause = first.get("ctx", {}).get("error")
        key = (*first["loc"], *getattr(cause, "key", ()))
        problem = first["msg"] if cause is None else str(cause)
    line = ": ".join(part for part in (origin, _dotted(key), problem) if part)
    # Raised out here, so that no chained exception keeps the input.
    raise ConfigError(printable(line))


def conceal(text: str) -> str:
    """Hide what may be a password, even in a URL too malformed for `redact` to know it."""
    head, at, host = text.rpartition("@")
    start = head.find("://") + 3 if "://" in head else 0
    colon = head.find(":", start)
    if colon >= 0:
        text = f"{head[: colon + 1]}{HIDDEN}{at}{host}"
    return _NAMED_PASSWORD.sub(rf"\1{HIDDEN}", text)


def shown(value: object) -> str:
    """A value as a message quotes it: short, and never the inside of a container."""
    if isinstance(value, str):
        return f'"{_shortened(value)}"'
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    if value is None or isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return "a mapping"
    return "a list" if isinstance(value, list | tuple) else f"a {type(value).__name__}"


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known word that was probably meant."""
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def unknown(kind: str, word: object, known: Iterable[str]) -> str:
    """`unknown key "trails"; did you mean "trials"?`"""
    names = list(known)
    if meant := closest(str(word), names):
        return f"unknown {kind} {shown(word)}; did you mean {shown(meant)}?"
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return f"unknown {kind} {shown(word)}; " + (f"use one of {listed}" if names else "remove it")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _shortened(text: str) -> str:
    text = conceal(text)  # First: cutting a URL could hide that it is one.
    return text if len(text) <= 160 else f"{text[:60]}...{text[-97:]}"


def _dotted(key: Key) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{_shortened(part)}" for part in key)
    return "".join(parts).removeprefix(".")
