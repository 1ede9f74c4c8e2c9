"""The search space: parameters, their conditions, and the values that they can take."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator as Check
from pydantic import model_validator

from freshsweep.config import limits, scalars
from freshsweep.config.mistakes import Mistake, shown, unknown
from freshsweep.config.scalars import Scalar, listed, under
from freshsweep.config.strict_model import Model

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import BaseTrial


def distinct_values(value: object) -> list[Scalar]:
    """A list of choices. Optuna finds a choice by ==, so 1, 1.0 and true are the same one."""
    if not isinstance(value, list | tuple | range) or not value:
        raise Mistake("expected a list of one value or more, such as [16, 32]")
    seen: dict[Scalar, Scalar] = {}
    for index, item in enumerate(value):
        choice = under(scalars.scalar, item, index)
        if choice in seen:
            raise Mistake(f"{shown(choice)} repeats {shown(seen[choice])}; keep one of the two")
        seen[choice] = choice
    return list(seen)


def by_dotted_name(
    tree: object, is_group: Callable[[Mapping[Any, Any]], bool] = bool
) -> dict[str, Any]:
    """{model: {lr: x}}, which is how TOML reads model.lr, as {"model.lr": x}."""
    if not isinstance(tree, Mapping):
        raise Mistake(f"expected parameter names with values, not {shown(tree)}")
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if not isinstance(key, str) or not key.strip() or not key.isprintable():
            raise Mistake(f"{shown(key)} cannot be a parameter's name; use printable text")
        members = {key: value}
        if isinstance(value, Mapping) and is_group(value):
            members = {f"{key}.{name}": v for name, v in by_dotted_name(value, is_group).items()}
        if repeated := members.keys() & flat.keys():
            raise Mistake(f"repeated key {shown(min(repeated))}; keep one of the two")
        flat |= members
    return flat


def flat_space(tree: object) -> dict[str, Any]:
    """The space's entries by full name, less those set to null."""
    entries = by_dotted_name(tree, _is_group)
    return {name: entry for name, entry in entries.items() if entry is not None}


def _is_group(entry: Mapping[Any, Any]) -> bool:
    nested = all(isinstance(value, Mapping | Parameter) for value in entry.values())
    return bool(entry) and nested and "when" not in entry


def _conditions(value: object) -> dict[str, list[Scalar]]:
    return {
        parent: under(distinct_values, listed(wanted), parent)
        for parent, wanted in by_dotted_name(value).items()
    }


class Parameter(Model):
    """A range or a list of choices. It is active while every condition in `when` holds."""

    form: ClassVar[str] = "{low: ..., high: ...} or {choices: [...]}"

    low: Annotated[int | float | None, Check(scalars.number)] = None
    high: Annotated[int | float | None, Check(scalars.number)] = None
    log: Annotated[bool, Check(scalars.switch)] = False
    step: Annotated[int | float | None, Check(scalars.number)] = None
    choices: Annotated[list[Scalar] | None, Check(distinct_values)] = None
    when: Annotated[dict[str, list[Scalar]], Check(_conditions)] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.choices is not None:
            if self.log or (self.low, self.high, self.step) != (None, None, None):
                raise Mistake("has both choices and a range; keep one of the two")
        elif self.low is None or self.high is None:
            raise Mistake("needs both low and high, or choices")
        elif self.low > self.high:
            raise Mistake(
                f"the range is empty: low {self.low} is above high {self.high}; swap them"
            )
        elif not math.isfinite(self.high - self.low):
            raise Mistake("the range is wider than a float can hold; narrow it")
        elif self.log and self.low <= 0:
            raise Mistake(f"a log range cannot start at {self.low}; raise low above 0, or drop log")
        elif self.step is not None and self.step <= 0:
            raise Mistake(f"must be above 0, not {self.step}", "step")
        elif self.log and self.step is not None and not (self.is_integer and self.step == 1):
            raise Mistake("has both log and step; keep one, or list the values as choices")
        elif (self.count() or 0) > 2 * limits.MAX_INTEGER + 1:
            raise Mistake("is too small for the range; remove it", "step")
        return self

    @property
    def is_integer(self) -> bool:
        bounds = (self.low, self.high, 1 if self.step is None else self.step)
        return all(isinstance(bound, int) for bound in bounds)

    def count(self) -> int | None:
        """How many values there are; None for a continuous range."""
        if self.choices is not None:
            return len(self.choices)
        if self.step is None and not self.is_integer:
            return 1 if self.low == self.high else None
        return (_exact(self.high) - _exact(self.low)) // _exact(self.step or 1) + 1

    def value_at(self, index: int) -> Any:
        """One of the `count()` values. Steps add up in decimal: 0.3, not 0.30000000000000004."""
        if self.choices is not None:
            return self.choices[index]
        value = _exact(self.low) + index * _exact(self.step or 1)
        return int(value) if self.is_integer else float(value)

    def member(self, value: Scalar) -> Scalar:
        """The parameter's own form of a value that it can take."""
        if self.choices is not None:
            if value in self.choices:
                return self.choices[self.choices.index(value)]
            options = ", ".join(map(shown, self.choices[:10])) + ", ..." * (len(self.choices) > 10)
            raise Mistake(f"{shown(value)} is not among the choices; use one of {options}")
        assert self.low is not None and self.high is not None
        number, count = scalars.number(value), self.count()
        if count is None and self.low <= number <= self.high:
            return float(number)
        if count is not None:
            index = round((_exact(number) - _exact(self.low)) / _exact(self.step or 1))
            if 0 <= index < count and self.is_among(number, [nearest := self.value_at(index)]):
                return scalars.scalar(nearest)
        steps = "" if count is None else f" in steps of {self.step or 1}"
        raise Mistake(f"{number} is not in the range; use {self.low} to {self.high}{steps}")

    def is_among(self, value: Any, values: Sequence[Any]) -> bool:
        """Like `in`, but a sampler's rounding of a stepped float does not matter."""
        if self.step is None or self.is_integer:
            return value in values
        return any(abs(value - other) <= self.step * 1e-8 for other in values)

    def distribution(self) -> BaseDistribution:
        from optuna import distributions

        if self.choices is not None:
            return distributions.CategoricalDistribution(self.choices)
        if self.is_integer:
            return distributions.IntDistribution(**self._range())
        return distributions.FloatDistribution(**self._range())

    def suggest(self, trial: BaseTrial, name: str) -> Any:
        if self.choices is not None:
            return trial.suggest_categorical(name, self.choices)
        if self.is_integer:
            return trial.suggest_int(name, **self._range())
        return trial.suggest_float(name, **self._range())

    def _range(self) -> dict[str, Any]:
        # Optuna also lowers high to the last step, but warns about it in every trial.
        count = self.count()
        high = self.high if count is None else self.value_at(count - 1)
        step = self.step or (1 if self.is_integer else None)
        return {"low": self.low, "high": high, "log": self.log, "step": step}


