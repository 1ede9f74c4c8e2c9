"""Users' text and measured figures, as strings that are safe to show."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from freshsweep.model.units import format_bytes, format_seconds
from freshsweep.passwords import redact, redact_within

UNKNOWN = "unknown"

# Control characters other than tab and newline, line separators, the marks that reverse the
# direction of text, and lone surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
_COLOURS_AND_CURSOR_MOVES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def clean(text: str) -> str:
    """Hide passwords, and spell out whatever a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], redact(text))


def as_a_terminal_shows(output: str) -> str:
    """Without colours, and with a progress bar in its final state."""
    lines = _COLOURS_AND_CURSOR_MOVES.sub("", redact(output)).split("\n")
    return clean("\n".join(line.rstrip().rpartition("\r")[2] for line in lines))


def one_line(text: str) -> str:
    return clean(text).replace("\n", "\\n").replace("\t", "\\t")


def shorten(text: str, limit: int) -> str:
    """One line of at most `limit` characters. Not for paths and commands."""
    text = one_line(text)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def first_line(text: str | None) -> str:
    return redact(text or "").strip().partition("\n")[0].rstrip()


def spelled(value: object) -> str:
    """In full. The strings in a list lose their passwords before `str` escapes them."""
    return one_line(str(redact_within(value)))


def format_value(value: object) -> str:
    """A parameter or an objective's value, to six digits."""
    return f"{value:.6g}" if isinstance(value, float) else spelled(value)


def format_values(values: Sequence[float] | None) -> str:
    return ", ".join(map(format_value, values)) if values else UNKNOWN


def format_names(names: Sequence[str] | None, otherwise: str = "value") -> str:
    """Those of the objectives, to stand before `format_values`."""
    return one_line(", ".join(names)) if names else otherwise


def format_params(params: Mapping[str, object]) -> str:
    return " ".join(
        f"{one_line(name)}={shorten(format_value(value), 200)}" for name, value in params.items()
    )


def format_size(count: float | None) -> str:
    return UNKNOWN if count is None else format_bytes(count)


def format_duration(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else format_seconds(seconds)


def format_moment(seconds: float) -> str:
    """Since the epoch, in local time."""
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def format_numbers(numbers: Iterable[int], limit: int = 8) -> str:
    """3, 4, 7 and 12 more."""
    listed = list(numbers)
    shown = ", ".join(map(str, listed[:limit]))
    return shown if len(listed) <= limit else f"{shown} and {len(listed) - limit:,} more"


def format_trials(numbers: Sequence[int], limit: int = 8) -> str:
    """trial 3, or trials 3, 4, 7 and 12 more."""
    return f"{'trial' if len(numbers) == 1 else 'trials'} {format_numbers(numbers, limit)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
