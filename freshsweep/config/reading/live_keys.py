"""The keys that a command can change in a sweep that has begun."""

from collections.abc import Mapping, Sequence
from typing import Any

from freshsweep.config.keys import Config
from freshsweep.config.mistakes import closest, refusing, shown
from freshsweep.config.reading.overrides import read_overrides
from freshsweep.errors import Refused

LIVE_KEYS = ("trials", "parallel", "per_gpu", "trial_timeout")


def read_keys(
    arguments: Sequence[str], command: str, allowed: Sequence[str], takes: str
) -> dict[str, Any]:
    """Overrides for a command that can change only some keys. `takes` says which, in words."""
    typed = dict(read_overrides(arguments))
    for key in (key for key in typed if key not in allowed):
        meant = closest(key, allowed) if key not in Config.model_fields else None
        advice = f"did you mean {shown(meant)}?" if meant else f"it takes {takes}."
        raise Refused(f"{command} cannot change {shown(key)}; {advice}")
    return typed


def read_changes(arguments: Sequence[str], gpus: object, nodes: int = 1) -> dict[str, Any]:
    takes = f"{', '.join(LIVE_KEYS)}. For any other key, stop the sweep and resume"
    typed = read_keys(arguments, "set", LIVE_KEYS, takes)
    if typed.get("trials", 1) is None:
        raise Refused("trials needs a number, such as trials=200.")
    return checked_changes(typed, gpus, nodes)


def checked_changes(values: Mapping[str, Any], gpus: object, nodes: int) -> dict[str, Any]:
    """As a config would hold them, for a sweep with those values of `gpus` and `nodes`."""
    keys = {"objective": "a:b", "gpus": gpus, "nodes": nodes, **values}
    config = refusing(lambda: Config.model_validate(keys))
    return {key: getattr(config, key) for key in values}


def check_not_bred(values: Mapping[str, Any], population: object) -> None:
    if population and "trials" in values:
        raise Refused(
            "A population runs size times generations trials. Stop the sweep, and resume it with"
            " another population.generations."
        )
