"""The run keys: where and how trials run, whatever they compute."""

import os
from datetime import time, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator as Check
from pydantic import Field, model_validator

from freshsweep.config import scalars
from freshsweep.config.locations import check_folder, located
from freshsweep.config.mistakes import Mistake, refusing, shown
from freshsweep.config.population_keys import Population
from freshsweep.config.scalars import one_of, optional, under, whole
from freshsweep.config.ship_patterns import check_ship
from freshsweep.config.space_checks import read_conditions
from freshsweep.config.strict_model import Model
from freshsweep.config.variables import (
    OF_A_NODE,
    OF_A_RANK,
    Variables,
    check_variables,
    expand_variables,
)
from freshsweep.model.units import parse_bytes, parse_seconds

Tracker = Literal["mlflow", "wandb", "tensorboard"]
check_seed = whole(0, 2**32 - 1)
_precision = one_of("fp32", "bf16", "fp16", float32="fp32", bfloat16="bf16", float16="fp16")


def _gpus(value: object) -> Any:
    share = scalars.meaning(value) if isinstance(value, str) else value
    if isinstance(share, float) and 0 < share < 1:
        raise Mistake("must be a whole number; to let 4 trials share a GPU, set per_gpu: 4")
    return whole(0, auto=True)(value)


def _preload(value: object) -> Literal["auto", False]:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return "auto" if scalars.switch(value) else False
    except Mistake:
        raise Mistake(f"{shown(value)} is neither auto nor false") from None


def _size(value: object) -> int:
    try:
        size = parse_bytes(value) if isinstance(value, str) else int(scalars.number(value))
        scalars.number(size)  # Within the limit for an integer, however it was written.
    except ValueError:
        raise Mistake(f"{shown(value)} is not a size; write 8GiB, 1.5 GB or 500MB") from None
    if size < 1024:
        raise Mistake(f"{shown(value)} is less than 1 KiB; give a size with its unit, as in 8GiB")
    return size


def _seconds(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, time):  # TOML's reading of an unquoted 01:30:00.
        value = value.isoformat()
    try:
        seconds = parse_seconds(value) if isinstance(value, str) else scalars.number(value)
    except ValueError:
        seconds = -1
    if seconds < 0:
        raise Mistake(f"{shown(value)} is not a time; write 90s, 1.5h, 1h30m or 01:30:00")
    return seconds


def _ray_address(value: object) -> str:
    address = scalars.text(value).strip()
    if "://" in address:
        raise Mistake(
            "Ray Client (ray://) and dashboard addresses are not supported; run on a node of the "
            "cluster, and give the head's host:port (6379 by default) or auto"
        )
    return address


def _ignored(value: object) -> list[str]:
    def pattern(item: object) -> str:
        if not isinstance(item, str):
            raise Mistake(
                f"expected a pattern such as train.CACHE or 'thread *', not {shown(item)}; "
                "put it in quotes if it is one"
            )
        if item.lstrip().startswith("["):  # A list on the command line that is no valid YAML.
            raise Mistake(f"{shown(item)} is not a list; quote each pattern that holds a bracket")
        return scalars.text(item).strip()

    if not isinstance(value, list | tuple | set | frozenset):
        return [pattern(value)]
    return [scalars.under(pattern, item, index) for index, item in enumerate(value)]


def _target(value: object) -> float | list[float]:
    numbers = [scalars.number(item) for item in scalars.listed(value)]
    return numbers[0] if len(numbers) == 1 else numbers


def _kept(value: object) -> int | None:
    if scalars.is_word(value, "all"):
        return None
    try:
        return int(whole(1)(value))
    except Mistake:
        raise Mistake(f"{shown(value)} is neither all nor a whole number from 1 up") from None


def _trackers(value: object) -> list[str]:
    return list(dict.fromkeys(map(one_of(*get_args(Tracker)), scalars.listed(value))))


