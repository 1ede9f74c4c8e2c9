"""The command that goes on with `extends`, where a study cannot take a changed space."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from freshsweep.config import Config
from freshsweep.config.keys import DEFAULT_TRIALS
from freshsweep.errors import Refused
from freshsweep.storage import lookup


def how_to_extend(config: Config, command: str | None, finished: int) -> str:
    """For a config whose space its study cannot take. `command` is the one that was refused."""
    name, newest = _next_in_line(config)
    keys: dict[str, object] = {"name": name, "extends": newest}
    if config.dir:
        keys["dir"] = config.folder.parent / name
    is_grid = config.sampler.name == "grid" and not config.population
    if is_grid and config.trials is not None:
        keys["trials"] = "null"
    elif config.population:
        if finished >= config.population.trials:
            keys["population.generations"] = 2 * config.population.generations
    elif not is_grid and finished >= (trials := config.trials or DEFAULT_TRIALS):
        keys["trials"] = finished + trials
    words = shlex.join(f"{key}={value}" for key, value in keys.items())
    purpose = "run only the new points" if is_grid else "go on"
    advice = f"Change it back, or {purpose} in a new sweep that also holds these results."
    if command is None:
        return f"{advice} For that, add these keys: {words}"
    return f"{advice} For that, put the added keys in the config, or run:\n  {command} {words}"


def _next_in_line(config: Config) -> tuple[str, Path]:
    """A name for this space's sweep, which may exist already, and the sweep that it extends."""
    stem = re.sub(r"-\d+$", "", config.name) if config.extends else config.name
    newest, space, count = config.folder, config.model_dump(mode="json")["space"], 1
    while True:
        folder = config.folder.parent / (name := f"{stem}-{(count := count + 1)}")
        if name != config.name and not folder.exists():
            return name, newest
        with suppress(Refused):
            header = lookup.find_sweep(folder).header
            if header and header.config and header.config.get("extends") == str(newest):
                if header.config["space"] == space:
                    return name, newest
                newest = folder
