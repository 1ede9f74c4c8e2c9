"""The key `population`."""

import math
from typing import Annotated, ClassVar

from pydantic import BeforeValidator as Check

from freshsweep.config import limits, scalars
from freshsweep.config.mistakes import Mistake, shown, unknown
from freshsweep.config.scalars import whole
from freshsweep.config.space import Space
from freshsweep.config.strict_model import Model


def _count(least: int, most: int | None, example: int) -> Check:
    def check(value: object) -> object:
        if value is None:
            raise Mistake(f"is missing; give a whole number such as {example}")
        return whole(least, most)(value)

    return Check(check)


def _share(most: float) -> Check:
    def check(value: object) -> float:
        if not 0 <= (share := scalars.number(value)) <= most:
            raise Mistake(f"is {share}; give a share from 0 to {most}, such as 0.25")
        return float(share)

    return Check(check)


def _names(value: object) -> list[str]:
    if isinstance(value, dict):
        example = ", ".join(map(str, list(value)[:3])) or "lr"
        raise Mistake(f"lists names, as in [{example}]; their ranges go in space")
    return list(dict.fromkeys(scalars.text(name).strip() for name in scalars.listed(value)))


class Population(Model):
    """docs/population.md describes each key."""

    model_config = Model.model_config | {"validate_default": True}
    form: ClassVar[str] = "{size: ..., generations: ...}"

    size: Annotated[int, _count(2, limits.MAX_MEMBERS, 8)] = None  # type: ignore[assignment]
    generations: Annotated[int, _count(1, None, 10)] = None  # type: ignore[assignment]
    mutate: Annotated[list[str] | None, Check(lambda v: None if v is None else _names(v))] = None
    """None stands for every numeric range."""
    fraction: Annotated[float, _share(0.5)] = 0.25
    resample: Annotated[float, _share(1)] = 0.25

    @property
    def trials(self) -> int:
        return self.size * self.generations

    def cutoff(self, ranked: int) -> int:
        """How many of so many are the top, and as many the bottom. The two never overlap."""
        return min(math.ceil(round(ranked * self.fraction, 9)), ranked // 2)

    def check_mutate(self, space: Space, *, closed: bool) -> None:
        """Unless the space is `closed`, the objective may suggest more."""
        for name in self.mutate or ():
            if closed and name not in space:
                raise Mistake(unknown("parameter", name, space), "mutate")
            if name in space and space[name].count() == 1:
                raise Mistake(f"{shown(name)} has only one value; give it a range", "mutate")
