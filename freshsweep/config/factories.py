"""What the driver makes from a config: a sampler, a pruner and the points of a grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from freshsweep.config.algorithms import PRUNERS, SAMPLERS, Builder
from freshsweep.config.grid import grid_axes, list_points
from freshsweep.config.keys import Config
from freshsweep.config.mistakes import refusing

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler


def make_sampler(config: Config, seed: int, trials_before: int) -> BaseSampler:
    """The config's sampler, seeded so that a resumed sweep does not repeat its first draws."""
    builder = Builder(seed, trials_before, len(config.direction))
    sampler: BaseSampler = refusing(lambda: builder.build(SAMPLERS, config.sampler))
    return sampler


def make_pruner(config: Config) -> BasePruner:
    pruner: BasePruner = refusing(lambda: Builder().build(PRUNERS, config.pruner))
    return pruner


def grid_points(config: Config) -> list[dict[str, Any]] | None:
    """Every point of the grid in a stable order, or None if the sampler is not `grid`."""
    if config.sampler.name != "grid":
        return None
    return list_points(grid_axes(config.space, config.sampler.arguments))
