"""The keys that name a place: a folder, an objective, a storage."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from freshsweep.config import scalars
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.passwords import know_url

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_FILE_STORAGE = re.compile(r"(sqlite(?:\+\w+)?:///|journal:)(.*)", re.DOTALL)
# A database's driver ends a password at its first "@", so any other must be escaped. The pattern in
# passwords.py would not do: to hide too much is harmless, and to escape too much changes the URL.
_WRITTEN_PASSWORD = re.compile(r"[^:/]*://[^:/@]*:([^@]*)@")
_EXPANDED_PASSWORD = re.compile(r"^([^:/]*://[^:/]*:)([^/?]*)(?=@)")
_NO_HOST = re.compile(r"[^:/]*://[^:/@\[]*:(?!\d*([/?]|$)|\$\{)[^@]*")
_STORAGE_FORMS = "write sqlite:///study.db, journal:study.log or postgresql://user@host/database"


def located(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """The values, with the paths among them taken from `base`."""
    result = dict(values)
    for key in ("dir", "cwd", "warm_start", "extends"):
        folder = values.get(key)
        if isinstance(folder, Path) or (isinstance(folder, str) and folder.strip()):
            result[key] = absolute(folder, base)
    objective, storage = values.get("objective"), values.get("storage")
    if isinstance(objective, str):
        result["objective"] = located_code(objective, base)
    if isinstance(storage, str):
        result["storage"] = _located_storage(storage.strip(), base)
    return result


def located_code(target: str, base: Path) -> str:
    """`file.py:name` with the file taken from `base`. Any other text stays as it is."""
    file, _, name = target.strip().rpartition(":")
    return f"{absolute(file, base)}:{name}" if file.endswith(".py") else target


def absolute(path: str | Path, base: Path) -> Path:
    """The path from `base`. Links are kept, since a cluster's nodes may share only the link."""
    joined = base / (os.path.expanduser(path) if "\0" not in str(path) else path)
    if ".." in joined.parts and "\0" not in str(joined):
        # Dropping "link/.." as text could name another folder than the one the system opens.
        short = os.path.normpath(joined)
        real = os.path.realpath(joined)
        return Path(short if os.path.realpath(short) == real else real)
    return joined


def check_folder(value: object) -> Path:
    return Path(scalars.text(str(value) if isinstance(value, Path) else value))


def check_objective(value: object) -> str:
    if callable(value):
        raise Mistake(
            'write it as "file.py:function", or pass the function to freshsweep.optimize instead'
        )
    text = scalars.text(value).strip()
    if not names_code(text):
        fix = shown(f"{text}:objective") if text.endswith(".py") else "package.module:function"
        raise Mistake(f"{shown(text)} names no function; write file.py:function or {fix}")
    return text


def names_code(text: str) -> bool:
    """Whether it has the form file.py:name or package.module:name."""
    place, _, name = text.rpartition(":")
    return _is_dotted_name(name) and (place.endswith(".py") or _is_dotted_name(place))


def check_storage(value: object) -> str:
    """Check the form of a storage. No message quotes it, since it may hold a password."""
    know_url(url := scalars.text(value).strip())
    if "${" in VARIABLE.sub("", url):
        raise Mistake("write a variable as ${NAME}, with letters, digits and _ in the name")
    if url.startswith("${"):
        return url
    if url.startswith("postgres://"):
        raise Mistake("the URL starts with postgres://; write postgresql://")
    if file := _FILE_STORAGE.fullmatch(url):
        if file[2].partition("?")[0] in ("", ":memory:"):
            raise Mistake(f"names no file, so the sweep could not resume; {_STORAGE_FORMS}")
    elif url.startswith("sqlite") or not re.match(r"[A-Za-z][\w+]*://", url):
        raise Mistake(f"is not a storage URL; {_STORAGE_FORMS}")
    elif _NO_HOST.fullmatch(url):
        raise Mistake("has a password and no host; put @HOST after the password")
    return url


def expand_storage(storage: str, base: Path) -> str:
    """The storage with the environment's values in place of its variables."""
    password = _WRITTEN_PASSWORD.match(storage)

    def value_of(variable: re.Match[str]) -> str:
        value = os.environ.get(variable[1])
        if not value:
            state = "not set" if value is None else "empty"
            raise Mistake(f"the environment variable {variable[1]} is {state}; export it")
        if password and password.start(1) <= variable.start() < password.end(1):
            return value.replace("@", "%40")
        return value

    url = VARIABLE.sub(value_of, storage).strip()
    url = _EXPANDED_PASSWORD.sub(lambda login: login[1] + login[2].replace("@", "%40"), url)
    check_storage(url.replace("${", "$"))  # A variable's value is not searched for variables.
    return _located_storage(url, base)


def _located_storage(url: str, base: Path) -> str:
    file = _FILE_STORAGE.fullmatch(url)
    if file is None:
        return url
    path, mark, query = (file[2], "", "") if file[1] == "journal:" else file[2].partition("?")
    if not path or path.startswith(("/", "${", ":memory:", "file:")):
        return url
    return f"{file[1]}{absolute(path, base)}{mark}{query}"


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))
