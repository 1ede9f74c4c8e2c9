"""What to write here, for a parameter or a placeholder in W&B's or Hydra's spelling."""

import re
from collections.abc import Mapping
from typing import Any

from freshsweep.config.choices import quoted
from freshsweep.config.mistakes import shown

_CONVERT = "`freshsweep convert FILE` translates a whole sweep file"
_RANGE = "{low: ..., high: ...}"
_CHOICES = "{choices: [...]}"
_WANDB_KEYS = ("values", "min", "max", "distribution", "probabilities", "q", "mu", "sigma")
_WANDB_RANGES = ("uniform", "int_uniform", "log_uniform_values")
_HYDRA_CALL = re.compile(r"\s*(interval|range|choice|tag|int|float|sort|shuffle|glob)\s*\(.*\)\s*")
_HYDRA_BOUNDS = re.compile(r"(interval|range)\s*\(([^(),=]+),([^(),=]+)(?:,([^(),=]+))?\)")
_MACROS = {
    "args": 'write "{values}"',
    "args_no_boolean_flags": 'write "{args}"',
    "args_no_hyphens": 'write "{overrides}"',
    "args_no_equals": 'write "{values}", or a pair such as --lr, "{lr}" for each parameter',
    "args_json": "write the JSON with a placeholder for each value, as in '{\"lr\": {lr}}'",
    "args_json_file": 'write "{values}", or read freshsweep.current_trial().params',
    "env": "leave it out",
    "interpreter": "write python",
    "program": "write the script's name",
}


def entry_hint(entry: object) -> str | None:
    """For an entry of `space` that is written as one of those tools would have it."""
    if isinstance(entry, str) and (_HYDRA_CALL.fullmatch(entry) or "," in entry):
        return f"{shown(entry)} is Hydra's spelling; write {_from_call(entry)}. {_CONVERT}"
    if not isinstance(entry, Mapping):
        return None
    if key := next((key for key in entry if key in _WANDB_KEYS), None):
        return f"{shown(key)} is W&B's spelling; write {_from_wandb(entry)}. {_CONVERT}"
    if "type" in entry:
        return f'"type" is Hydra\'s spelling; write {_from_typed(entry)}. {_CONVERT}'
    return None


def macro_hint(name: str) -> str | None:
    """For `${name}` in a command."""
    return f"${{{name}}} is W&B's macro; {_MACROS[name]}. {_CONVERT}" if name in _MACROS else None


def _from_wandb(entry: Mapping[Any, Any]) -> str:
    if "values" in entry:
        return _as_choices(entry["values"])
    if "value" in entry:
        return f"{{value: {quoted(entry['value'])}}}"
    kind = entry.get("distribution")
    if kind is not None and kind not in _WANDB_RANGES:
        return f"{_RANGE} with the values themselves as bounds, and with log: true or a step"
    low, high = entry.get("min", entry.get("low")), entry.get("max", entry.get("high"))
    log = kind == "log_uniform_values" or entry.get("log") is True
    return _as_range(low, high, floats=kind not in (None, "int_uniform"), log=log)


def _from_typed(entry: Mapping[Any, Any]) -> str:
    if "choices" in entry:
        return _as_choices(entry["choices"])
    low, high, step = map(entry.get, ("low", "high", "step"))
    return _as_range(low, high, step, floats=entry["type"] == "float", log=entry.get("log") is True)


def _from_call(text: str) -> str:
    if not (bounds := _HYDRA_BOUNDS.search(text)):
        return f"{_RANGE} or {_CHOICES}" if "interval" in text or "range" in text else _CHOICES
    if bounds[1] == "range":
        return "{low: ..., high: ..., step: ...}, where high is included"
    try:
        low, high = float(bounds[2]), float(bounds[3])
        ends = (int(low), int(high)) if re.search(r"\bint\s*\(", text) else (low, high)
    except (ValueError, OverflowError):
        return _RANGE
    return _as_range(*ends, log=re.search(r"\blog\b", text) is not None)


def _as_choices(values: object) -> str:
    return f"{{choices: {quoted(values)}}}" if isinstance(values, list) else _CHOICES


def _as_range(
    low: object, high: object, step: object = None, *, floats: bool = False, log: bool = False
) -> str:
    def bound(value: object) -> str:
        if not isinstance(value, int | float):
            return "..."
        return shown(value) + ".0" * (floats and isinstance(value, int))

    more = f", step: {bound(step)}" * (step is not None) + ", log: true" * log
    return f"{{low: {bound(low)}, high: {bound(high)}{more}}}"
