"""The command that runs one trial of a Hydra application, and how its value is found."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from freshsweep.config.converting.draft import Draft, literal, metric_pattern
from freshsweep.config.converting.hydra_tree import HydraTree, group_of
from freshsweep.config.spelling import hydra_text

_REPORT = "call freshsweep.report(value) before it returns"


def hydra_command(draft: Draft, tree: HydraTree, fixed: list[str]) -> None:
    command = ["python", literal(_script(draft)), *_rest_of_the_file(draft, tree), *fixed]
    # Hydra names a run's folder after the second in which it starts, which trials would share.
    draft.keys["command"] = [*command, "{overrides}", 'hydra.run.dir="{trial_dir}"']
    draft.assumed("hydra.sweep", "each trial's output folder is its own folder in the sweep.")
    name = tree.resolved(tree.settings.get("optimized_metric"))
    if isinstance(name, str) and "${" not in name and isinstance(draft.keys["direction"], str):
        draft.keys["metric"] = metric_pattern(name)
        draft.assumed(
            "optimized_metric",
            f'what main returns is not read, so the script prints a line such as "{name}=0.5". If '
            f"it does not, remove metric and {_REPORT}.",
        )
    else:
        draft.to_do(
            "metric",
            f"what main returns is not read. Either {_REPORT}, or add a pattern for a line that "
            r"the script prints, such as metric: 'loss (\S+)'.",
        )


def _script(draft: Draft) -> str:
    files = sorted(file for pattern in ("*.py", "src/*.py") for file in Path().glob(pattern))
    found = [file for file in files if file.is_file() and b"hydra.main" in file.read_bytes()]
    found = [file for file in found if file.stem == "train"] or found
    if len(found) != 1:
        draft.to_do("command", "the file names no script; put yours for train.py.")
        return "train.py"
    draft.assumed(
        "command",
        f"the script is {found[0]}, which has hydra.main, and the config is saved in the current "
        "folder.",
    )
    return str(found[0])


def _rest_of_the_file(draft: Draft, tree: HydraTree) -> list[str]:
    """What makes the script see the file's other keys, without starting a sweep of its own."""
    groups = [entry for entry in tree.defaults if entry != "_self_" and not _is_hydras(entry)]
    # A primary config picks options of groups, where a file of a group can only override them.
    picks = any(not key.startswith(("override ", "/")) for one in groups for key in _keys(one))
    own = {k: v for k, v in tree.hydra.items() if k not in ("sweeper", "launcher", "sweep", "run")}
    single_run = ["hydra.mode=RUN"] if own.pop("mode", None) else []
    if tree.is_global and not picks:
        overrides = [*_group_overrides(groups), *_overrides(tree.settings, "++")]
        overrides += _overrides(own, "++hydra.")
        if overrides:
            draft.assumed(
                tree.path.name, "the script does not load it; its other keys are in command."
            )
        return [*map(literal, overrides), *single_run]
    if tree.settings or groups or own or single_run:
        draft.assumed(
            tree.path.name,
            "the script still loads it, for its other keys; if that takes an argument, such as "
            f"--config-name={tree.path.stem}, add it to command.",
        )
    if tree.chosen("hydra/sweeper") not in (None, "basic"):
        draft.to_do(
            tree.path.name,
            "if the script loads it, remove hydra.sweeper and its defaults from it. Otherwise "
            "every trial fails where the sweeper's plugin is not installed.",
        )
    return single_run


def _keys(entry: object) -> list[str]:
    return list(entry) if isinstance(entry, dict) else [str(entry)]


def _is_hydras(entry: object) -> bool:
    names = map(group_of, _keys(entry))
    return entry == "optuna" or any(n.startswith("hydra/") or n == "sampler" for n in names)


def _group_overrides(entries: list[Any]) -> Iterator[str]:
    for entry in entries:
        if not isinstance(entry, dict):
            group, _, option = str(entry).strip("/").rpartition("/")
            entry = {group: option}
        for key, option in entry.items():
            group = group_of(key)
            if option is None:
                if key.startswith("override "):
                    yield f"~{group}"
            else:
                yield f"{'+' * (not key.startswith('override '))}{group}={hydra_text(option)}"


def _overrides(tree: dict[str, Any], prefix: str) -> Iterator[str]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from _overrides(value, f"{prefix}{key}.")
        elif value != "???":
            # Here ${...} is meant for OmegaConf to expand.
            yield f"{prefix}{key}={hydra_text(value)}".replace("\\${", "${")
