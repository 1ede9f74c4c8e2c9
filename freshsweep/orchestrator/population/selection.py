"""Which member goes on next, and from which trial. docs/population.md states the rules."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterator

from freshsweep.config import Population
from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.population.population_state import PopulationState, Standing
from freshsweep.storage.format import Segment


class Selection:
    def __init__(
        self, keys: Population, state: PopulationState, seed: int, has_files: Callable[[int], bool]
    ) -> None:
        self._keys, self._state, self._seed = keys, state, seed
        self._has_files = has_files
        self._lost: set[int] = set()
        """The trials that were found to have lost their files."""

    def left(self) -> int:
        """The segments that have no trial yet."""
        state, last = self._state, self._keys.generations
        under_way = (state.segments[number] for number in state.unfinished)
        begun = sum(one.member is not None and one.generation < last for one in under_way)
        return max(sum(max(last - reached, 0) for reached in state.reached) - begun, 0)

    def in_line(self) -> list[int]:
        """The members that are between two segments. Those that lag come first, and of one
        generation the best, so that most is known when the worst have their turn."""
        state = self._state

        def turn(member: int) -> tuple[int, Standing]:
            return state.reached[member], state.standings[state.latest[member]]

        idle = [m for m in state.idle_members() if state.reached[m] < self._keys.generations]
        founders = [member for member in idle if member not in state.latest]
        return founders + sorted((m for m in idle if m in state.latest), key=turn)

    def next(self) -> Segment | None:
        return next(filter(None, map(self._next_of, self.in_line())), None)

    def needed(self) -> set[int]:
        """The trials that a segment may yet continue, also once `generations` is raised, and the
        ancestors of those that this run may."""
        state, last = self._state, self._keys.generations
        soon = [state.segments[number].parent for number in state.unfinished]
        later: list[int | None] = []
        for member, number in state.latest.items():
            has_failed = state.standings[number].has_failed  # Then it may be retried.
            start = state.segments[number].parent if has_failed else number
            (soon if state.reached[member] < last else later).append(start)
        closed = reversed(range(min(state.reached)))
        first = next(filter(state.complete, closed), 0)
        for generation in range(first, max(state.reached)):
            top = itertools.islice(self._candidates(generation), self._top_of(self._keys.size))
            is_soon = min(state.reached) < last and generation + 1 < last
            (soon if is_soon else later).extend(one.number for one in top)
        return state.with_ancestors(soon) | {one for one in later if one is not None}

    def _next_of(self, member: int) -> Segment | None:
        """None while it must wait for the results of others."""
        state, generation = self._state, self._state.reached[member]
        if generation == 0:
            return Segment(member, 0)
        own, before = state.standings[state.latest[member]], generation - 1
        skips = state.skips[member, generation]
        is_fit = not skips and own in self._candidates(before) and self._is_intact(own)
        itself = Segment(member, generation, own.number) if is_fit else None
        if itself and self._may_go_on(own.number):
            return itself
        if not state.has_quorum(before):
            return None
        donors = [donor for donor in self._donors(before) if not itself or donor < own]
        if not donors and (itself or state.is_open(before)):
            return itself
        donors = donors or next(filter(None, map(self._donors, reversed(range(before)))), [])
        if not donors:
            return Segment(member, generation)
        rng = random.Random(derive_seed(self._seed, f"donor {member}/{skips}", generation))
        # Where every mutation is forbidden, ever fewer parameters are tried.
        return Segment(member, generation, rng.choice(donors).number, 1 / max(skips, 1))

    def _may_go_on(self, number: int) -> bool:
        """One that is a generation ahead of most is judged by its parent. Further ahead it would
        spend its generations unjudged, so it waits, unless that would be for a single member."""
        state = self._state
        for judged in (number, state.segments[number].parent):
            if judged not in state.standings:
                return True
            if state.has_quorum(generation := state.segments[judged].generation):
                ranking = state.rankings[generation]
                place = bisect.bisect_left(ranking, state.standings[judged])
                return place < len(ranking) - self._keys.cutoff(len(ranking))
        return self._keys.size == 2 or not self._keys.fraction

    def _candidates(self, generation: int) -> Iterator[Standing]:
        """Best first. One that saved nothing counts only if none has."""
        complete = self._state.complete(generation)
        saved = [one for one in complete if one.number in self._state.saved]
        return (one for one in saved or complete if one.number not in self._lost)

    def _donors(self, generation: int) -> list[Standing]:
        count = self._top_of(len(self._state.rankings[generation]))
        return list(itertools.islice(filter(self._is_intact, self._candidates(generation)), count))

    def _top_of(self, ranked: int) -> int:
        return max(self._keys.cutoff(ranked), 1)

    def _is_intact(self, trial: Standing) -> bool:
        if trial.number in self._state.saved and not self._has_files(trial.number):
            self._lost.add(trial.number)
        return trial.number not in self._lost
