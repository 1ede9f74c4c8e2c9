"""Makes a config from a target and its overrides."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from freshsweep.config.keys import Config
from freshsweep.config.locations import absolute, located, located_code
from freshsweep.config.mistakes import Mistake, conceal, refusing, unknown
from freshsweep.config.reading.foreign import refuse_foreign
from freshsweep.config.reading.formats import SUFFIXES, read_file
from freshsweep.config.reading.overrides import TEXT_KEYS, read_overrides, with_key
from freshsweep.config.reading.yaml_reader import read_yaml
from freshsweep.config.scalars import settle, under
from freshsweep.config.settings import Settings
from freshsweep.config.strict_model import DERIVED_KEYS
from freshsweep.config.variables import read_variables

_USER_KEYS = [key for key in Config.model_fields if key not in DERIVED_KEYS]
_COMMAND_LINE = "command line"


def load_config(
    place: str | Path | None = None, /, overrides: Sequence[str] = (), **values: Any
) -> Config:
    """A config file or `file.py:function`, changed by `key=value` overrides, then by `values`.

    Without a first argument, `target` names the file. With one, it is the config's key.
    """
    if place is None and "target" not in values:
        raise TypeError("load_config() needs a config file, or file.py:function.")
    label, data = _read_target(values.pop("target") if place is None else place)
    typed = read_overrides(overrides, _COMMAND_LINE)
    data = refusing(lambda: _changed(data, typed), _COMMAND_LINE)
    data = refusing(lambda: _changed(data, list(values.items())))
    if typed:
        label = f"{label}, as changed on the {_COMMAND_LINE}" if label else _COMMAND_LINE
    elif values and label:
        label += ", as overridden"
    return refusing(lambda: _checked(data), label)


def locate_config(target: str | Path) -> Config:
    """For finding a stored sweep. The code that the config names is not looked for or imported."""
    label, data = _read_target(target)
    return refusing(lambda: Config.model_validate({"root": Path.cwd(), **data}), label)


def with_overrides(config: Config, **values: Any) -> Config:
    """A copy with some keys changed. Paths in `values` are relative to the current folder."""
    data = {key: getattr(config, key) for key in (*config.model_fields_set, "root")}
    return refusing(lambda: _checked(_changed(data, list(values.items()))))


def changed_config(config: Config, overrides: Sequence[str]) -> Config:
    """A copy as changed by `key=value` overrides."""
    return with_overrides(config, **dict(read_overrides(overrides, _COMMAND_LINE)))


def make_settings(**values: Any) -> Settings:
    """The settings of `freshsweep.optimize`, whose sweep is the study that it is given."""
    refusing(lambda: _check_run_keys(values))
    return Settings(**values)


def parse_value(text: str) -> Any:
    """One value from the command line, read as a config file's would be."""
    return refusing(lambda: settle(read_yaml(text)), _COMMAND_LINE)


def _read_target(target: str | Path) -> tuple[str, dict[str, Any]]:
    """What messages call the target, and its keys."""
    name = os.fspath(target)
    if _is_objective(name):
        return "", located({"objective": name}, Path.cwd())
    label = conceal(name)
    return label, refusing(lambda: _from_file(name), label)


def _is_objective(target: str) -> bool:
    if target.endswith(".py"):
        return True
    return ":" in target and not target.lower().endswith(SUFFIXES) and not os.path.exists(target)


def _from_file(name: str) -> dict[str, Any]:
    path = absolute(name, Path.cwd())
    data, keys = {}, read_file(path)
    refuse_foreign(keys, conceal(name))
    for key, tree in keys.items():
        _check_user_key(key)
        read = read_variables if key == "env" else partial(settle, as_text=key in TEXT_KEYS)
        data[key] = under(read, tree, key)
    return located(data, path.parent) | {"root": path.parent, "source": path}


def _changed(data: dict[str, Any], changes: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    for key, value in changes:
        _check_user_key(key.partition(".")[0])
        value = located({key: under(settle, value, key)}, Path.cwd())[key]
        data = with_key(data, key, _located_class(key, value))
    return data


def _located_class(key: str, value: Any) -> Any:
    """A sampler's or pruner's file is a path like any other: from the current folder."""
    if key in ("sampler", "pruner") and isinstance(value, Mapping) and "name" in value:
        return {**value, "name": _located_class(key, value["name"])}
    if key.removesuffix(".name") in ("sampler", "pruner") and isinstance(value, str):
        return located_code(value, Path.cwd())
    return value


def _checked(data: Mapping[str, Any]) -> Config:
    config = Config.model_validate({"root": Path.cwd(), **data})
    config._check_machine()
    return config


def _check_user_key(key: str) -> None:
    if key not in _USER_KEYS:
        raise Mistake(unknown("key", key, _USER_KEYS))


def _check_run_keys(values: Mapping[str, Any]) -> None:
    for key in values:
        if key in _USER_KEYS and key not in Settings.model_fields:
            fix = "pass n_trials" if key == "trials" else "set it on the study or in the objective"
            raise Mistake(
                f"is a sweep key, and optimize takes only run keys; {fix}, or use freshsweep.run",
                key,
            )
