"""Lists and mappings as choices. Every storage keeps them as JSON, but Optuna expects scalars."""

import copy
import functools
import warnings
from typing import Any

from optuna.samplers import BruteForceSampler
from optuna.trial import FrozenTrial

from freshsweep.config.choices import hashable, is_container
from freshsweep.storage.optuna_compat import needed_for


def quiet_about_containers() -> None:
    """Optuna warns of each such choice whenever it makes a distribution, or reads one."""
    warnings.filterwarnings("ignore", r"(?s)Choices for a categorical .* type (list|dict|tuple)\.$")


@functools.cache
@needed_for("sample lists and mappings")
def teach_samplers() -> None:
    """Two places in Optuna's samplers fail on them. For scalars, both stay as they are."""
    from optuna.samplers.nsgaii import _crossover

    populate = BruteForceSampler._populate_tree
    cross = _crossover._inlined_categorical_uniform_crossover

    def populate_tree(tree: Any, trials: list[FrozenTrial], params: dict[str, Any]) -> None:
        populate(tree, list(map(_hashable_trial, trials)), _hashable_params(params))

    def crossover(*args: Any, **kwargs: Any) -> Any:
        return cross(*args, **kwargs).tolist()  # Lists of one length have become an array's axis.

    BruteForceSampler._populate_tree = staticmethod(populate_tree)  # type: ignore[method-assign]
    _crossover._inlined_categorical_uniform_crossover = crossover


def _hashable_params(params: dict[str, Any]) -> dict[str, Any]:
    return {name: hashable(value) for name, value in params.items()}


def _hashable_trial(trial: FrozenTrial) -> FrozenTrial:
    twin = copy.copy(trial)
    twin.params, twin.distributions = _hashable_params(trial.params), dict(trial.distributions)
    for name, distribution in trial.distributions.items():
        if any(map(is_container, choices := getattr(distribution, "choices", ()))):
            twin.distributions[name] = copy.copy(distribution)
            vars(twin.distributions[name])["choices"] = hashable(choices)
    return twin
