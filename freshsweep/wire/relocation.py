"""Where a node keeps its copies of the driver's folders."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self


class Sight(NamedTuple):
    """Which of the driver's folders a node can see."""

    project: bool
    sweep: bool


SEES_ALL = Sight(project=True, sweep=True)


@dataclass(frozen=True)
class Relocation:
    """It translates the paths in any text, such as an argument or a traceback."""

    places: dict[str, str] = field(default_factory=dict)
    """Each path on the driver's machine, with the node's. The longest that fits a path counts."""
    mirror: str | None = None
    """The node's folder in which the project's files lie under the driver's absolute paths."""

    def there(self, text: str) -> str:
        return _replaced(text, self.places)

    def back(self, text: str) -> str:
        text = _replaced(text, {there: home for home, there in self.places.items()})
        return text.replace(f"{self.mirror}/", "/") if self.mirror else text

    def adding(self, home: Path, there: Path) -> Self:
        return replace(self, places=self.places | {str(home): str(there)})


def _replaced(text: str, paths: Mapping[str, str]) -> str:
    if not (found := sorted((path for path in paths if path in text), key=len, reverse=True)):
        return text
    # Not the end of another path, as in ${HOME}/data, nor a host, as in s3://data.
    whole = rf"(?<![\w.~*)}}-])(?<!:/)({'|'.join(map(re.escape, found))})(?![\w+@~-]|\.\w)"
    return re.sub(whole, lambda match: paths[match[1]], text)
