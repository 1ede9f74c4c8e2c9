"""A population as its study has it: each member's progress, and each generation's ranking."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from optuna.trial import FrozenTrial, TrialState

from freshsweep.model.standings import signed
from freshsweep.model.sweep import Direction
from freshsweep.storage.format import Segment, segment_of, skipper_of
from freshsweep.storage.optuna_compat import is_feasible


class Standing(NamedTuple):
    """Less is better. A tie goes to the earlier trial, so that equal members are bred too."""

    has_failed: bool
    is_infeasible: bool
    loss: float
    number: int


class Pedigree:
    """It holds nothing that cannot be read from the trials again."""

    def __init__(self, trials: Sequence[FrozenTrial], size: int, direction: Direction) -> None:
        """`trials` is the study's own list, which grows."""
        self._trials, self._direction = trials, direction
        self.segments: dict[int, Segment] = {}
        """By trial, for those that have a member."""
        self.unfinished: set[int] = set()
        self.standings: dict[int, Standing] = {}
        self.rankings: defaultdict[int, list[Standing]] = defaultdict(list)
        """By generation: the finished trials, best first."""
        self.reached = [0] * size
        """By member: how many generations it has finished."""
        self.latest: dict[int, int] = {}
        """By member: its trial in the last of these."""
        self.skipped: set[tuple[int, int]] = set()
        """Each member and generation for which a trial was proposed in vain."""
        for trial in trials:
            self.add(trial)
        self.refresh()

    def add(self, trial: FrozenTrial) -> None:
        if (segment := segment_of(trial)) and segment.member is not None:
            self.segments[trial.number] = segment
            self.unfinished.add(trial.number)

    def refresh(self) -> bool:
        """Whether a trial has finished since the last call."""
        ended = sorted(n for n in self.unfinished if self._trials[n].state.is_finished())
        for number in ended:
            self.unfinished.remove(number)
            self._take(self._trials[number], self.segments[number])
        return bool(ended)

    def idle_members(self) -> list[int]:
        busy = {self.segments[number].member for number in self.unfinished}
        return [member for member in range(len(self.reached)) if member not in busy]

    def is_open(self, generation: int) -> bool:
        """Whether a member has yet to finish it."""
        return min(self.reached) <= generation

    def has_quorum(self, generation: int) -> bool:
        """Whether so many have finished it that their ranking is worth acting on."""
        is_majority = 2 * len(self.rankings[generation]) > len(self.reached)
        return is_majority or not self.is_open(generation)

    def ancestry(self, number: int | None) -> Iterator[int]:
        """The trial itself, its parent, and so on."""
        while number is not None and number in self.segments:
            yield number
            number = self.segments[number].parent

    def with_ancestors(self, numbers: Iterable[int | None]) -> set[int]:
        found: set[int] = set()
        for number in numbers:
            for ancestor in self.ancestry(number):
                if ancestor in found:
                    break
                found.add(ancestor)
        return found

    def _take(self, trial: FrozenTrial, segment: Segment) -> None:
        member, generation = segment.member, segment.generation
        assert member is not None
        if skipper_of(trial):
            self.skipped.add((member, generation))
            return
        standing = Standing(True, True, math.inf, trial.number)
        if trial.state == TrialState.COMPLETE:
            [loss] = signed(trial.values, [self._direction])
            standing = Standing(False, not is_feasible(trial), loss, trial.number)
        self.standings[trial.number] = standing
        bisect.insort(self.rankings[generation], standing)
        if generation + 1 >= self.reached[member]:
            self.reached[member], self.latest[member] = generation + 1, trial.number
