"""The key `env`: variables for the trials. No message quotes a value, which may be a secret."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from freshsweep.config.locations import VARIABLE, absolute
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.scalars import settle, under
from freshsweep.passwords import HIDDEN, know_variables, redact

Variables = dict[str, str | None]
"""None takes a variable away from the trials."""

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")
"""They follow `cpus`. The last is what joblib takes for the number of CPUs, in every backend."""
ALWAYS_SET = {
    "PYTHONUNBUFFERED": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # The default check would spoil later forks.
}
OF_A_RANK = re.compile(
    r"MASTER_(ADDR|PORT)|(LOCAL_|ROLE_|GROUP_)?(RANK|WORLD_SIZE)|TORCHELASTIC_(RUN_ID|RESTART_COUNT)"
)
OF_A_NODE = re.compile(rf"{OF_A_RANK.pattern}|(PET_)?NODE_RANK|PET_(NNODES|RDZV_ENDPOINT)")
"""With several nodes."""
_NAME = re.compile(r"[^=\s\0]+")
_RETYPE = f"{HIDDEN} stands for a value that was not stored; type the value in its place"


def read_variables(tree: object) -> object:
    """From a file or an override. Every bare word but null stays as it was typed."""
    if isinstance(tree, Mapping):
        tree = {name: under(_as_typed, value, name) for name, value in tree.items()}
    return _as_typed(tree)


def _as_typed(tree: object) -> object:
    return settle(tree, as_text=True)


def check_variables(value: object) -> Variables:
    if not isinstance(value, Mapping):
        form = "expected names with values, as in {PYTHONPATH: src}"
        raise Mistake(_RETYPE if value == HIDDEN else form)
    variables: Variables = {}
    for name, given in value.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            start = shown(str(name).partition("=")[0])
            raise Mistake(f"{start} must be a name with its value after a colon, as in NAME: value")
        variables[name] = under(_text, given, name)
        if problem := _clash(name, variables[name]):
            raise Mistake(problem, name)
    know_variables({k: v for k, v in variables.items() if v and not VARIABLE.fullmatch(v)})
    return variables


def _text(value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | int | float | os.PathLike):
        raise Mistake("expected text, a number or null; put it in quotes")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if "\0" in text:
        raise Mistake("holds a NUL character; remove it")
    if text == HIDDEN:
        raise Mistake(_RETYPE)
    return text


def _clash(name: str, value: str | None) -> str | None:
    """With a variable that freshsweep sets itself."""
    if name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        return (
            "freshsweep gives each trial its own GPUs; to choose the sweep's GPUs, set this in "
            "the shell that starts the sweep, and to use none, set gpus: 0"
        )
    if name in THREAD_VARIABLES:
        return "freshsweep sets this to a trial's share of the CPUs; set cpus instead"
    if name == "PYTHONHASHSEED" and not _is_seed(value or ""):
        return f"must be a whole number below {2**32}, so that all trials order their sets alike"
    if name.startswith("FRESHSWEEP_") or ALWAYS_SET.get(name, value) != value:
        return "freshsweep sets this itself, and relies on it; remove it"
    return None


def _is_seed(text: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,10}", text)) and int(text) < 2**32


def expand_variables(variables: Variables, folders: Sequence[Path]) -> Variables:
    """With `${NAME}` filled in. A relative entry of PYTHONPATH is looked for in each folder."""
    expanded = {name: text and under(_expanded, text, name) for name, text in variables.items()}
    if path := expanded.get("PYTHONPATH"):
        entries = (_found(entry, folders) for entry in path.split(os.pathsep) if entry)
        expanded["PYTHONPATH"] = os.pathsep.join(map(str, entries))
    know_variables({name: text for name, text in expanded.items() if text})
    return expanded


def _expanded(text: str) -> str:
    def value_of(variable: re.Match[str]) -> str:
        if variable[1] not in os.environ:
            raise Mistake(f"the environment variable {variable[1]} is not set; export it")
        return os.environ[variable[1]]

    return VARIABLE.sub(value_of, text)


def _found(entry: str, folders: Sequence[Path]) -> Path:
    places = [absolute(entry, folder) for folder in folders]
    return next(filter(os.path.exists, places), places[0])


def without_values(variables: Variables) -> Variables:
    return {name: None if text is None else HIDDEN for name, text in variables.items()}


def shown_argument(argument: str) -> str:
    """One of the command line's, as it may be stored."""
    key, _, value = argument.partition("=")
    if key.strip().partition(".")[0] == "env" and value.strip() not in ("", "null"):
        return f"{key}={HIDDEN}"
    return redact(argument)
