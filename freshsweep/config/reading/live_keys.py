"""The keys that `set` can change while a sweep runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from freshsweep.config.keys import Config
from freshsweep.config.mistakes import closest, refusing, shown
from freshsweep.config.reading.overrides import read_override
from freshsweep.errors import Refused

LIVE_KEYS = ("trials", "parallel", "per_gpu", "trial_timeout")


def read_changes(arguments: Sequence[str], gpus: object) -> dict[str, Any]:
    typed = dict(refusing(lambda: [read_override(argument) for argument in arguments]))
    for key in (key for key in typed if key not in LIVE_KEYS):
        meant = closest(key, LIVE_KEYS) if key not in Config.model_fields else None
        others = f"it takes {', '.join(LIVE_KEYS)}. For any other key, stop the sweep and resume."
        advice = f"did you mean {shown(meant)}?" if meant else others
        raise Refused(f"set cannot change {shown(key)}; {advice}")
    if typed.get("trials", 1) is None:
        raise Refused("trials needs a number, such as trials=200.")
    return checked_changes(typed, gpus)


def checked_changes(values: Mapping[str, Any], gpus: object) -> dict[str, Any]:
    """As a config would hold them, for a sweep with that value of `gpus`."""
    config = refusing(lambda: Config.model_validate({"objective": "a:b", "gpus": gpus, **values}))
    return {key: getattr(config, key) for key in values}