class Settings(Model):
    """The run keys. docs/config.md describes each."""

    dir: Annotated[Path | None, Check(check_folder)] = None
    cwd: Annotated[Path | None, Check(check_folder)] = None
    env: Annotated[Variables, Check(check_variables), Field(repr=False)] = {}
    seed: Annotated[int | None, Check(optional(check_seed))] = None
    trial_seed: Annotated[Literal["vary", "same"], Check(one_of("vary", "same"))] = "vary"
    isolation: Annotated[Literal["fresh", "audited"], Check(one_of("fresh", "audited"))] = "fresh"
    preload: Annotated[Literal["auto", False], Check(_preload)] = "auto"
    parallel: Annotated[int | Literal["auto"], Check(whole(1, auto=True))] = "auto"
    cpus: Annotated[int, Check(whole(1))] = 1
    gpus: Annotated[int | Literal["auto"], Check(_gpus)] = "auto"
    per_gpu: Annotated[int | Literal["auto"], Check(whole(1, auto=True))] = 1
    ranks: Annotated[int | None, Check(optional(whole(1)))] = None
    nodes: Annotated[int, Check(whole(1))] = 1
    ship: Annotated[list[str], Check(check_ship)] = []
    gpu_memory: Annotated[int | None, Check(optional(_size))] = None
    host_memory: Annotated[int | None, Check(optional(_size))] = None
    precision: Annotated[Literal["fp32", "bf16", "fp16"] | None, Check(optional(_precision))] = None
    profile: Annotated[bool, Check(scalars.switch)] = False
    ignore: Annotated[list[str], Check(_ignored)] = []
    skip_oom: Annotated[bool, Check(scalars.switch)] = False
    forbid: Annotated[list[dict[str, Any]], Check(read_conditions)] = []
    duplicates: Annotated[Literal["run", "skip"], Check(one_of("run", "skip"))] = "run"
    target: Annotated[float | list[float] | None, Check(optional(_target))] = None
    patience: Annotated[int | None, Check(optional(whole(1)))] = None
    warm_start: Annotated[Path | None, Check(check_folder)] = None
    prune_by: Annotated[int | None, Check(optional(whole(0)))] = None
    track: Annotated[list[Tracker], Check(_trackers)] = []
    keep: Annotated[int | None, Check(_kept)] = None
    population: Annotated[Population | None, Check(optional(lambda keys: keys))] = None
    trial_timeout: Annotated[float | None, Check(optional(_seconds))] = None
    timeout: Annotated[float | None, Check(optional(_seconds))] = None
    retries: Annotated[int, Check(whole(0))] = 2
    halt_after: Annotated[int, Check(whole(0))] = 5
    ray_address: Annotated[str | None, Check(optional(_ray_address))] = None

    @property
    def rank_count(self) -> int | None:
        """On each node. None unless a trial's processes get torchrun's variables."""
        gpus = self.gpus if self._has_a_rank_for_each_gpu and self.gpus != "auto" else 1
        return self.ranks or (max(gpus, 1) if gpus > 1 or self.nodes > 1 else None)

    @property
    def _has_a_rank_for_each_gpu(self) -> bool:
        return True

    @property
    def targets(self) -> list[float]:
        return scalars.listed(self.target) if self.target is not None else []

    def check_objectives(self, count: int) -> None:
        """The keys that name objectives must fit the study's."""
        if self.target is not None and len(self.targets) != count:
            problem = f"has {len(self.targets)} value(s), and there are {count} objective(s)"
            raise Mistake(f"{problem}; give one for each", "target")
        if self.prune_by is not None and self.prune_by >= count:
            problem = f"is {self.prune_by}, and objectives count from 0"
            raise Mistake(f"{problem}; the last one is {count - 1}", "prune_by")
        if self.population and count > 1:
            problem = f"ranks its members by one value, and there are {count} objectives"
            raise Mistake(f"{problem}; combine them into one", "population")

    @property
    def home(self) -> Path:
        """Where trials run unless `cwd` says otherwise."""
        return Path.cwd()

    @property
    def working_folder(self) -> Path:
        return self.cwd or self.home

    def trial_variables(self) -> Variables:
        """`env` as the trials get it. Never store or show it."""
        expand = partial(expand_variables, folders=(self.working_folder, self.home, Path.cwd()))
        variables: Variables = refusing(lambda: under(expand, self.env, "env"))
        return variables

    @classmethod
    def _located(cls, values: dict[str, Any]) -> dict[str, Any]:
        return located(values, Path.cwd())

    def _check_machine(self) -> None:
        if self.dir and os.path.exists(self.dir) and not os.path.isdir(self.dir):
            raise Mistake(f"{shown(str(self.dir))} is a file; name a folder", "dir")
        if self.cwd and not os.path.isdir(self.cwd):
            raise Mistake(f"{shown(str(self.cwd))}: no such folder", "cwd")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.gpus == 0 and self.per_gpu != 1:
            raise Mistake("shares a GPU, but gpus is 0; remove one of the two", "per_gpu")
        if self.gpus == 0 and self.gpu_memory is not None:
            raise Mistake("caps a GPU, but gpus is 0; did you mean host_memory?", "gpu_memory")
        if self.gpus != "auto" and self.gpus > 1 and self.per_gpu != 1:
            raise Mistake(
                f"only trials of one GPU can share it, but gpus is {self.gpus}; "
                "remove one of the two",
                "per_gpu",
            )
        if self.nodes > 1 and self.per_gpu != 1:
            raise Mistake(
                f"only trials of one node can share a GPU, but nodes is {self.nodes}; "
                "remove one of the two",
                "per_gpu",
            )
        taken = OF_A_NODE if self.nodes > 1 else OF_A_RANK
        if self.rank_count and (name := next(filter(taken.fullmatch, self.env), None)):
            raise Mistake("freshsweep sets this for each rank of a trial; remove it", "env", name)
        if self.population and self.duplicates == "skip":
            raise Mistake(
                "would skip every member of the population that goes on unchanged; remove it",
                "duplicates",
            )
        if self.trial_timeout == 0:
            raise Mistake(
                "0 would end every trial at once; for no limit, remove it", "trial_timeout"
            )
        return self
