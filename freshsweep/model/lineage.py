"""A trial's ancestors in a population, and what changed from one to the next."""

from collections.abc import Callable, Mapping
from typing import Any

from freshsweep.model.record import TrialRecord


def lineage(record: TrialRecord, find: Callable[[int], TrialRecord | None]) -> list[TrialRecord]:
    """From its first ancestor to itself. `find` gives the record of a number."""
    line = [record]
    while (number := line[-1].parent) is not None and (parent := find(number)):
        line.append(parent)
    return line[::-1]


def changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The parameters of `after` that `before` lacks, or has another value for."""
    return [name for name, value in after.items() if name not in before or before[name] != value]
