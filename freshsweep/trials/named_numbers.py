"""What `freshsweep.log` and `report` are given, as plain numbers or a clear error."""

from collections.abc import Mapping
from typing import Any

_LONGEST_NAME = 200


def checked_step(step: Any) -> int:
    try:
        number = int(step)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"A step must be an int, not {step!r:.40}.") from None
    if number < 0:
        raise ValueError(f"A step cannot be negative, and this one is {number}.")
    return number


def named_numbers(metrics: object, prefix: str = "") -> dict[str, float]:
    """A mapping inside another gives dotted names. None stands for no value at this step."""
    if not isinstance(metrics, Mapping):
        raise TypeError(
            f"log takes names with their numbers, not a {type(metrics).__name__}:"
            ' write freshsweep.log({"loss": loss}) or freshsweep.log(loss=loss).'
        )
    numbers = {}
    for key, value in metrics.items():
        if not isinstance(key, str) and not (prefix and isinstance(key, int)):
            raise TypeError(f"A metric's name must be a string, and {key!r:.40} is not.")
        if not 0 < len(name := f"{prefix}{key}") <= _LONGEST_NAME:
            raise ValueError(
                f"A metric's name must have 1 to {_LONGEST_NAME} characters, unlike {name[:40]!r}."
            )
        if type(value) is float:
            numbers[name] = value
        elif isinstance(value, Mapping):
            numbers |= named_numbers(value, f"{name}.")
        elif value is not None:
            numbers[name] = _number(name, value)
    return numbers


def _number(name: str, value: Any) -> float:
    shape = getattr(value, "shape", None)
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        return float(value.item() if shape is not None and hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and shape is not None and set(shape) <= {1}:
            raise  # The GPU's own trouble.
        what = type(value).__name__ + (f" of shape {tuple(shape)}" if shape else "")
        raise TypeError(
            f'The metric "{name}" is a {what}, and log takes one number for each name. To keep'
            " anything else, use freshsweep.current_trial().set_user_attr(name, value)."
        ) from None
