"""The trial, study and storage that an objective sees. They forward to the driver."""

import abc
import copy
import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from freshsweep.config.choices import hashable, is_container
from freshsweep.config.named_code import unpickled
from freshsweep.storage import optuna_compat
from freshsweep.storage.optuna_compat.containers import quiet_about_containers
from freshsweep.trials.context import refuse_mapping
from freshsweep.trials.link import LINK
from freshsweep.trials.named_numbers import checked_step
from freshsweep.wire import calls
from freshsweep.wire.messages import Task
from freshsweep.wire.plan import Plan

_REPLACED: list[object] = []
"""Held, so that no finalizer closes what the driver still uses."""


class ForwardingStorage(BaseStorage):
    """Every public method of `BaseStorage` runs on the driver's storage."""


def _forward(method: str) -> Callable[..., Any]:
    def forwarded(self: BaseStorage, *args: object, **kwargs: object) -> Any:
        if method.endswith("_user_attr"):
            args, kwargs = _converted((args, kwargs), LINK.moved.back)
        return LINK.call(calls.UseStorage(method, args, kwargs))

    return forwarded


for _method in vars(BaseStorage):
    if _method.startswith(("get_", "set_", "create_", "delete_")):
        setattr(ForwardingStorage, _method, _forward(_method))
abc.update_abstractmethods(ForwardingStorage)  # type: ignore[type-abstract]


class ForwardingStudy(optuna.Study):
    def __init__(self, plan: Plan) -> None:
        ways = [StudyDirection[name.upper()] for name in plan.directions]
        storage = ForwardingStorage()  # type: ignore[abstract]
        optuna_compat.set_up_study(self, plan.study_name, plan.study_id, ways, storage)
        self.judged = 0 if len(ways) == 1 else plan.settings.prune_by
        """The objective whose reports the pruner judges, if any."""

    @classmethod
    def in_place_of(cls, study: Any, plan: Plan) -> "ForwardingStudy":
        """In a fork of the driver, whose code may hold the study or its storage anywhere."""
        storage: Any = optuna_compat.storage_of(study)
        _REPLACED.append((dict(vars(study)), dict(vars(storage))))
        vars(storage).clear()
        del study.sampler, study.pruner
        study.__class__, storage.__class__ = cls, ForwardingStorage
        cls.__init__(study, plan)
        return cast(ForwardingStudy, study)

    def __getattr__(self, name: str) -> Any:
        if name in ("sampler", "pruner"):  # Copies: sampling and pruning happen in the driver.
            packed: calls.Packed = LINK.call(calls.ReadAttribute("study", name))
            return unpickled(packed.payload, packed.origins)
        raise AttributeError(f"'Study' object has no attribute {name!r}")

    def stop(self) -> None:
        LINK.call(calls.StopStudy())


