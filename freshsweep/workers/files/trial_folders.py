"""The folders of the attempts that run away from the sweep's folder."""

from freshsweep.wire.messages import Launch


class TrialFolders:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
