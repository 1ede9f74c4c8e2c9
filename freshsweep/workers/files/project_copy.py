"""The project on a node that cannot see it."""

import os

from freshsweep.wire.messages import Launch
from freshsweep.wire.relocation import Sight


class ProjectCopy:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def sees(self, paths: list[str]) -> list[bool]:
        return list(map(os.path.exists, paths))

    def moved(self, sight: Sight) -> Launch:
        """With the node's paths in place of the project's."""
        return self._launch

    def close(self) -> None:
        """It lets go of the node's store."""
