"""How a config names a sampler or a pruner: Optuna's by a short name, anyone's by its class."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import model_serializer

from freshsweep.config import scalars
from freshsweep.config.locations import names_code
from freshsweep.config.mistakes import Mistake, shown, unknown
from freshsweep.config.scalars import under
from freshsweep.config.strict_model import Model

USE_OPTIMIZE = "create the study yourself and use freshsweep.optimize"


class Algorithm(Model):
    """A sampler or a pruner: its short name or its `module:Class`, and the given arguments."""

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
    aliases: Mapping[str, str] = field(default_factory=dict)

    def read(self, value: object) -> Algorithm:
        """From a name or {name: ..., <arguments>}. This does not import Optuna."""
        written = value.written() if isinstance(value, Algorithm) else value
        written = {"name": written} if isinstance(written, str) else written
        if not isinstance(written, Mapping):
            raise Mistake(f"expected a name or {{name: ..., <arguments>}}, not {shown(value)}")
        arguments = scalars.settle(written)
        name, example = arguments.pop("name", None), next(iter(self.classes))
        if name is None and "_target_" in arguments:
            raise Mistake(
                f"_target_ is Hydra's key; write {{name: {example}}} or "
                "{name: package.module:Class}. `freshsweep convert` translates a whole Hydra file"
            )
        if not isinstance(name, str):
            raise Mistake(f"needs a name beside its arguments, such as name: {example}")
        name = self._known_name(name.strip())
        if ":" in name:
            for key, argument in arguments.items():
                under(_check_storable, argument, key)
        return Algorithm.model_validate({"name": name, "arguments": arguments})

    def _known_name(self, name: str) -> str:
        own = re.sub(rf"^{re.escape(self.module)}[.:]", "", name)
        spellings = {**self.aliases, **{full: short for short, full in self.classes.items()}}
        for spelling, short in spellings.items():
            if self._folded(own) in (self._folded(spelling), self._folded(short)):
                return short
        if names_code(name):
            return name
        if "." in name or ":" in name:
            raise Mistake(
                f"{shown(name)} names no class; write package.module:Class or file.py:Class"
            )
        raise Mistake(unknown(self.kind, name, [*self.classes, *self.aliases]))

    def _folded(self, name: str) -> str:
        return re.sub(r"[\s_-]", "", name.lower()).removesuffix(self.kind)


def _check_storable(argument: object) -> None:
    try:
        json.dumps(argument)
    except TypeError:
        raise Mistake(f"is a Python object; {USE_OPTIMIZE}") from None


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
    aliases={"asha": "successive_halving"},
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
