"""Which member goes on next, and from which trial. docs/population.md states the rules."""

import bisect
import itertools
import random
from collections.abc import Callable

from freshsweep.config import Population
from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.population.pedigree import Pedigree, Standing
from freshsweep.storage.format import Segment


class Selection:
    def __init__(
        self, keys: Population, pedigree: Pedigree, seed: int, has_files: Callable[[int], bool]
    ) -> None:
        self._keys, self._pedigree, self._seed = keys, pedigree, seed
        self._look_for_files = has_files
        self._empty: set[int] = set()

    def left(self) -> int:
        """The segments that have no trial yet."""
        pedigree, last = self._pedigree, self._keys.generations
        begun = sum(pedigree.segments[number].generation < last for number in pedigree.unfinished)
        return max(sum(max(last - reached, 0) for reached in pedigree.reached) - begun, 0)

    def in_line(self) -> list[int]:
        """The members that are between two segments. Those that lag come first, and of one
        generation the best, so that most is known when the worst have their turn."""
        pedigree = self._pedigree

        def turn(member: int) -> tuple[int, Standing | None]:
            return pedigree.reached[member], self._standing_of(member)

        idle = [m for m in pedigree.idle_members() if pedigree.reached[m] < self._keys.generations]
        founders = [member for member in idle if member not in pedigree.latest]
        return founders + sorted((m for m in idle if m in pedigree.latest), key=turn)

    def next(self) -> Segment | None:
        return next(filter(None, map(self._next_of, self.in_line())), None)

    def needed(self) -> set[int]:
        """The trials that a segment may yet descend from, also once `generations` is raised."""
        pedigree, last = self._pedigree, self._keys.generations
        starts = [pedigree.segments[number].parent for number in pedigree.unfinished]
        ends = set()
        for member, number in pedigree.latest.items():
            failed = pedigree.standings[number].has_failed
            if pedigree.reached[member] < last:
                starts.append(pedigree.segments[number].parent if failed else number)
            elif not failed:
                ends.add(number)
        for generation in range(max(min(pedigree.reached) - 1, 0), max(pedigree.reached)):
            donors = [one.number for one in self._donors(generation, self._keys.size)]
            if generation + 1 < last:
                starts += donors
        return ends | pedigree.with_ancestors(starts)

    def _standing_of(self, member: int) -> Standing:
        return self._pedigree.standings[self._pedigree.latest[member]]

    def _next_of(self, member: int) -> Segment | None:
        """None while it must wait for the results of others."""
        pedigree, generation = self._pedigree, self._pedigree.reached[member]
        if generation == 0:
            return Segment(member, 0)
        own, before = self._standing_of(member), generation - 1
        itself = Segment(member, generation, own.number, has_files=self._has_files(own.number))
        donors = self._donors(before)
        can_go_on = not own.has_failed and (member, generation) not in pedigree.skipped
        if can_go_on and not itself.has_files:
            can_go_on = not self._has_files(donors[0].number)
        if can_go_on and not self._is_trailing(own.number):
            return itself
        if not pedigree.has_quorum(before):
            return None
        if can_go_on:
            donors = [donor for donor in donors if donor < own]
            return self._bred(member, generation, donors) if donors else itself
        if not donors and pedigree.is_open(before):
            return None
        earlier = map(self._donors, reversed(range(before)))
        if donors := donors or next(filter(None, earlier), []):
            return self._bred(member, generation, donors)
        return Segment(member, generation)

    def _is_trailing(self, number: int) -> bool:
        """One that is ahead of most is judged by its ancestor, among that one's generation."""
        pedigree = self._pedigree
        for ancestor in pedigree.ancestry(number):
            if pedigree.has_quorum(generation := pedigree.segments[ancestor].generation):
                ranking = pedigree.rankings[generation]
                place = bisect.bisect_left(ranking, pedigree.standings[ancestor])
                return place >= len(ranking) - self._keys.cutoff(len(ranking))
        return False

    def _donors(self, generation: int, among: int = 0) -> list[Standing]:
        """The top of that generation. One without a checkpoint counts only if none has any."""
        ranking = self._pedigree.rankings[generation]
        count = max(self._keys.cutoff(among or len(ranking)), 1)
        complete = [one for one in ranking if not one.has_failed]
        with_files = (one for one in complete if self._has_files(one.number))
        return list(itertools.islice(with_files, count)) or complete[:count]

    def _bred(self, member: int, generation: int, donors: list[Standing]) -> Segment:
        draw = random.Random(derive_seed(self._seed, f"donor of {member}", generation))
        donor = draw.choice(donors).number
        return Segment(member, generation, donor, mutates=True, has_files=self._has_files(donor))

    def _has_files(self, number: int) -> bool:
        """A finished trial may lose its files, but gains none."""
        if number not in self._empty and not self._look_for_files(number):
            self._empty.add(number)
        return number not in self._empty
