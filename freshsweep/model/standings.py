"""Which trials are best. Every command, view and key that says "best" means this."""

import math
from collections.abc import Iterable, Sequence

from freshsweep.model.sweep import AnyBrief, Brief, Direction


def sign_of(direction: Direction) -> int:
    """A value times this is better where it is less."""
    return 1 if direction == "minimize" else -1


def signed(values: Sequence[float], directions: Sequence[Direction]) -> tuple[float, ...]:
    """So that less is better."""
    return tuple(
        value if direction == "minimize" else -value
        for value, direction in zip(values, directions, strict=True)
    )


def losses(record: Brief, directions: Sequence[Direction]) -> tuple[float, ...] | None:
    """None for a trial that cannot be the best."""
    values = record.values or []
    if record.state != "COMPLETE" or not record.feasible or len(values) != len(directions):
        return None
    return None if any(map(math.isnan, values)) else signed(values, directions)


def eligible(records: Iterable[AnyBrief], directions: Sequence[Direction]) -> list[AnyBrief]:
    """Those that can be the best, in the order given."""
    return [record for record in records if losses(record, directions)]


def ranked(records: Iterable[AnyBrief], directions: Sequence[Direction]) -> list[AnyBrief]:
    """Those that can be the best, best first objective first. The earliest wins a tie."""
    return [record for _, record in _scored(records, directions)]


def best_trials(records: Iterable[AnyBrief], directions: Sequence[Direction]) -> list[AnyBrief]:
    """The best trial (the earliest, in a tie), or the Pareto front, best first objective first."""
    scored = _scored(records, directions)
    if len(directions) == 1:
        return [record for _, record in scored[:1]]
    front: list[tuple[tuple[float, ...], AnyBrief]] = []
    for loss, record in scored:
        # Only an earlier trial can dominate; with two objectives, the latest of the front would.
        rivals = front[-1:] if len(directions) == 2 else reversed(front)
        if not any(rival != loss and all(map(float.__le__, rival, loss)) for rival, _ in rivals):
            front.append((loss, record))
    return [record for _, record in front]


def leader(
    records: Iterable[AnyBrief], directions: Sequence[Direction], objective: int
) -> AnyBrief | None:
    """The one of `best_trials` that is best in this objective."""
    best = min(_scored(records, directions), key=lambda pair: pair[0][objective], default=None)
    return best[1] if best else None


def _scored(
    records: Iterable[AnyBrief], directions: Sequence[Direction]
) -> list[tuple[tuple[float, ...], AnyBrief]]:
    scored = [(loss, record) for record in records if (loss := losses(record, directions))]
    return sorted(scored, key=lambda pair: (pair[0], pair[1].number))
