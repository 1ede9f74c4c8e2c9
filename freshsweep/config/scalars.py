"""What a bare word means, and the checks that single values go through."""

import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from freshsweep.config import limits
from freshsweep.config.mistakes import Mistake, shown, unknown

Scalar = bool | int | float | str | None

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_WHOLE = r"(?:0|[1-9][0-9]*(?:_[0-9]+)*)"
_INTEGER = re.compile(rf"[+-]?{_WHOLE}")
_FLOAT = re.compile(rf"[+-]?(?:{_WHOLE}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?[0-9]+)?")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".inf", "+.inf", ".Inf", ".INF"), math.inf),
    **dict.fromkeys(("-.inf", "-.Inf", "-.INF"), -math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_SWITCHES = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


@dataclass(frozen=True)
class Bare:
    """An unquoted word. Its key decides whether it is text or what `meaning` makes of it."""

    text: str


def meaning(text: str) -> Scalar:
    """Decimal numbers, true, false and null. Any other word (no, 010, 1:30) is itself."""
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > 100:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text


def settle(tree: object, *, as_text: bool = False, read: Callable[[str], Scalar] = meaning) -> Any:
    """A copy of the tree within the limits, with every Bare word read."""
    count = 0

    def visit(node: object, depth: int) -> Any:
        nonlocal count
        count += 1
        if depth > limits.MAX_DEPTH:
            raise Mistake(limits.TOO_DEEP)
        if count > limits.MAX_VALUES:
            raise Mistake(limits.TOO_MANY_VALUES)
        word = node.text if isinstance(node, Bare) else node
        if isinstance(word, str) and _SURROGATE.search(word):
            raise Mistake(f"{shown(word)} is not Unicode text, so it cannot be stored; retype it")
        if isinstance(node, Bare):
            value = read(node.text)
            return node.text if as_text and (depth or value is not None) else value
        if isinstance(node, Mapping):
            return {key: visit(item, depth + 1) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return [visit(item, depth + 1) for item in node]
        return node

    return visit(tree, 0)


def scalar(value: object) -> Scalar:
    """A single value that Optuna can store."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Real):
        if value != value:
            raise Mistake("NaN equals nothing, so it cannot be a value; quote it to make it text")
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise Mistake(
        f"expected text, a number, true, false, null, a list or a mapping, not {shown(value)}; "
        "put it in quotes to make it text"
    )


def number(value: object) -> int | float:
    """A finite number, also from text. It is an int only if it was written as one."""
    if isinstance(value, str):
        digits = value.strip().replace("\N{MINUS SIGN}", "-")
        read = int(digits) if re.fullmatch(r"[0-9]{1,30}", digits) else meaning(digits)
        if isinstance(read, int | float) and not isinstance(read, bool):
            value = read
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise Mistake(f"expected a number such as 1000, 0.5 or 1e-5, not {shown(value)}")
    if isinstance(value, numbers.Integral):
        if abs(int(value)) > limits.MAX_INTEGER:
            raise Mistake(f"an integer can be at most {limits.MAX_INTEGER:,} in size")
        return int(value)
    if not math.isfinite(value):
        raise Mistake(f"expected a finite number, not {shown(value)}")
    return float(value)


def whole(least: int, most: int | None = None, *, auto: bool = False) -> Callable[[Any], Any]:
    """A check for a whole number within bounds, or for the word auto."""
    bounds = f"from {least} " + ("up" if most is None else f"to {most}")
    wanted = f"a whole number {bounds}" + (', or "auto"' if auto else "")

    def check(value: object) -> int | str:
        if auto and is_word(value, "auto"):
            return "auto"
        try:
            count = number(value)
        except Mistake:
            count = None
        if count is None or count % 1 or not least <= count <= (most or limits.MAX_INTEGER):
            raise Mistake(f"expected {wanted}, not {shown(value)}")
        return int(count)

    return check


def switch(value: object) -> bool:
    """True or false, also as yes, no, on or off."""
    word = str(value).strip().lower() if isinstance(value, str | int) else ""
    if word not in _SWITCHES:
        raise Mistake(f"expected true or false, not {shown(value)}")
    return _SWITCHES[word]


def one_of(*words: str, **spellings: str) -> Callable[[Any], str]:
    """A check for one of these words, in any case or under another spelling."""

    def check(value: object) -> str:
        word = value.strip().lower() if isinstance(value, str) else ""
        word = spellings.get(word, word)
        if word not in words:
            raise Mistake(unknown("value", value, words))
        return word

    return check


def text(value: object) -> str:
    """Text that is not empty, and that the operating system can take."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str):
        raise Mistake(f"expected text, not {shown(value)}; put it in quotes")
    if not value.strip():
        raise Mistake("is empty; give it a value or remove it")
    if "\0" in value:
        raise Mistake("holds a NUL character; remove it")
    return value


def is_word(value: object, word: str) -> bool:
    return isinstance(value, str) and value.strip().lower() == word


def optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The same check, with the word none standing for no value."""
    return lambda value: None if value is None or is_word(value, "none") else check(value)


def listed(value: object) -> list[Any]:
    """One value stands for a list of one."""
    return list(value) if isinstance(value, list | tuple | range) else [value]


def under(check: Callable[[Any], Any], value: object, *key: str | int) -> Any:
    """Run a check, and place its mistake under a key."""
    try:
        return check(value)
    except Mistake as mistake:
        mistake.key = (*key, *mistake.key)
        raise
