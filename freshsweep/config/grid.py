"""The points of a grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from freshsweep.config import limits
from freshsweep.config.choices import distinct_values, hashable
from freshsweep.config.mistakes import Mistake, unknown
from freshsweep.config.scalars import under
from freshsweep.config.space import (
    Parameter,
    Space,
    by_dotted_name,
    is_active,
    parents_first,
)

if TYPE_CHECKING:
    from freshsweep.config.keys import Config


def grid_points(config: Config) -> list[dict[str, Any]] | None:
    """Every point of the grid in a stable order, or None if the sampler is not `grid`."""
    if config.sampler.name != "grid":
        return None
    return list_points(grid_axes(config.space, config.sampler.arguments))


def grid_axes(space: Space, arguments: Mapping[str, Any], *, closed: bool = False) -> Space:
    """The parameters that span the grid: the sampler's `search_space`, or else the space."""
    if arguments.get("search_space") is not None:
        check = partial(_listed_axes, space, closed=closed)
        axes: Space = under(check, arguments["search_space"], "sampler", "search_space")
    else:
        axes = space
    if not axes:
        raise Mistake("grid has no points; give a space, or the sampler's search_space", "sampler")
    check_countable(axes, "a grid")
    if math.prod(axis.count() or 0 for axis in axes.values()) > limits.MAX_GRID_POINTS:
        list_points(axes)  # Conditions may bring it under the limit.
    return axes


def check_countable(space: Space, visitor: str) -> None:
    for name, parameter in space.items():
        if parameter.count() is None:
            raise Mistake(f"{visitor} needs a step or choices for a float range", "space", name)


def list_points(axes: Space) -> list[dict[str, Any]]:
    """Every point once. The last parameter changes fastest."""
    points: list[dict[str, Any]] = [{}]
    for name in parents_first(axes):
        active = [is_active(axes, name, point) for point in points]
        count = axes[name].count() or 0
        if sum(count if grows else 1 for grows in active) > limits.MAX_GRID_POINTS:
            raise Mistake(
                f"the grid has more than {limits.MAX_GRID_POINTS:,} points, which is the limit; "
                "use larger steps, or the random or qmc sampler",
                "sampler",
            )
        if any(active):
            values = [axes[name].value_at(index) for index in range(count)]
            points = [
                extended
                for point, grows in zip(points, active, strict=True)
                for extended in ([point | {name: value} for value in values] if grows else [point])
            ]
    return points


def _listed_axes(space: Space, search_space: object, *, closed: bool) -> Space:
    lists = by_dotted_name(search_space)
    axes = {}
    for name, written in lists.items():
        values, when = under(distinct_values, written, name), {}
        if name in space:
            members = (under(space[name].member, value, name) for value in values)
            values = list({hashable(member): member for member in members}.values())
            when = space[name].when
        elif closed:
            raise Mistake(f"a command gets only what is in space: {unknown('name', name, space)}")
        if outside := when.keys() - lists.keys():
            raise Mistake(f"depends on {min(outside)}; list that here too", name)
        axes[name] = Parameter(choices=values, when=when)
    return axes
