"""What one line of a program's output says, to a `metric` pattern."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

_MINUS = "\N{MINUS SIGN}"
_DECIMAL = r"(?:\d+(?:\.\d+)?|\.\d+)"
_EXPONENT = r"(?:\.?e[+-]?\d+)"
_NOT_FINITE = r"(?a:nan|inf(?:inity)?)\b"
_WITH_COMMAS = r"(?<!\d,)(?:\d{1,3}(?:,\d{3})+\.\d+|(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)+)"
_WRAPPED = re.compile(
    rf"""(?P<opening>(?:(?:\w+\.)*\w*?(?:tensor|array|float\d*|int\d+|double|decimal)\(
                       |[\s\[({{'"`*])*)
         (?P<number>[+{_MINUS}-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|{_NOT_FINITE}))""",
    re.IGNORECASE | re.VERBOSE,
)
_CLOSING = re.compile(
    r"""\s*(?:±|\+/?-).*
      | (?:\s*%)?(?:[\s,;:.!|)\]}'"`*>]*|[\s,;:.!|)\]}'"`*>]+(?:[^\W\d]|[\[(]|-\s+[^\W\d]).*)""",
    re.VERBOSE,
)
_ANOTHER_ITEM = re.compile(rf"[\s,]+(?:[+-]?(?:{_DECIMAL}|{_NOT_FINITE})|\.\.\.)", re.IGNORECASE)
_TOKEN = re.compile(
    rf"""(?:(?<![\w.-])[{_MINUS}-])?
         (?:(?<![\d.]){_WITH_COMMAS}(?![.,]?\d)|(?<!\d){_DECIMAL}{_EXPONENT}?|\b{_NOT_FINITE})""",
    re.IGNORECASE | re.VERBOSE,
)
_HINT_OF_ODD = re.compile(rf"[{_MINUS}-]\.?\d|nan|inf(?!o)|\d\.?e\+?\d|\d,\d", re.IGNORECASE)


@dataclass(frozen=True)
class PrintedNumber:
    value: float | None
    """None if what stands in the number's place cannot be read."""
    text: str
    slip: Literal["cut", "passed over"] | None = None
    """How the pattern alone would have missed the number."""


class LineReader:
    """A pattern that is too narrow for a number gives itself away: it fits the same line with a
    plainer number in that one's place."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._search = re.compile(pattern).search
        self._plain_number = "0.0"

    def read(self, line: str) -> PrintedNumber | None:
        match = self._search(line)
        if match is None or match[1] is None:
            return self._overlooked(line, len(line))
        start, end = match.span(1)
        value = _number_in(match[1], line[end:])
        if overlooked := self._overlooked(line, start if value is not None else len(line)):
            return overlooked
        for token in _TOKEN.finditer(line):
            if token.start() < end and start < token.end():
                is_cut = token.start() < start or end < token.end()
                whole = _number_in(token[0])
                if is_cut and whole != value and self._fits(line, token, match[1]):
                    return PrintedNumber(whole, token[0], "cut")
                break
        if value is not None and _is_plain(match[1]):
            self._plain_number = match[1]
        return PrintedNumber(value, match[1])

    def _fits(self, line: str, token: re.Match[str], stand_in: str) -> bool:
        """Not if the pattern itself accounts for the rest, as `([0-9]+),` does in a CSV line."""
        match = self._search(line[: token.start()] + stand_in + line[token.end() :])
        return match is not None and match.start(1) == token.start()

    def _overlooked(self, line: str, limit: int) -> PrintedNumber | None:
        """A number such as nan or -1e-5 that ends by `limit`, and that the pattern is meant for."""
        if not _HINT_OF_ODD.search(line, 0, limit):
            return None
        pieces, odd_at, position, length = [], {}, 0, 0
        for token in _TOKEN.finditer(line):
            if token.end() <= limit and not _is_plain(token[0]):
                length += token.start() - position
                odd_at[length] = token[0]
                pieces += [line[position : token.start()], self._plain_number]
                position, length = token.end(), length + len(self._plain_number)
        match = self._search("".join(pieces) + line[position:]) if odd_at else None
        if match is None or match[1] != self._plain_number or match.start(1) not in odd_at:
            return None
        text = odd_at[match.start(1)]
        return PrintedNumber(_number_in(text), text, "passed over")


def _is_plain(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def _number_in(text: str, rest_of_line: str = "") -> float | None:
    """The one number in the text, less its wrapping and punctuation."""
    with suppress(ValueError):
        return float(text)
    if not (found := _WRAPPED.match(text)) or not _CLOSING.fullmatch(text, found.end()):
        return None
    is_in_brackets = any(mark in found["opening"] for mark in "[(")
    if is_in_brackets and _ANOTHER_ITEM.match(text + rest_of_line, found.end()):
        return None
    return float(found["number"].replace(_MINUS, "-"))
