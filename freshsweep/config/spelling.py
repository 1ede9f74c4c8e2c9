"""A parameter's value as a program's argument: plainly, and in Hydra's grammar."""

import json
import re

from freshsweep.config.mistakes import Mistake, shown

_HYDRA_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]*")
_HYDRA_CONSTANTS = ("true", "false", "null", "inf", "nan")
_ESCAPED_IN_A_KEY = r"\\()\[\]{}:=, \t"
_HYDRA_KEY = re.compile(rf"[A-Za-z0-9_/+.$%*@?|{_ESCAPED_IN_A_KEY}-]+")


def as_text(value: object) -> str:
    """Text as it is, and any other value as a config file spells it. A list or mapping is JSON."""
    if value is None or isinstance(value, bool | list | dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return str(value)


def hydra_text(value: object) -> str:
    """A value in the grammar of Hydra's overrides."""
    if isinstance(value, list):
        return f"[{','.join(map(hydra_text, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_hydra_key(key)}:{hydra_text(item)}" for key, item in value.items())
        return f"{{{','.join(pairs)}}}"
    if not isinstance(value, str):
        return as_text(value)
    if _HYDRA_WORD.fullmatch(value) and value.lower() not in _HYDRA_CONSTANTS:
        return value
    # Two readers see the text: Hydra's parser ends it at a quote, then OmegaConf expands ${...}.
    # For both, a backslash is special only in a run that leads up to such a mark.
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    escaped = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + (m[2] and "\\'"), escaped)
    return f"'{escaped}'"


def _hydra_key(key: str) -> str:
    """Hydra takes no quotes around a key."""
    if not _HYDRA_KEY.fullmatch(key):
        raise Mistake(
            f"Hydra's overrides cannot spell the key {shown(key)}; use letters, digits and _"
        )
    return re.sub(f"[{_ESCAPED_IN_A_KEY}]", r"\\\g<0>", key)