class ForwardingTrial(optuna.Trial):
    study: ForwardingStudy

    def __init__(self, study: ForwardingStudy, task: Task) -> None:
        frozen: FrozenTrial = pickle.loads(task.trial)
        frozen.intermediate_values = {}  # A retry may report an earlier attempt's steps again.
        optuna_compat.set_up_trial(self, study, frozen)
        self.given_choices = {
            name: distribution.choices
            for name, distribution in frozen.distributions.items()
            if isinstance(distribution, CategoricalDistribution)
        }
        """Of the parameters that it had before it started, which are those of `space`."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        """A choice may be a path in a node's copy of the project."""
        choices = _converted(list(choices), LINK.moved.back) if LINK.moved.places else choices
        if not any(map(is_container, self.given_choices.get(name, ()))):
            return _for_the_node(super().suggest_categorical(name, choices))
        with warnings.catch_warnings():
            quiet_about_containers()
            return _for_the_node(super().suggest_categorical(name, choices))

    @property
    def params(self) -> dict[str, Any]:
        return dict(_for_the_node(super().params))

    @property
    def relative_params(self) -> dict[str, Any]:
        return dict(LINK.call(calls.ReadAttribute("trial", "relative_params")))

    @property
    def relative_search_space(self) -> dict[str, BaseDistribution] | None:  # type: ignore[override]
        space = LINK.call(calls.ReadAttribute("trial", "relative_search_space"))
        return None if space is None else dict(space)

    def report(self, value: float, step: int) -> None:
        self._need_one_objective("report")
        refuse_mapping(value, "trial.report(metrics[{!r}], step)")
        try:
            value, step = float(value), int(step)
        except (TypeError, ValueError):
            given = f"{type(value).__name__} and {type(step).__name__}"
            raise TypeError(f"Trial.report takes a float and an int, not {given}.") from None
        self.send_report(calls.ReportStep(value, checked_step(step), LINK.gauge.read()))
        LINK.rest()

    def send_report(self, report: calls.ReportStep) -> None:
        """Also one whose step repeats: the driver counts it, and takes its memory."""
        reported, step = optuna_compat.known_of(self).intermediate_values, report.step
        is_repeated = step in reported
        reported.setdefault(step, report.value)
        LINK.call(report)
        if is_repeated:
            warnings.warn(f"Step {step} is already reported; this value is ignored.", stacklevel=3)

    def send_metrics(self, metrics: dict[str, float], step: int | None) -> None:
        LINK.call(calls.LogMetrics(metrics, step, LINK.gauge.read()))

    def should_prune(self) -> bool:
        self._need_one_objective("should_prune")
        return bool(LINK.call(calls.ShouldPrune()))

    def set_user_attr(self, key: str, value: Any) -> None:
        LINK.call(calls.SetUserAttr(key, _converted(value, LINK.moved.back)))
        optuna_compat.known_of(self).user_attrs[key] = value

    def _need_one_objective(self, method: str) -> None:
        if self.study.judged is None:
            raise NotImplementedError(
                f"Optuna has no Trial.{method} for several objectives. Set prune_by to the index"
                " of the one that the pruner is to judge."
            )


def _ask_the_driver(trial: Any, name: str, distribution: BaseDistribution) -> Any:
    known = optuna_compat.known_of(trial)
    given = trial.given_choices.get(name)
    if known.distributions.get(name) == distribution:
        pass
    elif given and all(_as_asked(distribution, choice) for choice in given):
        known.distributions[name] = distribution  # As for an enqueued value: nothing is at odds.
    elif given and len(given) == 1:
        raise ValueError(
            f'The space fixes "{name}" at {given[0]!r}, which the objective\'s {distribution}'
            " cannot give. Change one of the two."
        )
    else:
        known.params[name] = LINK.call(calls.Suggest(name, distribution))
        known.distributions.setdefault(name, distribution)
    value = known.params[name]
    if is_container(value) and given and given != getattr(distribution, "choices", given):
        [value, *_] = _as_asked(distribution, value)
    return copy.deepcopy(value) if is_container(value) else value


def _as_asked(distribution: BaseDistribution, value: Any) -> list[Any]:
    """The value as this suggestion would give it, such as a tuple for a list; or nothing."""
    if isinstance(distribution, CategoricalDistribution):
        return [choice for choice in distribution.choices if hashable(choice) == hashable(value)]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return []
    return [] if isinstance(distribution, IntDistribution) and value % 1 else [value]


optuna_compat.redirect_suggestions(ForwardingTrial, _ask_the_driver)


def _for_the_node(value: Any) -> Any:
    return _converted(value, LINK.moved.there) if LINK.moved.places else value


def _converted(value: Any, translate: Callable[[str], str]) -> Any:
    """With its paths translated. A tensor leaves the GPU, or the driver would start CUDA."""
    if type(value) is str:
        return translate(value)
    if type(value) is dict:
        return {key: _converted(item, translate) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_converted(item, translate) for item in value)
    if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
        return value.detach().cpu()
    return value
