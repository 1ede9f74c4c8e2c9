"""A Hydra file that sets up the Optuna sweeper: its study, its sampler and its length."""

import re
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from freshsweep import passwords
from freshsweep.config import scalars
from freshsweep.config.algorithms import SAMPLERS
from freshsweep.config.building import Builder
from freshsweep.config.converting.draft import Draft, mapping
from freshsweep.config.converting.hydra_command import hydra_command
from freshsweep.config.converting.hydra_space import HydraSpace
from freshsweep.config.converting.hydra_tree import HydraTree
from freshsweep.config.keys import check_direction
from freshsweep.config.locations import check_storage
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.scalars import listed, under, whole

_HERE = "hydra.sweeper"
_ENVIRONMENT = re.compile(r"\$\{(?:oc\.)?env:\s*(\w+)\s*(,[^{}]*)?\}")
_PASSWORD = "${STORAGE_PASSWORD}"
# The sweeper's defaults, which files repeat. Newer releases of Optuna warn of them or refuse them.
_OLD_DEFAULTS = {
    "consider_prior": True,
    "prior_weight": 1.0,
    "consider_magic_clip": True,
    "consider_endpoints": False,
    "warn_independent_sampling": True,
}


def from_hydra(file: dict[str, Any], path: Path, package: str | None, draft: Draft) -> None:
    tree = HydraTree(file, path, package)
    rest = under(mapping, tree.hydra.get("sweeper"), _HERE)
    rest |= under(mapping, rest.pop("optuna_config", None), _HERE)  # Its first release had this.
    rest = {key: tree.resolved(value) for key, value in rest.items() if value is not None}
    plugin = str(rest.pop("_target_", None) or tree.chosen("hydra/sweeper") or "")
    if "optuna" not in plugin.lower() and re.search(r"(?i)(\b|_)ax(\b|_)|nevergrad|orion", plugin):
        raise Mistake(f"the sweeper is {shown(plugin)}; only Optuna's and the basic one convert")
    is_basic = "optuna" not in plugin.lower() and rest.keys() <= {"params", "max_batch_size"}
    if is_basic:
        draft.assumed(_HERE, "nothing of Optuna's is set, so it is Hydra's basic sweeper: a grid.")
        draft.keys["sampler"] = "grid"
    else:
        written = rest.pop("sampler", None)
        draft.keys["sampler"] = _sampler(draft, written, tree, rest.pop("seed", None))

    space = HydraSpace(draft, path, is_grid=SAMPLERS.read(draft.keys["sampler"]).name == "grid")
    if rest.get("params"):
        under(space.add_params, rest.pop("params"), _HERE, "params")
    elif rest.get("search_space"):
        under(space.add_search_space, rest.pop("search_space"), _HERE, "search_space")
    else:
        draft.to_do(
            f"{_HERE}.params",
            "none are here; add those of your command line, or of another file, to space.",
        )
    if rest.pop("custom_search_space", None):
        draft.to_do(f"{_HERE}.custom_search_space", "add what it suggests to space, with `when`.")
    under(partial(_study, draft, tree, is_basic=is_basic), rest, _HERE)
    hydra_command(draft, tree, space.fixed)
    draft.leave_out((key for key in rest if rest[key] != {}), f"{_HERE}.")


def _study(draft: Draft, tree: HydraTree, rest: dict[str, Any], *, is_basic: bool) -> None:
    given = set(rest)
    for key in ("direction", "n_trials", "n_jobs", "study_name"):
        if "${" in str(rest.get(key)):
            draft.to_do(
                f"{_HERE}.{key}", f"{shown(str(rest.pop(key)))} is not in this file; set it."
            )
    if "direction" not in given:
        draft.assumed(f"{_HERE}.direction", "none is given, so it is minimize.")
    ways = [under(check_direction, w, "direction") for w in listed(rest.pop("direction", "min"))]
    draft.keys |= {"direction": ways[0] if len(ways) == 1 else ways, "pruner": "none"}
    if not is_basic:
        if "n_trials" not in given:
            draft.assumed(f"{_HERE}.n_trials", "none is given, so it is the sweeper's 20.")
        draft.keys["trials"] = under(whole(1), rest.pop("n_trials", 20), "n_trials")
    if (jobs := rest.pop("n_jobs", -1)) != -1:
        draft.keys["parallel"] = under(whole(1), jobs, "n_jobs")
    if tree.chosen("hydra/launcher") not in (None, "basic") or tree.hydra.get("launcher"):
        draft.lost("hydra.launcher", "set cpus, gpus and, for a cluster, ray_address.")
    elif jobs != 1:
        draft.assumed(
            f"{_HERE}.n_jobs",
            "trials run side by side. For one at a time, as with Hydra's own launcher, write "
            "parallel: 1.",
        )
    draft.note_gpus()
    if "study_name" in rest:
        draft.set_name("study_name", rest.pop("study_name"))
    if "storage" in rest:
        _storage(draft, rest.pop("storage"))


