"""A population as its study has it: each member's progress, and each generation's ranking."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from optuna.trial import FrozenTrial, TrialState

from freshsweep.model.standings import signed
from freshsweep.model.sweep import Direction
from freshsweep.storage.format import RETRY_OF, Segment, has_left_files, segment_of, skipper_of
from freshsweep.storage.optuna_compat import is_feasible


class Standing(NamedTuple):
    """Less is better. A tie goes to the earlier trial, so that equal members are bred too."""

    has_failed: bool
    is_infeasible: bool
    loss: float
    number: int


class PopulationState:
    """It holds nothing that cannot be read from the trials again."""

    def __init__(self, trials: Sequence[FrozenTrial], size: int, direction: Direction) -> None:
        """`trials` is the study's own list, which grows."""
        self._trials, self._size, self._direction = trials, size, direction
        self.read_anew()

    def read_anew(self) -> None:
        self.segments: dict[int, Segment] = {}
        """By trial."""
        self.unfinished: set[int] = set()
        self.standings: dict[int, Standing] = {}
        self.saved: set[int] = set()
        """The trials that have left files, whatever has become of those."""
        self.rankings: defaultdict[int, list[Standing]] = defaultdict(list)
        """By generation: the members' finished trials, best first."""
        self.reached = [0] * self._size
        """By member: how many generations it has finished."""
        self.latest: dict[int, int] = {}
        """By member: its trial in the last of these."""
        self.skips: Counter[tuple[int, int]] = Counter()
        """By member and generation: the trials that were proposed in vain."""
        self._seen = 0
        self.unfinished -= self._take_new()
        self._take_finished()

    def refresh(self) -> bool:
        """Whether a trial has been made or has finished since the last call."""
        has_grown = self._seen < len(self._trials)
        if self._take_new():
            self.read_anew()
        return self._take_finished() or has_grown

    def idle_members(self) -> list[int]:
        busy = {self.segments[number].member for number in self.unfinished}
        return [member for member in range(self._size) if member not in busy]

    def is_open(self, generation: int) -> bool:
        """Whether a member has yet to finish it."""
        return min(self.reached) <= generation

    def has_quorum(self, generation: int) -> bool:
        """Whether so many have finished it that their ranking is worth acting on."""
        return 2 * len(self.rankings[generation]) > self._size or not self.is_open(generation)

    def complete(self, generation: int) -> list[Standing]:
        return [one for one in self.rankings[generation] if not one.has_failed]

    def with_ancestors(self, numbers: Iterable[int | None]) -> set[int]:
        found: set[int] = set()
        for number in numbers:
            while number is not None and number not in found:
                found.add(number)
                number = self.segments[number].parent if number in self.segments else None
        return found

    def _take_new(self) -> set[int]:
        """Gives the trials whose place a retry has taken."""
        superseded = set()
        for trial in self._trials[self._seen :]:
            if segment := segment_of(trial):
                self.segments[trial.number] = segment
                self.unfinished.add(trial.number)
                if segment.member is not None and RETRY_OF in trial.system_attrs:
                    superseded.add(trial.system_attrs[RETRY_OF])
        self._seen = len(self._trials)
        return superseded

    def _take_finished(self) -> bool:
        ended = sorted(n for n in self.unfinished if self._trials[n].state.is_finished())
        for number in ended:
            self.unfinished.remove(number)
            if (member := self.segments[number].member) is not None:
                self._rank(self._trials[number], member, self.segments[number].generation)
        return bool(ended)

    def _rank(self, trial: FrozenTrial, member: int, generation: int) -> None:
        if skipper_of(trial):
            self.skips[member, generation] += 1
            return
        standing = Standing(True, True, math.inf, trial.number)
        if trial.state == TrialState.COMPLETE:
            [loss] = signed(trial.values, [self._direction])
            standing = Standing(False, not is_feasible(trial), loss, trial.number)
        if has_left_files(trial):
            self.saved.add(trial.number)
        self.standings[trial.number] = standing
        bisect.insort(self.rankings[generation], standing)
        if generation + 1 >= self.reached[member]:
            self.reached[member], self.latest[member] = generation + 1, trial.number
