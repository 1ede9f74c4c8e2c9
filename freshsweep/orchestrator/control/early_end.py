"""`target` and `patience`. Both follow from the finished trials alone, so a resume agrees."""

import operator
from collections.abc import Sequence

from freshsweep.config import Settings
from freshsweep.model.record import TrialRecord
from freshsweep.model.standings import losses, signed
from freshsweep.model.sweep import Direction


class EarlyEnd:
    def __init__(self, settings: Settings, directions: Sequence[Direction]) -> None:
        self._directions, self._patience = directions, settings.patience
        self._target = settings.targets and signed(settings.targets, directions)
        self._front: list[tuple[float, ...]] = []
        self._reached_by: TrialRecord | None = None
        self._latest_best = self._since = 0

    def add(self, record: TrialRecord, *, tries_patience: bool = True) -> None:
        """In the order in which they finished. Patience starts with the first complete trial."""
        if record.outcome == "skipped":
            return
        loss = losses(record, self._directions)
        if loss is None or any(_is_no_worse(known, loss) for known in self._front):
            self._since += bool(self._front) and tries_patience
            return
        self._front = [loss, *(known for known in self._front if not _is_no_worse(loss, known))]
        self._latest_best, self._since = record.number, 0
        if self._target and _is_no_worse(loss, self._target):
            self._reached_by = self._reached_by or record

    @property
    def reason(self) -> str | None:
        """Why no further trial should start."""
        if best := self._reached_by:
            values = ", ".join(f"{value:.6g}" for value in best.values or ())
            return f"Trial {best.number} has reached the target, with {values}."
        if self._patience and self._since >= self._patience:
            return (
                f"No new best has come in the {self._since} trial(s) since trial"
                f" {self._latest_best}, and patience is {self._patience}. Raise it to go on."
            )
        return None


def _is_no_worse(one: Sequence[float], other: Sequence[float]) -> bool:
    return all(map(operator.le, one, other))
