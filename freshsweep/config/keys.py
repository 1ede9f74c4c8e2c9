"""The sweep keys: what to run, over which values, and where the study is kept."""

import os
import re
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator
from pydantic import BeforeValidator as Check

from freshsweep.config import locations, scalars
from freshsweep.config.algorithms import PRUNERS, SAMPLERS, Algorithm
from freshsweep.config.building import Builder
from freshsweep.config.choices import choice
from freshsweep.config.grid import check_countable, grid_axes
from freshsweep.config.launchers import check_torchrun
from freshsweep.config.mistakes import Mistake, refusing, shown
from freshsweep.config.placeholders import (
    check_command,
    check_passable,
    check_placeholders,
    has_placeholder,
)
from freshsweep.config.scalars import listed, one_of, optional, under, whole
from freshsweep.config.settings import Settings
from freshsweep.config.space import Parameter, by_dotted_name, flat_space
from freshsweep.config.space_checks import check_condition, check_point, check_space

check_direction = one_of(
    "minimize", "maximize", minimise="minimize", maximise="maximize", min="minimize", max="maximize"
)
DEFAULT_TRIALS = 100
_NOT_IN_A_NAME = re.compile(r"[/\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_DEFAULT_SAMPLER = Algorithm(name="tpe")
_DEFAULT_PRUNER = Algorithm(name="median")


def _directions(value: object) -> list[str]:
    if not listed(value):
        raise Mistake("is empty; write minimize or maximize")
    return [check_direction(item) for item in listed(value)]


def _patterns(value: object) -> list[str]:
    patterns = [scalars.text(item) for item in listed(value)]
    for pattern in patterns:
        try:
            groups = re.compile(pattern).groups
        except (re.error, RecursionError, OverflowError) as error:
            problem = f"is not a regular expression ({error}); put a \\ before a literal bracket"
            raise Mistake(f"{shown(pattern)} {problem}") from None
        if groups != 1:
            raise Mistake(
                f"{shown(pattern)} has {groups} groups; put exactly one around the number, as in "
                r"'loss=(\S+)', and write any other as (?:...)"
            )
    return patterns


def _points(value: object) -> list[dict[str, Any]]:
    return [
        {
            name: under(choice, item, index, name)
            for name, item in under(by_dotted_name, point, index).items()
        }
        for index, point in enumerate(listed(value))
    ]


def _is_folder_name(name: str) -> bool:
    plain = not _NOT_IN_A_NAME.search(name) and name.strip() not in ("", ".", "..")
    return plain and len(name.encode()) <= 255


class Config(Settings):
    """A whole sweep. docs/config.md describes each key."""

    root: Path = Field(default_factory=Path.cwd)
    source: Path | None = None
    objective: Annotated[str | None, Check(locations.check_objective)] = None
    command: Annotated[list[str] | None, Check(check_command)] = None
    metric: Annotated[list[str], Check(_patterns)] = []
    result: Annotated[Literal["last", "best"], Check(one_of("last", "best"))] = "last"
    space: Annotated[dict[str, Parameter], Check(flat_space), AfterValidator(check_space)] = {}
    name: str = Field(default=None, validate_default=True)
    storage: Annotated[str | None, Check(locations.check_storage)] = None
    trials: Annotated[int | None, Check(optional(whole(1)))] = None
    direction: Annotated[list[Literal["minimize", "maximize"]], Check(_directions)] = ["minimize"]
    sampler: Annotated[Algorithm, Check(SAMPLERS.read)] = _DEFAULT_SAMPLER
    pruner: Annotated[Algorithm, Check(PRUNERS.read)] = _DEFAULT_PRUNER
    enqueue: Annotated[list[dict[str, Any]], Check(_points)] = []
    extends: Annotated[Path | None, Check(locations.check_folder)] = None

    @classmethod
    def restore(cls, data: Mapping[str, Any]) -> Self:
        """From `model_dump`. The files, variables and packages that it names need not exist."""
        return refusing(lambda: cls.model_validate(data), "the stored config")

    @property
    def folder(self) -> Path:
        """Where the sweep's logs, trial folders and default database go."""
        return self.dir or Path.cwd() / "sweeps" / self.name

    @property
    def home(self) -> Path:
        return self.root

    @property
    def _has_a_rank_for_each_gpu(self) -> bool:
        return self.command is None

    @property
    def storage_url(self) -> str | None:
        """The storage with its variables filled in. It may hold a password: don't show it."""
        if self.storage is None:
            return None
        expand = partial(locations.expand_storage, base=self.root)
        url: str = refusing(
            lambda: under(expand, self.storage, "storage"),
            self.source.name if self.source else "",
        )
        return url

    @classmethod
    def _located(cls, values: dict[str, Any]) -> dict[str, Any]:
        root = locations.absolute(values.get("root") or ".", Path.cwd())
        return locations.located(values, root) | {"root": root}

    def _check_machine(self) -> None:
        super()._check_machine()
        file = (self.objective or "").rpartition(":")[0]
        if file.endswith(".py") and not os.path.isfile(file):
            raise Mistake(f"{shown(file)}: no such file", "objective")
        match self.command:
            case ["python" | "python3", script, *_] if script.endswith(".py"):
                path = self.working_folder / script
                if not has_placeholder(script) and not os.path.isfile(path):
                    fix = self._from_cwd(script)
                    raise Mistake(f"{shown(str(path))}: no such file{fix}", "command")
        builder = Builder(objectives=len(self.direction), space=self.space, root=self.root)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A deprecation is said once, when the sweep starts.
            if self.sampler != _DEFAULT_SAMPLER:
                under(partial(builder.build, SAMPLERS), self.sampler, "sampler")
            if self.pruner != _DEFAULT_PRUNER:
                under(partial(builder.build, PRUNERS), self.pruner, "pruner")

    def _from_cwd(self, script: str) -> str:
        if not os.path.isfile(self.root / script):
            return ""
        path = os.path.relpath(self.root / script, self.working_folder)
        return f"; a command's paths start from cwd, so write {shown(path)}"

    @field_validator("name", mode="before")
    @classmethod
    def _named(cls, value: object, info: ValidationInfo) -> str:
        if value is not None:
            return scalars.text(value).strip()
        source, objective, command = map(info.data.get, ("source", "objective", "command"))
        if source:
            name = source.stem
        elif objective:
            name = objective.rpartition(":")[2]
        else:
            name = _script_name(command or [""])
        return name if _is_folder_name(name) else "sweep"

    @field_validator("enqueue")
    @classmethod
    def _in_space(cls, points: list[dict[str, Any]], info: ValidationInfo) -> list[dict[str, Any]]:
        closed = info.data.get("command") is not None
        check = partial(check_point, info.data.get("space", {}), closed=closed)
        return [under(check, point, index) for index, point in enumerate(points)]

    @model_validator(mode="after")
    def _forbids_what_exists(self) -> Self:
        check = partial(check_condition, self.space, closed=self.command is not None)
        self.forbid[:] = [under(check, one, "forbid", at) for at, one in enumerate(self.forbid)]
        return self

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        if self.objective is None and self.command is None:
            raise Mistake(
                'nothing to run; add "objective: train.py:objective" or '
                '"command: [python, train.py]"'
            )
        if self.objective is not None and self.command is not None:
            raise Mistake("has both objective and command; keep one of the two")
        if self.command is not None:
            self._check_command()
        elif self.metric or self.result != "last":
            key = "metric" if self.metric else "result"
            raise Mistake("is for a command; an objective returns its value, so remove it", key)
        self.check_objectives(len(self.direction))
        if self.dir is None and not _is_folder_name(self.name):
            raise Mistake(f"{shown(self.name)} cannot name a folder; change it, or set dir", "name")
        if self.sampler.name == "grid":
            grid_axes(self.space, self.sampler.arguments, closed=self.command is not None)
        if self.sampler.name == "brute_force":
            check_countable(self.space, "brute_force")
        if self.sampler.name == "partial_fixed":
            fixed = self.sampler.arguments.get("fixed_params", {})
            key_path = ("sampler", "fixed_params")
            check = partial(check_point, self.space, closed=self.command is not None)
            under(check, under(by_dotted_name, fixed, *key_path), *key_path)
        return self

    @model_validator(mode="after")
    def _fits_its_population(self) -> Self:
        if (population := self.population) is None:
            return self
        check = partial(population.check_mutate, closed=self.command is not None)
        under(check, self.space, "population")
        if self.trials not in (None, population.trials):
            raise Mistake(
                f"is {self.trials}, but a population runs size times generations, which is "
                f"{population.trials}; remove it, and change population.generations",
                "trials",
            )
        if len(self.enqueue) > population.size:
            problem = f"has {len(self.enqueue)} sets, for a population of {population.size}"
            raise Mistake(f"{problem}; remove some, or raise population.size", "enqueue")
        return self

    def _check_command(self) -> None:
        under(partial(check_placeholders, parameters=self.space), self.command, "command")
        if self.nodes > 1:
            check_torchrun(self.command or (), self.nodes)
        if self.metric and len(self.metric) != len(self.direction):
            raise Mistake(
                f"has {len(self.metric)} and direction has {len(self.direction)}; "
                "give one pattern and one direction for each objective",
                "metric",
            )
        if self.result == "best" and len(self.direction) > 1:
            raise Mistake("no report is best for several objectives; use last", "result")
        for name, parameter in self.space.items():
            under(partial(check_passable, self.command or ()), parameter.choices, "space", name)


def _script_name(command: list[str]) -> str:
    for before, argument in zip(["", *command], command, strict=False):
        if before == "-m" and all(part.isidentifier() for part in argument.split(".")):
            return argument
        if re.fullmatch(r"[^\s={}]+\.(py|sh)", argument):
            return Path(argument).stem
    return Path(command[0]).stem
