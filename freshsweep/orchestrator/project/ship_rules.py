"""What the patterns of `ship` say about a path."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from freshsweep.config.ship_patterns import matcher
from freshsweep.orchestrator.project.extent import Extent, is_within

_WILDCARD = re.compile(r"(?<!\\)[*?\[]")


@dataclass(frozen=True)
class ShipRule:
    text: str
    """The pattern that it comes from."""
    base: str | None
    """The folder that `glob` is read from. None for a bare name, which counts at any depth."""
    glob: str

    @property
    def sends(self) -> bool:
        return not self.text.startswith("!")

    @property
    def is_exact(self) -> bool:
        return not _WILDCARD.search(self.glob)

    @property
    def start(self) -> str | None:
        """The path that it names, or the folder that holds all its matches."""
        if self.base is None or not self.is_exact:
            return self.base
        return os.path.join(self.base, _unescaped(self.glob.strip("/")))

    @cached_property
    def _matcher(self) -> Callable[[str], bool]:
        return matcher(("/" if self.base else "**/") + self.glob)

    def matches(self, path: str, top: str, is_folder: bool) -> bool:
        """The path, or a folder that it is in."""
        base = self.base or top
        if path == base or not is_within(path, base):
            return False
        below = path[len(base) :].lstrip("/").replace("\n", " ")
        return self._matcher(below + "/" * is_folder)

    def names(self, path: str) -> bool:
        """Whether it means this very name, and not all that is in some folder."""
        last = os.path.basename(self.glob.rstrip("/"))
        return bool(last.strip("*")) and fnmatch.fnmatchcase(os.path.basename(path), last)


class ShipRules:
    def __init__(self, extent: Extent) -> None:
        self._extent = extent
        self.used: set[str] = set()
        """The patterns that have matched something."""

    @cached_property
    def _all(self) -> list[ShipRule]:
        return [rule for text in self._extent.plan.settings.ship for rule in self._read(text)]

    def matching(self, path: str, top: str, is_folder: bool) -> list[ShipRule]:
        """The last of them counts."""
        found = [rule for rule in self._all if rule.matches(path, top, is_folder)]
        self.used.update(rule.text for rule in found)
        return found

    def may_send_below(self, leaving: ShipRule) -> bool:
        """Whether a later pattern could match in a folder that this one leaves."""
        later = self._all[self._all.index(leaving) :]
        return any(rule.sends and not (rule.base and rule.is_exact) for rule in later)

    @cached_property
    def starts(self) -> dict[str, bool]:
        """Where the plain patterns lead, and whether they name all that is there."""
        rules = sorted((rule for rule in self._all if rule.sends), key=lambda rule: rule.is_exact)
        return {r.start: r.is_exact for r in rules if r.start and os.path.lexists(r.start)}

    def _read(self, text: str) -> Iterator[ShipRule]:
        pattern = os.path.expanduser(text.removeprefix("!"))
        if "/" not in pattern.rstrip("/") and pattern.rstrip("/") not in (".", ".."):
            yield ShipRule(text, None, pattern)
            return
        folders = list(dict.fromkeys([*self._extent.working, *self._extent.main]))
        if pattern.split("/")[0] in (".", ".."):
            folders = folders[:1]
        rules = [_anchored(text, folder, pattern) for folder in folders]
        if pattern.startswith("/") and not any(map(_has_a_match, rules)):
            rules = [_anchored(text, "/", pattern)]
        for rule in rules:
            yield rule
            if rule.is_exact and rule.start and os.path.islink(rule.start):
                real = os.path.realpath(rule.start)
                if rule.sends or not is_within(real, *self._extent.main):
                    yield _anchored(text, "/", escaped(real))


def escaped(path: str) -> str:
    """The pattern that matches it alone."""
    return re.sub(r"[*?\[\]\\]| $", r"\\\g<0>", path)


def pattern_for(path: str, extent: Extent) -> str:
    """As a user would write it in `ship`."""
    name = os.path.relpath(path, extent.working[0])
    if name.startswith("../../") and not is_within(path, *extent.main):
        return escaped(path)
    return escaped(name if "/" in name or name in (".", "..") else f"./{name}")


def _unescaped(pattern: str) -> str:
    return re.sub(r"\\(.)", r"\1", pattern)


def _anchored(text: str, folder: str, pattern: str) -> ShipRule:
    parts = os.path.normpath(f"{escaped(folder)}/{pattern}").strip("/").split("/")
    plain = next((n for n, part in enumerate(parts) if _WILDCARD.search(part)), len(parts) - 1)
    base = os.path.realpath("/" + _unescaped("/".join(parts[:plain])))
    return ShipRule(text, base, "/".join(parts[plain:]) + "/" * pattern.endswith("/"))


def _has_a_match(rule: ShipRule) -> bool:
    if rule.is_exact:
        return os.path.lexists(rule.start or "")
    first = rule.glob.partition("/")[0]
    return any(glob.iglob(first, root_dir=rule.base, include_hidden=True))
