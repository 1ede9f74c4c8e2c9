"""Sizes and times, as people write them."""

import re
from decimal import Decimal

_AMOUNT = r"(?:\d{1,30}(?:_\d{1,30}){0,9}(?:\.\d{0,30})?|\.\d{1,30})(?:e[+-]?\d{1,2})?"
_SIZE = re.compile(rf"({_AMOUNT}) ?(?:([kmgt])(i?b?)|b|bytes?)?")
_TIME_PART = re.compile(rf"({_AMOUNT}) ?([a-z]+) ?")
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,6}):([0-5]\d):([0-5]\d)")
_SECONDS_IN = {
    word: Decimal(seconds)
    for seconds, words in (
        ("0.001", "ms"),
        ("1", "s sec secs second seconds"),
        ("60", "m min mins minute minutes"),
        ("3600", "h hr hrs hour hours"),
        ("86400", "d day days"),
    )
    for word in words.split()
}


def parse_bytes(text: str) -> int:
    """Read 8GiB, 500 MB or 1048576. GB counts in thousands; GiB, Gi and G count in 1024s."""
    match = _SIZE.fullmatch(" ".join(text.lower().split()))
    if match is None:
        raise ValueError("write a size such as 8GiB, 1.5 GB or 500MB")
    amount, prefix, suffix = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(Decimal(amount) * (1000 if suffix == "b" else 1024) ** power)


def parse_seconds(text: str) -> float:
    """Read 90s, 1h30m, 2 hours, 01:30:00 or plain seconds."""
    text = " ".join(text.lower().split())
    if re.fullmatch(_AMOUNT, text):
        return float(Decimal(text))
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    total, position = Decimal(0), 0
    while (part := _TIME_PART.match(text, position)) and part[2] in _SECONDS_IN:
        total += Decimal(part[1]) * _SECONDS_IN[part[2]]
        position = part.end()
    if not text or position < len(text):
        raise ValueError("write a time such as 90s, 1.5h, 1h30m or 01:30:00")
    return float(total)


def format_bytes(count: float) -> str:
    """412 MiB, 8.02 GiB."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} TiB"


def format_seconds(seconds: float) -> str:
    """0.25s, 12s, 3m05s, 1h30m."""
    if seconds < 59.5:
        return f"{seconds:.2g}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
