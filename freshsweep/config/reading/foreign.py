"""Recognises the sweep files of W&B and Hydra."""

import shlex
from collections.abc import Mapping
from typing import Any, Literal

from freshsweep.config.mistakes import Mistake


def tool_of(keys: Mapping[str, Any]) -> Literal["W&B", "Hydra"] | None:
    """Whose sweep file it is. No key that counts here is one of ours."""
    hydra = keys.get("hydra")
    if isinstance(hydra, Mapping) and "sweeper" in hydra:
        return "Hydra"
    if isinstance(defaults := keys.get("defaults"), list):
        groups = (group for entry in defaults if isinstance(entry, Mapping) for group in entry)
        if any("hydra/sweeper" in group for group in groups):
            return "Hydra"
    if "space" in keys:
        return None
    if "method" in keys and keys.keys() & {"parameters", "program"}:
        return "W&B"
    if "objective" in keys:
        return None
    if "parameters" in keys:
        return "W&B"
    return "Hydra" if "sweeper" in keys or is_sweeper_node(keys) else None


def is_sweeper_node(keys: Mapping[str, Any]) -> bool:
    """A file of the group hydra/sweeper has the sweeper's keys at its top."""
    if "optuna_config" in keys or {"_target_", "n_trials"} <= keys.keys():
        return True
    return bool(keys.keys() & {"params", "search_space"} and keys.keys() & {"n_trials", "n_jobs"})


def refuse_foreign(keys: Mapping[str, Any], name: str) -> None:
    if tool := tool_of(keys):
        output = "converted-2.yaml" if name.endswith("converted.yaml") else "converted.yaml"
        raise Mistake(
            f"this is a {tool} sweep file; translate it first: "
            f"freshsweep convert {shlex.quote(name)} > {output}"
        )