def _storage(draft: Draft, written: Any) -> None:
    """No remark quotes it, since it may hold a password."""
    where = f"{_HERE}.storage"
    if isinstance(written, dict) and "url" in written:
        draft.leave_out(sorted(written.keys() - {"url", "_target_"}), f"{where}.")
        written = written["url"]
    text = written if isinstance(written, str) else ""
    url = _ENVIRONMENT.sub(r"${\1}", text)
    try:
        if "${" in _ENVIRONMENT.sub("", text):
            raise Mistake("refers to a value that is not in this file")
        url = check_storage(url)
    except Mistake as mistake:
        draft.to_do(where, f"it {mistake}. Without storage, the study is in the sweep's folder.")
        return
    if any(variable[2] for variable in _ENVIRONMENT.finditer(text)):
        draft.lost(where, "a variable has no default here; export it.")
    hidden = passwords.url_without_password(url)
    if not re.fullmatch(re.escape(hidden).replace(r"\*\*\*", r"\$\{\w+\}"), url):
        url = hidden.replace(passwords.HIDDEN, _PASSWORD)
        draft.to_do(where, f"the password is {_PASSWORD} in the config; export that variable.")
    draft.keys["storage"] = url
    draft.assumed(where, "the trials that the study already has count toward trials.")


def _sampler(draft: Draft, written: object, tree: HydraTree, seed: object) -> Any:
    where = f"{_HERE}.sampler"
    given = {"_target_": written} if isinstance(written, str) else under(mapping, written, where)
    default = {"name": tree.chosen("hydra/sweeper/sampler") or "tpe", "seed": seed}
    arguments = {k: v for k, v in (default | _by_name(given)).items() if v is not None}
    name = str(arguments.pop("name"))
    if name.lower().removesuffix("sampler").endswith("motpe"):
        draft.assumed(where, "MOTPE has become part of tpe.")
        name = "tpe"
    try:
        name = SAMPLERS.read(name).name
    except Mistake as mistake:
        draft.to_do(where, f"{mistake}. Until then it is tpe.")
        return "tpe"
    if name not in SAMPLERS.classes:
        draft.assumed(where, f"{name} can be imported from the config's folder.")
    for key, value in list(arguments.items()):
        if "${" in str(value):
            draft.to_do(f"{where}.{key}", f"{shown(str(value))} is not in this file; set it.")
        elif name not in SAMPLERS.classes or _names_a_class(value):
            continue
        elif key in _OLD_DEFAULTS and _OLD_DEFAULTS[key] == value:
            draft.assumed(f"{where}.{key}", "it has Optuna's default, and is left out.")
        elif problem := _refusal(name, key, value):
            draft.lost(f"{where}.{key}", f"left out ({problem}).")
        else:
            continue
        del arguments[key]
    if name == "tpe" and "multivariate" not in arguments:
        draft.assumed(where, "tpe samples jointly; the sweeper's default is multivariate: false.")
    return {"name": name, **arguments} if arguments else name


def _by_name(node: dict[str, Any]) -> dict[str, Any]:
    """With our `name` for Hydra's `_target_`, also in an argument."""
    named = {
        key: _by_name(value) if isinstance(value, dict) else value
        for key, value in node.items()
        if not re.fullmatch(r"_\w+_", key)
    }
    if "_target_" not in node:
        return named
    module, _, cls = scalars.text(node["_target_"]).rpartition(".")
    if module.startswith(("optuna.samplers", "hydra_plugins.hydra_optuna_sweeper")) or not module:
        return {"name": cls.removeprefix("create_"), **named}
    return {"name": f"{module}:{cls}", **named}


def _names_a_class(value: object) -> bool:
    """One of the user's, which only a run may import."""
    if not isinstance(value, dict):
        return False
    return ":" in str(value.get("name")) or any(map(_names_a_class, value.values()))


def _refusal(name: str, key: str, value: Any) -> str | None:
    """Why Optuna's sampler cannot have this argument."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            Builder().check_argument(SAMPLERS, name, key, value)
    except Mistake as mistake:
        return str(mistake)
    return None
