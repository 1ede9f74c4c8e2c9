"""Which trials are best. Every command, view and key that says "best" means this."""

import math
from collections.abc import Iterable, Sequence

from freshsweep.model.sweep import AnyBrief, Brief, Direction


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


def best_trials(records: Iterable[AnyBrief], directions: Sequence[Direction]) -> list[AnyBrief]:
    """The best trial (the earliest, in a tie), or the Pareto front, best first objective first."""
    scored = [(loss, record) for record in records if (loss := losses(record, directions))]
    scored.sort(key=lambda pair: (pair[0], pair[1].number))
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
    scored = [(loss, record) for record in records if (loss := losses(record, directions))]
    best = min(scored, key=lambda p: (p[0][objective], p[0], p[1].number), default=None)
    return best[1] if best else None