Space = Mapping[str, Parameter]


def _exact(number: float | None) -> Fraction:
    return Fraction(str(number))


def parents_first(space: Space) -> list[str]:
    """The names as written, except that each comes after those in its `when`."""
    order: dict[str, None] = {}
    for start in space:
        stack = [start]
        while stack:
            waiting = [parent for parent in space[stack[-1]].when if parent not in order]
            if not waiting:
                order[stack.pop()] = None
            elif waiting[0] in stack:
                problem = f"the conditions form a cycle through {waiting[0]}; remove one"
                raise Mistake(problem, stack[-1], "when")
            else:
                stack.append(waiting[0])
    return list(order)


def is_active(space: Space, name: str, params: Mapping[str, Any]) -> bool:
    return all(
        parent in params and space[parent].is_among(params[parent], wanted)
        for parent, wanted in space[name].when.items()
    )


def suggest_space(space: Space, trial: BaseTrial) -> None:
    """Suggest every active parameter, parents before those that depend on them."""
    params: dict[str, Any] = {}
    for name in parents_first(space):
        if is_active(space, name, params):
            params[name] = space[name].suggest(trial, name)


def check_space(space: dict[str, Parameter]) -> dict[str, Parameter]:
    """The space, with each condition's values in its parent's own form."""
    if len(space) > limits.MAX_PARAMETERS:
        raise Mistake(f"more than {limits.MAX_PARAMETERS:,} parameters, which is the limit")
    space = {
        name: parameter.model_copy(update={"when": _checked_when(space, name)})
        if parameter.when
        else parameter
        for name, parameter in space.items()
    }
    _check_reachable(space)
    return space


def _checked_when(space: Space, name: str) -> dict[str, list[Scalar]]:
    when = {}
    for parent, wanted in space[name].when.items():
        if parent not in space:
            others = [other for other in space if other != name]
            raise Mistake(unknown("parameter", parent, others), name, "when")
        if space[parent].count() is None:
            problem = (
                f"{parent} is continuous, so it never equals a value; give it a step or choices"
            )
            raise Mistake(problem, name, "when")
        when[parent] = [under(space[parent].member, v, name, "when", parent) for v in wanted]
    return when


def _check_reachable(space: Space) -> None:
    """Refuse a parameter whose conditions contradict those of its parents."""
    needs: dict[str, dict[str, set[Scalar]]] = {}
    for name in parents_first(space):
        need = needs[name] = {parent: set(values) for parent, values in space[name].when.items()}
        for parent in space[name].when:
            for ancestor, values in needs[parent].items():
                need[ancestor] = need[ancestor] & values if ancestor in need else values
                if not need[ancestor]:
                    raise Mistake(
                        f"can never hold: {parent} is active only for other values of {ancestor}; "
                        "change one of the conditions",
                        name,
                        "when",
                    )


def check_point(space: Space, point: Mapping[str, Scalar], *, closed: bool) -> dict[str, Scalar]:
    """Check a set of values against the space. Unless it is `closed`, other names pass."""
    checked = dict(point)
    for name, value in point.items():
        if name in space:
            checked[name] = under(space[name].member, value, name)
        elif closed:
            raise Mistake(unknown("parameter", name, space))
    for name in (name for name in checked if name in space):
        for parent, wanted in space[name].when.items():
            if parent in checked and checked[parent] not in wanted:
                raise Mistake(
                    f"is inactive when {parent} is {shown(point[parent])}; remove it", name
                )
    return checked
