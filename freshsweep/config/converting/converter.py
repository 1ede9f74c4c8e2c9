"""`freshsweep convert`: reads another tool's file as that tool does, and checks the result."""

import re
from pathlib import Path
from typing import Any

import yaml

from freshsweep.config import scalars
from freshsweep.config.converting.draft import Draft
from freshsweep.config.converting.hydra_bases import HydraBases
from freshsweep.config.converting.hydra_file import from_hydra
from freshsweep.config.converting.wandb_file import from_wandb
from freshsweep.config.keys import Config
from freshsweep.config.locations import absolute
from freshsweep.config.mistakes import Mistake, conceal, refusing, shown
from freshsweep.config.reading.foreign import tool_of
from freshsweep.config.reading.formats import parse_file, text_of
from freshsweep.errors import ConfigError

# Both tools read YAML 1.1, in which these are not text: switches, and octal or hexadecimal numbers.
_OLDER_YAML = re.compile(r"yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|[-+]?0([0-7]+|x[\da-fA-F]+)")


def convert(name: str) -> Draft:
    draft = refusing(lambda: _translated(absolute(name, Path.cwd())), conceal(name))
    try:
        refusing(lambda: Config.model_validate({**draft.keys, "space": draft.space}))
    except ConfigError as error:
        draft.to_do("the config does not load yet", str(error))
    return draft


def _translated(path: Path) -> Draft:
    draft, text = Draft(), text_of(path)

    def meaning(word: str) -> Any:
        if len(word) > 100 or not _OLDER_YAML.fullmatch(word):
            return scalars.meaning(word)
        value = yaml.safe_load(word)
        draft.assumed(f"unquoted {word}", f"read as {shown(value)}, as W&B and Hydra read it.")
        return value

    def read(text: str) -> Any:
        return scalars.settle(parse_file(text, path.suffix), read=meaning)

    keys = HydraBases(draft, read).merged(read(text), path)
    match tool_of(keys):
        case "W&B":
            from_wandb(keys, path, draft)
        case "Hydra":
            package = re.search(r"\A(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)", text)
            from_hydra(keys, path, package[1] if package else None, draft)
        case _ if keys.keys() & {"objective", "space"}:
            raise Mistake("this is a freshsweep config already; give it to `freshsweep run`")
        case _:
            raise Mistake(
                "neither a W&B sweep file, which has `parameters`, "
                "nor a Hydra file with `hydra.sweeper`; name the file that holds the sweep"
            )
    return draft
