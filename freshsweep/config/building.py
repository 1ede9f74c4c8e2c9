"""Makes the samplers and pruners that a config names, with checked arguments."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

from freshsweep.config import limits, scalars
from freshsweep.config.algorithms import (
    CROSSOVERS,
    MUTATIONS,
    PRUNERS,
    SAMPLERS,
    USE_OPTIMIZE,
    Algorithm,
    Family,
)
from freshsweep.config.choices import choice
from freshsweep.config.mistakes import Mistake, refusing, unknown
from freshsweep.config.named_code import find_class
from freshsweep.config.scalars import under
from freshsweep.config.settings import check_seed
from freshsweep.config.space import Space, by_dotted_name, regrouped
from freshsweep.model.seeds import derive_seed

if TYPE_CHECKING:
    from freshsweep.config.keys import Config

_NESTED = {
    "BaseSampler": SAMPLERS,
    "BasePruner": PRUNERS,
    "BaseCrossover": CROSSOVERS,
    "BaseMutation": MUTATIONS,
}
_PACKAGES = {"cmaes": "cmaes", "gp": "scipy", "qmc": "scipy", "wilcoxon": "scipy"}
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Builder:
    """Makes Optuna's objects for a study that already holds `trials_before` trials."""

    seed: int = 0
    trials_before: int = 0
    objectives: int = 1
    space: Space = field(default_factory=dict)
    root: Path = field(default_factory=Path.cwd)

    def build(self, family: Family, algorithm: Algorithm) -> Any:
        name, given = algorithm.name, algorithm.arguments
        package = _PACKAGES.get(name)
        if package and importlib.util.find_spec(package) is None:
            raise Mistake(f"{name} needs the {package} package; run: pip install {package}")
        if name == "cmaes" and self.objectives > 1:
            raise Mistake("cmaes takes one objective; for several, use tpe, gp or nsgaii")

        cls, is_optunas = self._class(family, name), name in family.classes
        accepted, takes_any = _parameters(cls)
        for key in given:
            if key not in accepted and (is_optunas or not takes_any):
                raise Mistake(unknown(f"{name} argument", key, accepted))
        seed = self.seed if given.get("seed") is None else under(check_seed, given["seed"], "seed")
        own = replace(self, seed=seed)
        if name == "grid":  # The driver walks the grid; this serves parameters outside it.
            return own.build(SAMPLERS, Algorithm(name="random"))

        read = own._argument if is_optunas else own._loose_argument
        arguments = {
            key: under(partial(read, accepted[key]), value, key) if key in accepted else value
            for key, value in given.items()
        }
        if "seed" in accepted:
            arguments["seed"] = own._resumed_seed()
        own._add_defaults(name, arguments)
        return _instance(name, cls, arguments)

    def check_argument(self, family: Family, name: str, key: str, value: Any) -> None:
        """One argument of one of Optuna's classes, whatever the others are."""
        accepted, _ = _parameters(self._class(family, name))
        if key not in accepted:
            raise Mistake(f"{name} has no such argument")
        self._argument(accepted[key], value)

    def _class(self, family: Family, name: str) -> type:
        module = importlib.import_module(family.module)
        cls: type = (
            getattr(module, family.classes[name])
            if name in family.classes
            else find_class(name, self.root)
        )
        base = f"Base{family.kind.title()}"
        if not (inspect.isclass(cls) and issubclass(cls, getattr(module, base))):
            raise Mistake(f"{name} is no {family.kind}; name a subclass of {family.module}.{base}")
        if inspect.isabstract(cls):
            missing = ", ".join(sorted(vars(cls)["__abstractmethods__"]))
            raise Mistake(f"{name} is abstract; it must define {missing}")
        return cls

    def _resumed_seed(self) -> int:
        if self.trials_before == 0:
            return self.seed
        return derive_seed(self.seed, "sampler", self.trials_before)

    def _add_defaults(self, name: str, arguments: dict[str, Any]) -> None:
        if name == "tpe":
            # Without groups, one trial that ends before all its suggestions takes the missing
            # parameters out of joint sampling for good. Optuna samples jointly for one objective.
            joint = arguments.get("multivariate")
            if joint or (joint is None and self.objectives == 1):
                arguments["multivariate"] = True  # Optuna 4 does so only when it is told.
                arguments.setdefault("group", True)
            arguments.setdefault("constant_liar", True)  # Optuna 5's default.
        elif name == "qmc":
            # The study stores the position in the sequence under the scrambling seed.
            arguments["seed"] = self.seed
            if arguments.get("independent_sampler") is None:
                arguments["independent_sampler"] = self.build(SAMPLERS, Algorithm(name="random"))
        elif name == "partial_fixed" and "base_sampler" not in arguments:
            arguments["base_sampler"] = self.build(SAMPLERS, Algorithm(name="tpe"))

    def _argument(self, parameter: inspect.Parameter, value: Any) -> Any:
        """Check a value against Optuna's annotation, which is text that can't be evaluated."""
        kinds = _kinds(parameter)
        if value is None and "None" in kinds:
            return None
        for kind in kinds & _NESTED.keys():
            nested = _NESTED[kind].read(value)
            if nested.name == "grid":
                raise Mistake("grid cannot serve another sampler; make it the sampler itself")
            return self.build(_NESTED[kind], nested)
        if "bool" in kinds:
            return scalars.switch(value)
        if "str" in kinds and isinstance(value, str) and scalars.meaning(value) == value:
            return value.strip().lower()
        if "int" in kinds:
            default = parameter.default  # Some take -1 for no limit.
            return scalars.whole(min(0, default) if isinstance(default, int) else 0)(value)
        if "float" in kinds:
            return scalars.number(value)
        if "str" in kinds:
            return scalars.text(value)
        if "dict" in kinds:
            values = {k: under(choice, v, k) for k, v in by_dotted_name(value).items()}
            return regrouped(self.space, values)
        if "Sequence" in kinds:
            rows = scalars.listed(value)
            return [[scalars.number(item) for item in scalars.listed(row)] for row in rows]
        raise Mistake(f"takes a Python object; {USE_OPTIMIZE}")

    def _loose_argument(self, parameter: inspect.Parameter, value: Any) -> Any:
        """Another's class gets the value as written, unless it plainly asks for one kind."""
        kinds = _kinds(parameter) - {"None"}
        if value is None:
            return None
        if kinds & _NESTED.keys():
            return self._argument(parameter, value)
        if kinds == {"bool"} or (not kinds and isinstance(parameter.default, bool)):
            return scalars.switch(value)
        if kinds == {"int"}:
            return scalars.whole(-limits.MAX_INTEGER)(value)
        if kinds == {"float"} and not isinstance(value, float):
            return scalars.number(value)
        return value


