"""The files that a Hydra file extends through `defaults`, as far as they set up the sweeper."""

import os
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from freshsweep.config.converting.draft import Draft
from freshsweep.config.mistakes import shown
from freshsweep.config.reading.foreign import tool_of
from freshsweep.config.reading.formats import text_of
from freshsweep.config.scalars import listed, under

Keys = dict[str, Any]


class HydraBases:
    def __init__(self, draft: Draft, read: Callable[[str], Keys]) -> None:
        self._draft, self._read = draft, read
        self._seen: set[Path] = set()

    def merged(self, keys: Keys, path: Path) -> Keys:
        """In the order of `defaults`, where the file itself is last unless `_self_` places it."""
        self._seen.add(path.resolve())
        if not isinstance(keys.get("defaults"), list):
            return keys
        layers, others = [], []
        for entry in keys["defaults"] + ["_self_"] * ("_self_" not in keys["defaults"]):
            if entry == "_self_":
                layers.append(keys)
            elif isinstance(entry, str) and (base := self._base(entry, path)):
                layers.append(base)
                others += listed(base.get("defaults") or [])
            else:
                others.append(entry)
        return reduce(_overlaid, layers) | {"defaults": others}

    def _base(self, entry: str, path: Path) -> Keys | None:
        name = entry.strip("/").removesuffix(".yaml") + ".yaml"
        found = (folder / name for folder in path.parents[:4] if folder / name != path)
        if not (file := next(filter(os.path.isfile, found), None)):
            self._draft.assumed(
                "defaults", f"{shown(entry)} is no file near this one, so its keys are not read."
            )
            return None
        if file.resolve() in self._seen:
            return None
        if not re.search("sweeper|defaults", text := under(text_of, file, "defaults", entry)):
            return None
        base = self.merged(under(self._read, text, "defaults", entry), file)
        if tool_of(base) != "Hydra":
            return None
        self._draft.assumed("defaults", f"the keys of {file} are merged in.")
        return base


def _overlaid(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}
