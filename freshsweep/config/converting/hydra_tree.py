"""One of Hydra's files, as far as it can be read without the others that it is composed with."""

import re
from pathlib import Path
from typing import Any

from freshsweep.config import limits
from freshsweep.config.converting.draft import mapping
from freshsweep.config.mistakes import Mistake
from freshsweep.config.reading.foreign import is_sweeper_node
from freshsweep.config.scalars import listed, under
from freshsweep.config.spelling import hydra_text

_REFERENCE = re.compile(r"(?<!\\)\$\{([\w.]+)\}")


def group_of(key: str) -> str:
    """The group that a key of the defaults list names: `data` for `override /data`."""
    return key.removeprefix("override ").strip(" /")


class HydraTree:
    def __init__(self, file: dict[str, Any], path: Path, package: str | None) -> None:
        self.path, self.is_global = path, package == "_global_"
        keys = dict(file)
        self.defaults: list[Any] = listed(keys.pop("defaults", None) or [])
        if "hydra" not in keys and "sweeper" in keys:
            keys = {"hydra": keys}
        elif "hydra" not in keys and is_sweeper_node(keys):
            keys = {"hydra": {"sweeper": keys}}
        self._root = keys
        self._budget = limits.MAX_VALUES
        self.hydra: dict[str, Any] = under(mapping, keys.get("hydra"), "hydra")
        self.settings = {key: value for key, value in keys.items() if key != "hydra"}
        """The application's own keys."""

    def chosen(self, group: str) -> str | None:
        """The option that the defaults list picks for one of Hydra's own groups."""
        for entry in reversed(self.defaults):
            for key, option in entry.items() if isinstance(entry, dict) else ():
                name = group_of(key)
                if name == group or (name == "sampler" and group.endswith(name)):
                    return option and str(option)
        return None

    def resolved(self, value: Any, depth: int = 0) -> Any:
        """With this file's values for `${a.b}`. No resolver runs, so no variable is read."""
        self._budget -= 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if depth > limits.MAX_DEPTH or self._budget < 0:
            raise Mistake("its ${...} refer to each other without end; write the values out")
        if isinstance(value, dict):
            return {key: self.resolved(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resolved(item, depth + 1) for item in value]
        if not isinstance(value, str):
            return value
        if whole := _REFERENCE.fullmatch(value):
            return self._referred(whole, depth)

        def as_text(reference: re.Match[str]) -> str:
            found = self._referred(reference, depth)
            return found if isinstance(found, str) else hydra_text(found)

        return _REFERENCE.sub(as_text, value)

    def _referred(self, reference: re.Match[str], depth: int) -> Any:
        node: Any = self._root
        for key in reference[1].split("."):
            if not isinstance(node, dict) or key not in node:
                return reference[0]
            node = node[key]
        return reference[0] if node == "???" else self.resolved(node, depth + 1)
