"""Hiding passwords: those that this process knows by their value, and others by their URL."""

import json
import operator
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "***"

# Where the whole text is one URL. A password may hold an "@" of its own.
_OF_A_URL = re.compile(r"^([\w+]+://[^:/]*:)([^@]*(?:@[^?]*)?)(?=@)", re.DOTALL)
_OF_A_QUERY = re.compile(r"([?&;](?:ssl)?(?:password|passwd|pwd)=)([^&]+)", re.IGNORECASE)
_ONE_URL = re.compile(r"(?!http)[\w+]+://[^\s:/@]*:(?!\d+\b)(?:(?!://).){1,256}@[\w.:-]+/\S*")
# In other text, a URL ends at a space or a closing quote, and a web address may have a port.
_IN_A_URL = r"""(?:[^\s'"]|['"](?![\s,:;>)\]}]|$))"""
_IN_TEXT = re.compile(
    r"(://(?:(?<!http://)(?<!https://)|(?![^\s:/@]{0,256}:\d+/))[^\s:/@]{0,256}:)"
    rf"{_IN_A_URL}{{1,1024}}(?=@)"
)
_QUERY_IN_TEXT = re.compile(
    rf"([?&;](?:ssl)?(?:password|passwd|pwd)=)(?:(?![&;]){_IN_A_URL})+", re.IGNORECASE
)
_SECRET_VARIABLE = re.compile(
    r"\w*(PASSWORD|PASSWD|SECRET|(API|SECRET|ACCESS)_KEY|(AUTH|ACCESS|API|HF|HUB)_TOKEN)|MYSQL_PWD"
)
_SHORTEST_BARE = 6
_OWN_WORDS = "postgresql password freshsweeps complete pruned invalid crashed timeout"
_LONGEST_HELD_LINE = 1 << 12

Spellings = dict[str, bool]
"""Each way of writing a password, and whether it is hidden outside a URL too."""
_spellings: Spellings = {}


def know_url(url: str) -> None:
    rest = url_without_password(url)
    for found in (*_OF_A_URL.finditer(url), *_OF_A_QUERY.finditer(url)):
        if "${" not in found[2]:
            _know(found[2], rest)
            _know(found[2].partition("@")[2], rest)  # A database's driver takes this for the host.


def know(spellings: Spellings) -> None:
    global _spellings  # Replaced and not changed, since other threads read it.
    merged = _spellings | {
        text: bare and _spellings.get(text, True) for text, bare in spellings.items()
    }
    _spellings = dict(sorted(merged.items(), key=lambda item: -len(item[0])))


def known() -> Spellings:
    """For another process to `know`. The environment's secrets are among them from now on."""
    know_variables(os.environ)
    return _spellings


def know_variables(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if _SECRET_VARIABLE.fullmatch(name):
            _know(value)
        elif "://" in value:
            know_url(value)


def _know(password: str, beside: str = "") -> None:
    """To hide a number or a word such as the user's name everywhere would only give it away."""
    plain = unquote(password)
    is_ordinary = plain.isdigit() or plain in f"{_OWN_WORDS} {beside}"
    bare = len(plain) >= _SHORTEST_BARE and not is_ordinary
    forms = {password, plain, password.replace("%40", "@")}
    forms |= {spelt for form in forms for spelt in _escapes(form)}
    know({form: bare for form in forms if form.strip(HIDDEN)})


def _escapes(text: str) -> Iterable[str]:
    data = text.encode(errors="surrogateescape")
    yield from (quote(data, safe=""), quote_plus(data), text.replace("'", "'\"'\"'"))
    yield from (spell(text)[1:-1] for spell in (json.dumps, repr, ascii))
    yield repr(data)[2:-1]


def url_without_password(url: str) -> str:
    return _OF_A_QUERY.sub(rf"\1{HIDDEN}", _OF_A_URL.sub(rf"\1{HIDDEN}", url))


def redact(text: str) -> str:
    """Never for JSON or any other format: use `redact_within` on what is to be serialized."""
    for spelling, is_bare in _spellings.items():
        if spelling in text:
            # One that is a plain word may begin a longer name, as "learning" does.
            found = re.escape(spelling) + "(?![a-z_])" * spelling.isalpha()
            text = re.sub(found if is_bare else rf"(?<=:){found}(?=@)", HIDDEN, text)
    if "://" not in text:
        return text
    if _ONE_URL.fullmatch(text):
        return url_without_password(text)
    return _QUERY_IN_TEXT.sub(rf"\1{HIDDEN}", _IN_TEXT.sub(rf"\1{HIDDEN}", text))


def redact_within(value: Any) -> Any:
    """Every string in lists, mappings and arrays. Only what holds a password becomes plain."""
    if isinstance(value, str):
        return value if (hidden := redact(value)) == value else hidden
    if isinstance(value, dict):
        pairs = list(value.items())
        return value if (clean := redact_within(pairs)) is pairs else dict(clean)
    if isinstance(value, list | tuple):
        items = list(map(redact_within, value))
        if all(map(operator.is_, items, value)):
            return value
        return items if isinstance(value, list) else tuple(items)
    if type(value).__name__ == "ndarray" and value.dtype.kind in "UO":
        plain = value.tolist()
        return value if (clean := redact_within(plain)) is plain else clean
    return value


class RedactedStream:
    """For output that comes in pieces. A line that may end inside a password waits for its rest."""

    def __init__(self) -> None:
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        start = max(data.rfind(b"\n"), data.rfind(b"\r"), len(data) - _LONGEST_HELD_LINE) + 1
        end = start if _may_go_on(data[start:]) else len(data)
        self._held = data[end:]
        return _redacted(data[:end])

    def rest(self) -> bytes:
        held, self._held = self._held, b""
        return _redacted(held)


def _may_go_on(line: bytes) -> bool:
    if b"://" in line.rpartition(b" ")[2] or line.endswith((b":", b":/")):
        return True
    forms = (f"{spelling}@".encode(errors="surrogateescape") for spelling in _spellings)
    return any(line.endswith(form[:end]) for form in forms for end in range(1, len(form)))


def _redacted(data: bytes) -> bytes:
    return redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
