"""Which parameters a trial will still ask for, going by what earlier trials asked."""

from collections.abc import Collection, Hashable

from freshsweep.config.choices import hashable
from freshsweep.prediction.features import Params

_MOST_SHAPES = 64
_MOST_VALUES = 32

Shape = dict[str, set[Hashable]]
"""The names of a trial that ran to its end, and some of the values that such trials had."""


class Shapes:
    def __init__(self) -> None:
        self._shapes: dict[frozenset[str], Shape] = {}
        """The one seen last comes last."""

    def add(self, params: Params) -> None:
        names = frozenset(params)
        shape = self._shapes[names] = self._shapes.pop(names, {name: set() for name in params})
        for name, value in params.items():
            if len(shape[name]) < _MOST_VALUES:
                shape[name].add(hashable(value))
        if len(self._shapes) > _MOST_SHAPES:
            del self._shapes[next(iter(self._shapes))]

    def has_ended_with(self, params: Params) -> bool:
        return frozenset(params) in self._shapes

    def may_have_all(self, params: Params, needed: Collection[str]) -> bool:
        """Whether the trial might ask for no more of the needed parameters."""
        done, going_on = self._split(params, needed)
        return bool(done) or not going_on

    def has_all(self, params: Params, needed: Collection[str] | None = None) -> bool:
        """Whether nothing suggests that it will ask for more of them. None stands for any."""
        if not self._shapes:
            return all(name in params for name in needed or ())
        done, going_on = self._split(params, needed)
        return all(any(_tells_apart(params, one, other) for one in done) for other in going_on)

    def _split(
        self, params: Params, needed: Collection[str] | None
    ) -> tuple[list[Shape], list[Shape]]:
        done: list[Shape] = []
        going_on: list[Shape] = []
        for names, shape in self._shapes.items():
            if names.issuperset(params):
                rest = names.difference(params)
                goes_on = bool(rest) if needed is None else not rest.isdisjoint(needed)
                (going_on if goes_on else done).append(shape)
        return done, going_on


def _tells_apart(params: Params, own: Shape, other: Shape) -> bool:
    """Whether some parameter tells the two shapes apart, and has a value of the first's."""
    return any(
        hashable(value) in own[name] and own[name].isdisjoint(other[name])
        for name, value in params.items()
    )