def _kinds(parameter: inspect.Parameter) -> set[str]:
    """The bare names in an annotation's union."""
    if (annotation := parameter.annotation) is parameter.empty:
        return set()
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    text = " | ".join(getattr(member, "__name__", str(member)) for member in members)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1 | None", text).replace("NoneType", "None")
    return {kind.partition("[")[0].rpartition(".")[2].strip("'") for kind in text.split(" | ")}


def _parameters(cls: type) -> tuple[dict[str, inspect.Parameter], bool]:
    """What the class takes, also through **kwargs to its bases, and whether it takes any name."""
    accepted: dict[str, inspect.Parameter] = {}
    takes_any = False
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *own = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = {p.name: p for p in own if p.kind not in _VARIADIC}
            accepted = named | accepted
            if not any(p.kind == p.VAR_KEYWORD for p in own):
                break
            takes_any = True
    return accepted, takes_any


def _instance(name: str, cls: type, arguments: dict[str, Any]) -> Any:
    from optuna.exceptions import ExperimentalWarning

    for key, p in inspect.signature(cls).parameters.items():
        if p.default is p.empty and p.kind not in _VARIADIC and key not in arguments:
            raise Mistake(f"{name} needs {key}; write {{name: {name}, {key}: ...}}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)
            return cls(**arguments)
    except Exception as error:
        reason = " ".join(str(error).replace("`", "").split())
        if isinstance(error, ValueError | TypeError | AssertionError):
            raise Mistake(f"{name} refuses its arguments: {reason}") from None
        raise Mistake(f"{name} cannot be created: {type(error).__name__}: {reason}") from None


def make_sampler(config: Config, seed: int, trials_before: int) -> Any:
    """The config's sampler, seeded so that a resumed sweep does not repeat its first draws."""
    builder = Builder(seed, trials_before, len(config.direction), config.space, config.root)
    return refusing(lambda: builder.build(SAMPLERS, config.sampler))


def make_pruner(config: Config, seed: int = 0) -> Any:
    return refusing(lambda: Builder(seed, root=config.root).build(PRUNERS, config.pruner))
