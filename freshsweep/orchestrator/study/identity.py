"""Whether a run continues the work that its study holds."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from freshsweep.errors import ConfigError
from freshsweep.system import import_graph, user_code


def check_objective(
    before: Mapping[str, Any],
    now: Mapping[str, Any],
    trials: Sequence[FrozenTrial],
    database: Path | None,
    default_name: str | None,
    note: Callable[[str], None],
) -> None:
    """The configs are as stored. `default_name` is the study's name, unless the user chose that."""
    if not any(trial.state.is_finished() for trial in trials):
        return
    old, new = _in_words(before), _in_words(now)
    if _spellings(before) & _spellings(now):
        if not _are_namesakes(before, now):
            for key in ("metric", "result"):
                if before[key] != now[key]:
                    note(f"Earlier trials had {key}={before[key]}, and new ones have {now[key]}.")
            return
        old, new = f"{old} in {before['root']}", f"{new} in {now['root']}"
        is_beside = not Path(before["root"]).is_relative_to(now["root"])
        if is_beside and database and database.is_relative_to(now["root"]):
            default_name = None  # The study was copied with its project, which was then edited.
    # What has only failed is being mended.
    if default_name and any(t.state in (TrialState.COMPLETE, TrialState.PRUNED) for t in trials):
        raise ConfigError(
            f'The study "{default_name}" has the trials of {old}, and this run is of {new}. For a'
            " new study, give the sweep a name of its own, as in name=second; to add to this"
            f" study all the same, set name={shlex.quote(default_name)}."
        )
    note(f"The study's earlier trials ran {old}, and new ones run {new}.")


def _spellings(config: Mapping[str, Any]) -> set[object]:
    """The project may have moved, and a file may be named as a module."""
    if config.get("command"):
        return {tuple(config["command"])}
    place, _, function = _in_words(config).rpartition(":")
    return {config["objective"], f"{place.removesuffix('.py').replace('/', '.')}:{function}"}


def _are_namesakes(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Many projects have a train.py. One that has moved is no longer in its old place."""
    if before["root"] == now["root"]:
        return False
    old, new = _program(before), _program(now)
    return bool(old and new and old != new)


def _program(config: Mapping[str, Any]) -> set[str]:
    """The hashes of the files that the objective or command names, as they are now."""
    program = config.get("command") or config["objective"]
    folders = filter(None, (config.get("cwd"), config["root"]))
    files = import_graph.files_named_by(program, *map(Path, folders))
    return set(filter(None, user_code.digests(map(str, files)).values()))


def _in_words(config: Mapping[str, Any]) -> str:
    if config.get("command"):
        return f"`{shlex.join(config['command'])}`"
    objective: str = config["objective"]
    return os.path.relpath(objective, config["root"]) if os.path.isabs(objective) else objective
