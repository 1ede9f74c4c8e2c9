"""A stored config, made fit to run again. The study holds only the names of `env`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from freshsweep.config.keys import Config
from freshsweep.config.mistakes import refusing, shown
from freshsweep.config.reading.formats import read_file
from freshsweep.config.reading.overrides import read_overrides
from freshsweep.config.variables import Variables, check_variables, read_variables
from freshsweep.errors import Refused


def restore_config(
    stored: Mapping[str, Any], overrides: Sequence[str], note: Callable[[str], None]
) -> Config:
    """Each value comes from an override, or else the config file, or else the environment."""
    config = Config.restore({**stored, "env": {}})
    if config.cwd and not config.cwd.is_dir():
        raise Refused(f"The trials ran in {config.cwd}, which no longer exists.")
    names: Variables = stored.get("env", {})
    variables = {name: None for name, text in names.items() if text is None} | _typed(overrides)
    sources: dict[str, Mapping[str, str | None]] = {
        f"{config.source} as it is now": _in_file(config),
        "this shell": dict(os.environ),
    }
    for source, values in sources.items():
        if found := [name for name in names if name not in variables and name in values]:
            variables |= {name: values[name] for name in found}
            note(f"The values of env are not stored. Taken from {source}: {', '.join(found)}.")
    if missing := [name for name in names if name not in variables]:
        raise Refused(
            f"The trials had {', '.join(missing)} from env, whose values are not stored. Add them"
            f" to the command: {' '.join(f'env.{name}=VALUE' for name in missing)}"
        )
    return Config.restore({**stored, "env": variables})


def _typed(overrides: Sequence[str]) -> Variables:
    for key in (override.partition("=")[0] for override in overrides):
        if not key.startswith("env."):
            raise Refused(f"replay takes only env.NAME=value, and {shown(key)} is not that.")
    return {key.removeprefix("env."): value for key, value in read_overrides(overrides)}


def _in_file(config: Config) -> Variables:
    if source := config.source:
        with suppress(Refused):  # It has gone, or has a mistake by now.
            return refusing(
                lambda: check_variables(read_variables(read_file(source).get("env", {})))
            )
    return {}
