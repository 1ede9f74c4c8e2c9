"""What a sweep is told: its keys, the files and overrides that set them, and what they build."""

from freshsweep.config.algorithms import Algorithm
from freshsweep.config.building import make_pruner, make_sampler
from freshsweep.config.grid import grid_points
from freshsweep.config.keys import Config
from freshsweep.config.placeholders import render_command
from freshsweep.config.population_keys import Population
from freshsweep.config.reading.loading import (
    load_config,
    locate_config,
    make_settings,
    parse_value,
    with_overrides,
)
from freshsweep.config.settings import Settings
from freshsweep.config.space import Parameter, suggest_space

__all__ = [
    "Algorithm",
    "Config",
    "Parameter",
    "Population",
    "Settings",
    "grid_points",
    "load_config",
    "locate_config",
    "make_pruner",
    "make_sampler",
    "make_settings",
    "parse_value",
    "render_command",
    "suggest_space",
    "with_overrides",
]
