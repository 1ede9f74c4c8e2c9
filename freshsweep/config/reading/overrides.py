"""The command line's key=value, and how a dotted key changes a config."""

from collections.abc import Mapping, Sequence
from typing import Any

from freshsweep.config import limits
from freshsweep.config.algorithms import Algorithm
from freshsweep.config.mistakes import Mistake, refusing, shown
from freshsweep.config.population_keys import Population
from freshsweep.config.reading.yaml_reader import read_yaml
from freshsweep.config.scalars import Bare, settle, under
from freshsweep.config.space import (
    DOMAIN_KEYS,
    ENTRY_KEYS,
    Parameter,
    by_dotted_name,
    flat_space,
    holds_parameters,
)
from freshsweep.config.variables import check_variables, read_variables
from freshsweep.passwords import HIDDEN

# Under these keys a bare word is text, so that 1e-5 reaches a command as it was typed.
_PLACES = ("objective", "storage", "dir", "cwd", "ray_address", "warm_start", "extends")
TEXT_KEYS = (*_PLACES, "command", "metric", "name", "ignore", "ship")

_DEFAULT_NAMES = {"sampler": "tpe", "pruner": "median"}
_BY_PARAMETER = ("search_space", "fixed_params", "x0", "when")


def read_overrides(overrides: Sequence[str], origin: str = "") -> list[tuple[str, Any]]:
    """Their keys and values. `origin` says in an error where they were typed."""
    return refusing(lambda: list(map(_read_override, overrides)), origin)


def _read_override(override: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not all(key.split(".")):
        raise Mistake(f"{shown(override)} is not key=value; write it like trials=50")
    if key == "env":
        return key, under(lambda v: read_variables(v if v == HIDDEN else read_yaml(v)), text, key)
    if key.startswith("env."):
        return key, None if text == "null" else override.partition("=")[2]
    if key in TEXT_KEYS and key != "command":
        return key, settle(_read_text(text), as_text=True)
    return key, under(lambda v: settle(read_yaml(v), as_text=key == "command"), text, key)


def _read_text(text: str) -> Any:
    """A path or a pattern needs no YAML quotes inside the shell's, though it may have them."""
    if text.startswith(("'", '"', "[")):
        try:
            return read_yaml(text)
        except Mistake:
            return text
    return Bare(text)


def with_key(values: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy of the values in which a dotted key is set."""
    top, *rest = key.split(".")
    if len(rest) > limits.MAX_DEPTH:
        raise Mistake(limits.TOO_DEEP, top)
    current = values.get(top)
    if rest and top == "space":
        value = under(lambda space: _in_space(flat_space(space), rest, value), current or {}, top)
    elif rest and top in _DEFAULT_NAMES:
        value = under(
            lambda old: _in_mapping(old, rest, value), current or _DEFAULT_NAMES[top], top
        )
    elif rest and top == "env":
        value = {**under(check_variables, current or {}, top), ".".join(rest): value}
    elif rest and top == "population":
        value = _in_mapping(current, rest, value)
    elif rest:
        raise Mistake(
            f"cannot set {shown(key)}: only env, space, sampler, pruner and population have keys"
            " inside"
        )
    return {**values, top: value}


def _in_space(space: dict[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    """A parameter's name may hold dots: it ends where a known name ends, or a known key starts."""
    prefixes = [".".join(path[:length]) for length in range(len(path) + 1)]
    known = [length for length in range(len(path), 0, -1) if prefixes[length] in space]
    keyed = [length for length in range(1, len(path)) if path[length] in ENTRY_KEYS]
    if keyed[1:] and path[keyed[0]] == "value" and not _constant(space.get(prefixes[keyed[0]])):
        del keyed[0]  # The end of a name, as in loss.value.low.
    fitting = [length for length in known if length == len(path) or length in keyed]
    is_constant = "value" in path[1:] and not holds_parameters(value)
    if isinstance(value, Mapping | Parameter) and "when" not in path and not is_constant:
        length = len(path)
    else:
        length = (fitting or keyed or known or [len(path)])[0]
    name, rest = prefixes[length], path[length:]
    if value is None and name not in space and rest != ["value"]:
        raise Mistake(f"there is no parameter {shown(name)} to remove; check the name")
    return space | {name: _in_entry(space.get(name), rest, value) if rest else value}


def _in_entry(current: Any, path: list[str], value: Any) -> dict[str, Any]:
    """A constant replaces a range or choices, and the other way round. `when` stays."""
    entry = _in_mapping(current, path, value)
    if path[0] in DOMAIN_KEYS:
        entry.pop("value", None)
    elif path[0] == "value":
        entry |= _in_mapping(_constant(current), path, value)
        entry = {key: item for key, item in entry.items() if key not in DOMAIN_KEYS}
    return entry


def _constant(entry: Any) -> dict[str, Any]:
    """The entry as {value: X}, or nothing if it is no constant."""
    match dict(entry) if isinstance(entry, Parameter) else entry:
        case {"value": value} | {"choices": [value]}:
            return {"value": value}
    return {}


def _in_mapping(current: Any, path: list[str], value: Any) -> dict[str, Any]:
    if isinstance(current, Algorithm | Parameter | Population):
        current = current.model_dump(exclude_unset=True)
    elif isinstance(current, str):
        current = {"name": current}
    mapping = dict(current) if isinstance(current, Mapping) else {}
    key, *rest = path
    if rest and key in _BY_PARAMETER:
        value = by_dotted_name(mapping.get(key) or {}) | {".".join(rest): value}
    elif rest:
        value = _in_mapping(mapping.get(key), rest, value)
    return mapping | {key: value}
