"""Optuna's samplers and pruners, by name and with checked arguments."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import model_serializer

from freshsweep.config import scalars
from freshsweep.config.choices import choice
from freshsweep.config.mistakes import Mistake, refusing, shown, unknown
from freshsweep.config.scalars import under
from freshsweep.config.settings import check_seed
from freshsweep.config.space import Space, by_dotted_name, regrouped
from freshsweep.config.strict_model import Model
from freshsweep.model.seeds import derive_seed

if TYPE_CHECKING:
    from freshsweep.config.keys import Config


class Algorithm(Model):
    """A sampler or a pruner: its short name, and the arguments that were given."""

    name: str
    arguments: dict[str, Any] = {}

    @model_serializer
    def written(self) -> dict[str, Any]:
        """The form that a config file has."""
        return {"name": self.name, **self.arguments}


@dataclass(frozen=True)
class Family:
    """The classes of one kind, by short name."""

    kind: str
    module: str
    classes: Mapping[str, str]

    def read(self, value: object) -> Algorithm:
        """From a name or {name: ..., <arguments>}. This does not import Optuna."""
        written = value.written() if isinstance(value, Algorithm) else value
        written = {"name": written} if isinstance(written, str) else written
        if not isinstance(written, Mapping):
            raise Mistake(f"expected a name or {{name: ..., <arguments>}}, not {shown(value)}")
        arguments = scalars.settle(written)
        name = arguments.pop("name", None)
        if not isinstance(name, str):
            example = next(iter(self.classes))
            raise Mistake(f"needs a name beside its arguments, such as name: {example}")
        for short, full in self.classes.items():
            if self._folded(name) in (self._folded(short), self._folded(full)):
                return Algorithm.model_validate({"name": short, "arguments": arguments})
        raise Mistake(unknown(self.kind, name, self.classes))

    def _folded(self, name: str) -> str:
        return re.sub(r"[\s_-]", "", name.lower()).removesuffix(self.kind)


SAMPLERS = Family(
    "sampler",
    "optuna.samplers",
    {
        "tpe": "TPESampler",
        "random": "RandomSampler",
        "grid": "GridSampler",
        "brute_force": "BruteForceSampler",
        "cmaes": "CmaEsSampler",
        "gp": "GPSampler",
        "qmc": "QMCSampler",
        "nsgaii": "NSGAIISampler",
        "nsgaiii": "NSGAIIISampler",
        "partial_fixed": "PartialFixedSampler",
    },
)
PRUNERS = Family(
    "pruner",
    "optuna.pruners",
    {
        "median": "MedianPruner",
        "none": "NopPruner",
        "percentile": "PercentilePruner",
        "successive_halving": "SuccessiveHalvingPruner",
        "hyperband": "HyperbandPruner",
        "threshold": "ThresholdPruner",
        "patient": "PatientPruner",
        "wilcoxon": "WilcoxonPruner",
    },
)
CROSSOVERS = Family(
    "crossover",
    "optuna.samplers.nsgaii",
    {
        "uniform": "UniformCrossover",
        "blx_alpha": "BLXAlphaCrossover",
        "sbx": "SBXCrossover",
        "vsbx": "VSBXCrossover",
        "spx": "SPXCrossover",
        "undx": "UNDXCrossover",
    },
)
MUTATIONS = Family("mutation", "optuna.samplers.nsgaii", {"polynomial": "PolynomialMutation"})

_NESTED = {
    "BaseSampler": SAMPLERS,
    "BasePruner": PRUNERS,
    "BaseCrossover": CROSSOVERS,
    "BaseMutation": MUTATIONS,
}
_PACKAGES = {"cmaes": "cmaes", "gp": "scipy", "qmc": "scipy", "wilcoxon": "scipy"}


@dataclass(frozen=True)
class Builder:
    """Makes Optuna's objects for a study that already holds `trials_before` trials."""

    seed: int = 0
    trials_before: int = 0
    objectives: int = 1
    space: Space = field(default_factory=dict)

    def build(self, family: Family, algorithm: Algorithm) -> Any:
        from optuna.exceptions import ExperimentalWarning

        name, given = algorithm.name, algorithm.arguments
        package = _PACKAGES.get(name)
        if package and importlib.util.find_spec(package) is None:
            raise Mistake(f"{name} needs the {package} package; run: pip install {package}")
        if name == "cmaes" and self.objectives > 1:
            raise Mistake("cmaes takes one objective; for several, use tpe, gp or nsgaii")

        cls = getattr(importlib.import_module(family.module), family.classes[name])
        accepted = {
            key: parameter
            for key, parameter in inspect.signature(cls).parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        for key in given:
            if key not in accepted:
                raise Mistake(unknown(f"{name} argument", key, accepted))
        seed = self.seed if given.get("seed") is None else under(check_seed, given["seed"], "seed")
        own = Builder(seed, self.trials_before, self.objectives, self.space)
        if name == "grid":  # The driver walks the grid; this serves parameters outside it.
            return own.build(SAMPLERS, Algorithm(name="random"))

        arguments = {
            key: under(partial(own._argument, accepted[key]), value, key)
            for key, value in given.items()
        }
        if "seed" in accepted:
            arguments["seed"] = own._resumed_seed()
        own._add_defaults(name, arguments)
        for key, parameter in accepted.items():
            if parameter.default is parameter.empty and key not in arguments:
                raise Mistake(f"{name} needs {key}; write {{name: {name}, {key}: ...}}")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ExperimentalWarning)
                return cls(**arguments)
        except (ValueError, TypeError, AssertionError) as error:
            reason = " ".join(str(error).replace("`", "").split())
            raise Mistake(f"{name} refuses its arguments: {reason}") from None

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
        annotation = getattr(parameter.annotation, "__name__", str(parameter.annotation))
        kinds = {kind.partition("[")[0] for kind in annotation.split(" | ")}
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
        raise Mistake(
            "takes a Python object; create the study yourself and use freshsweep.optimize"
        )


def make_sampler(config: Config, seed: int, trials_before: int) -> Any:
    """The config's sampler, seeded so that a resumed sweep does not repeat its first draws."""
    builder = Builder(seed, trials_before, len(config.direction), config.space)
    return refusing(lambda: builder.build(SAMPLERS, config.sampler))


def make_pruner(config: Config) -> Any:
    return refusing(lambda: Builder().build(PRUNERS, config.pruner))
