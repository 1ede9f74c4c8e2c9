"""Which mutated parameter an overwritten number was made from."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from freshsweep.measure.mutations.undone import Overwrite, same

_WORDS = {
    "lr": {"lr", "learning", "eta", "stepsize"},
    "max_lr": {"lr", "learning"},
    "weight_decay": {"wd", "weight", "weightdecay", "l2"},
    "momentum": {"momentum", "mom"},
    "betas": {"beta", "betas", "beta1", "beta2", "b1", "b2", "momentum"},
    "eps": {"eps", "epsilon"},
}
_FORMS: tuple[Callable[[float], float], ...] = (
    lambda x: x,
    lambda x: 1 - x,
    lambda x: 10 ** min(x, 99),
    lambda x: 10 ** min(-x, 99),
)
"""The ways in which spaces commonly spell a setting."""


@dataclass(frozen=True)
class Mutated:
    name: str
    old: float
    new: float


class Suspects:
    def __init__(self, parents: Mapping[str, float], params: Mapping[str, object]) -> None:
        own = {name: value for name, value in params.items() if isinstance(value, int | float)}
        self._mutated = [
            Mutated(name, parents[name], new)
            for name, new in own.items()
            if name in parents and not same(parents[name], new)
        ]
        self._others = [own[name] for name in own.keys() - {one.name for one in self._mutated}]

    def behind(self, overwrite: Overwrite) -> Mutated | None:
        """By both values; else by the built one, since a checkpoint may hold a decayed rate or a
        grandparent's; else by their ratio.

        Round numbers meet by chance, as when a plateau halves the rate and the batch size doubles.
        Where they may have, the parameter's name must agree with the key.
        """
        built, loaded = overwrite.built, overwrite.loaded
        mutated = sorted(self._mutated, key=lambda one: not _is_named_for(one, overwrite))

        def first(fits: Callable[[Mutated], bool]) -> Mutated | None:
            return next(filter(fits, mutated), None)

        def is_no_accident(one: Mutated, number: float) -> bool:
            return _is_named_for(one, overwrite) or not _is_round(number)

        def gives_both(one: Mutated) -> bool:
            return any(same(f(one.new), built) and same(f(one.old), loaded) for f in _FORMS)

        known = loaded if built is None else built
        is_taken = any(same(value, known) for value in self._others)
        is_open = is_taken or overwrite.may_have_decayed
        if overwrite.is_schedulers:
            return first(lambda one: same(one.new, built) and same(one.old, loaded))
        exact = first(lambda one: gives_both(one) and (not is_open or is_no_accident(one, known)))
        if exact or is_taken:
            return exact
        if built is None:
            return first(lambda one: same(one.old, loaded) and is_no_accident(one, loaded))
        return first(lambda one: same(one.new, built) and is_no_accident(one, built)) or first(
            lambda one: (
                one.old != 0 != loaded
                and same(one.new * loaded, built * one.old)
                and is_no_accident(one, built / loaded)
            )
        )


def _is_named_for(parameter: Mutated, overwrite: Overwrite) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", parameter.name).lower()
    words = set(re.findall(r"[a-z0-9]+", spaced))
    return bool(words & _WORDS.get(overwrite.key, {overwrite.key}))


def _is_round(number: float) -> bool:
    """It, or its inverse, has four digits at most."""
    return number == 0 or any(same(float(f"{x:.4g}"), x) for x in (number, 1 / number))
