"""The paths in a sweep's folder. Those of a trial belong to `TrialFiles`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SweepPaths:
    root: Path

    @property
    def pointer(self) -> Path:
        """Names the study and its storage, so that the folder alone finds them."""
        return self.root / "sweep.json"

    @property
    def database(self) -> Path:
        return self.root / "study.db"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def import_log(self) -> Path:
        """What the user's code prints as it is imported."""
        return self.root / "import.log"

    @property
    def late_imports(self) -> Path:
        """The libraries that the next run preloads."""
        return self.root / "preload.json"

    @property
    def driver_log(self) -> Path:
        return self.root / "driver.log"

    @property
    def trials(self) -> Path:
        return self.root / "trials"

    @property
    def confirmations(self) -> Path:
        """The folders of `confirm`'s runs."""
        return self.root / "confirm"

    def code_copy(self, run_id: str) -> Path:
        """The user's code as that run uses it, for as long as it lasts."""
        return self.root / f".code-{run_id}"
