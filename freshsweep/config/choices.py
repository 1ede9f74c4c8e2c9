"""What a parameter's value can be: a scalar, or lists and mappings of them."""

from collections.abc import Hashable, Mapping
from typing import Any

from freshsweep.config import scalars
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.scalars import Scalar, under

Choice = Scalar | list[Any] | dict[str, Any]


def is_container(value: object) -> bool:
    return isinstance(value, list | dict)


def choice(value: object) -> Choice:
    """A copy of the value, as the study's JSON will give it back."""
    if isinstance(value, list | tuple | Mapping):
        value = scalars.settle(value)  # Within the limits, also when it comes from Python.
    return _plain(value)


def _plain(value: object) -> Choice:
    if isinstance(value, list):
        return [under(_plain, item, index) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return scalars.scalar(value)
    for key in value:
        if not isinstance(key, str):
            raise Mistake(f"a study stores only text as a key, not {shown(key)}; put it in quotes")
    return {key: under(_plain, item, key) for key, item in value.items()}


def hashable(value: Any) -> Hashable:
    """Equal for equal values. A tuple counts as a list, and the order of keys does not matter."""
    if isinstance(value, dict):
        return frozenset((key, hashable(item)) for key, item in value.items())
    return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value


def distinct_values(value: object) -> list[Choice]:
    """A list of choices. Optuna finds a choice by ==, so 1, 1.0 and true are the same one."""
    if not isinstance(value, list | tuple | range) or not value:
        raise Mistake("expected a list of one value or more, such as [16, 32]")
    seen: dict[Hashable, Choice] = {}
    for index, written in enumerate(value):
        item = under(choice, written, index)
        if (key := hashable(item)) in seen:
            raise Mistake(f"{quoted(item)} repeats {quoted(seen[key])}; keep one of the two")
        seen[key] = item
    return list(seen.values())


def quoted(value: object) -> str:
    """Like `shown`, but with the first items of a list or a mapping."""
    if isinstance(value, dict):
        marks, items = "{}", [f"{shown(key)}: {quoted(item)}" for key, item in value.items()]
    elif isinstance(value, list):
        marks, items = "[]", list(map(quoted, value))
    else:
        return shown(value)
    inside = ", ".join(items)
    return marks[0] + (inside if len(inside) <= 80 else f"{inside[:77]}...") + marks[1]
