"""Which member goes on next, and from which trial. docs/population.md states the rules."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterator

from freshsweep.config import Population
from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.population.pedigree import Pedigree, Standing
from freshsweep.storage.format import Segment


class Selection:
    def __init__(
        self, keys: Population, pedigree: Pedigree, seed: int, has_files: Callable[[int], bool]
    ) -> None:
        self._keys, self._pedigree, self._seed = keys, pedigree, seed
        self._has_files = has_files
        self._lost: set[int] = set()
        """The trials that were found to have lost their files."""

    def left(self) -> int:
        """The segments that have no trial yet."""
        pedigree, last = self._pedigree, self._keys.generations
        under_way = (pedigree.segments[number] for number in pedigree.unfinished)
        begun = sum(one.member is not None and one.generation < last for one in under_way)
        return max(sum(max(last - reached, 0) for reached in pedigree.reached) - begun, 0)

    def in_line(self) -> list[int]:
        """The members that are between two segments. Those that lag come first, and of one
        generation the best, so that most is known when the worst have their turn."""
        pedigree = self._pedigree

        def turn(member: int) -> tuple[int, Standing]:
            return pedigree.reached[member], pedigree.standings[pedigree.latest[member]]

        idle = [m for m in pedigree.idle_members() if pedigree.reached[m] < self._keys.generations]
        founders = [member for member in idle if member not in pedigree.latest]
        return founders + sorted((m for m in idle if m in pedigree.latest), key=turn)

    def next(self) -> Segment | None:
        return next(filter(None, map(self._next_of, self.in_line())), None)

    def needed(self) -> set[int]:
        """The trials that a segment may yet continue, also once `generations` is raised, and the
        ancestors of those that this run may."""
        pedigree, last = self._pedigree, self._keys.generations
        soon = [pedigree.segments[number].parent for number in pedigree.unfinished]
        later: list[int | None] = []
        for member, number in pedigree.latest.items():
            has_failed = pedigree.standings[number].has_failed  # Then it may be retried.
            start = pedigree.segments[number].parent if has_failed else number
            (soon if pedigree.reached[member] < last else later).append(start)
        closed = reversed(range(min(pedigree.reached)))
        first = next(filter(pedigree.complete, closed), 0)
        for generation in range(first, max(pedigree.reached)):
            top = itertools.islice(self._candidates(generation), self._top_of(self._keys.size))
            is_soon = min(pedigree.reached) < last and generation + 1 < last
            (soon if is_soon else later).extend(one.number for one in top)
        return pedigree.with_ancestors(soon) | {one for one in later if one is not None}

    def _next_of(self, member: int) -> Segment | None:
        """None while it must wait for the results of others."""
        pedigree, generation = self._pedigree, self._pedigree.reached[member]
        if generation == 0:
            return Segment(member, 0)
        own, before = pedigree.standings[pedigree.latest[member]], generation - 1
        skips = pedigree.skips[member, generation]
        is_fit = not skips and own in self._candidates(before) and self._is_intact(own)
        itself = Segment(member, generation, own.number) if is_fit else None
        if itself and self._may_go_on(own.number):
            return itself
        if not pedigree.has_quorum(before):
            return None
        donors = [donor for donor in self._donors(before) if not itself or donor < own]
        if not donors and (itself or pedigree.is_open(before)):
            return itself
        donors = donors or next(filter(None, map(self._donors, reversed(range(before)))), [])
        if not donors:
            return Segment(member, generation)
        dice = random.Random(derive_seed(self._seed, f"donor {member}/{skips}", generation))
        # Where every mutation is forbidden, ever fewer parameters are tried.
        return Segment(member, generation, dice.choice(donors).number, 1 / max(skips, 1))

    def _may_go_on(self, number: int) -> bool:
        """One that is a generation ahead of most is judged by its parent. Further ahead it would
        spend its generations unjudged, so it waits, unless that would be for a single member."""
        pedigree = self._pedigree
        for judged in (number, pedigree.segments[number].parent):
            if judged not in pedigree.standings:
                return True
            if pedigree.has_quorum(generation := pedigree.segments[judged].generation):
                ranking = pedigree.rankings[generation]
                place = bisect.bisect_left(ranking, pedigree.standings[judged])
                return place < len(ranking) - self._keys.cutoff(len(ranking))
        return self._keys.size == 2 or not self._keys.fraction

    def _candidates(self, generation: int) -> Iterator[Standing]:
        """Best first. One that saved nothing counts only if none has."""
        complete = self._pedigree.complete(generation)
        saved = [one for one in complete if one.number in self._pedigree.saved]
        return (one for one in saved or complete if one.number not in self._lost)

    def _donors(self, generation: int) -> list[Standing]:
        count = self._top_of(len(self._pedigree.rankings[generation]))
        return list(itertools.islice(filter(self._is_intact, self._candidates(generation)), count))

    def _top_of(self, ranked: int) -> int:
        return max(self._keys.cutoff(ranked), 1)

    def _is_intact(self, trial: Standing) -> bool:
        if trial.number in self._pedigree.saved and not self._has_files(trial.number):
            self._lost.add(trial.number)
        return trial.number not in self._lost
