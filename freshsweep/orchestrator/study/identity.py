"""Whether a run continues the work that its study holds."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from freshsweep.errors import ConfigError


def check_objective(
    before: Mapping[str, Any],
    now: Mapping[str, Any],
    trials: Sequence[FrozenTrial],
    default_name: str | None,
    note: Callable[[str], None],
) -> None:
    """The configs are as stored. `default_name` is the study's name, unless the user chose that."""
    if _spellings(before) & _spellings(now) or not any(t.state.is_finished() for t in trials):
        return
    old, new = _in_words(before), _in_words(now)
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


def _in_words(config: Mapping[str, Any]) -> str:
    if config.get("command"):
        return f"`{shlex.join(config['command'])}`"
    objective: str = config["objective"]
    return os.path.relpath(objective, config["root"]) if os.path.isabs(objective) else objective
