"""The search space: parameters, their conditions, and the values that they can take."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator as Check
from pydantic import model_validator

from freshsweep.config import limits, scalars
from freshsweep.config.choices import Choice, choice, distinct_values, is_container, quoted
from freshsweep.config.mistakes import Mistake, shown, unknown
from freshsweep.config.other_spellings import entry_hint
from freshsweep.config.scalars import under
from freshsweep.config.strict_model import Model

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import BaseTrial

DOMAIN_KEYS = ("low", "high", "log", "step", "choices")
ENTRY_KEYS = (*DOMAIN_KEYS, "value", "when")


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
    if entry.keys() == {"value"}:
        return holds_parameters(entry["value"])
    nested = all(isinstance(value, Mapping | Parameter) for value in entry.values())
    return bool(entry) and nested and "when" not in entry


def holds_parameters(tree: object) -> bool:
    """It tells a parameter named `loss.value` from a constant `loss` that is a mapping."""
    if not isinstance(tree, Mapping):
        return isinstance(tree, Parameter)
    if tree.keys() <= {*DOMAIN_KEYS, "when"} and ("choices" in tree or {"low", "high"} <= {*tree}):
        return True
    return bool(tree) and all(map(holds_parameters, tree.values()))


class Parameter(Model):
    """A range or a list of choices. It is active while every condition in `when` holds.

    A constant, written {value: X}, is a parameter with one choice.
    """

    form: ClassVar[str] = "{low: ..., high: ...}, {choices: [...]} or {value: ...}"

    low: Annotated[int | float | None, Check(scalars.number)] = None
    high: Annotated[int | float | None, Check(scalars.number)] = None
    log: Annotated[bool, Check(scalars.switch)] = False
    step: Annotated[int | float | None, Check(scalars.number)] = None
    choices: Annotated[list[Any] | None, Check(distinct_values)] = None
    when: Annotated[dict[str, Any], Check(by_dotted_name)] = {}
    """For each parent, a list of its values. Before `check_space`, they are as written."""

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, entry: Any) -> Any:
        if hint := entry_hint(entry):
            raise Mistake(hint)
        if not isinstance(entry, Mapping):
            return entry
        for key in entry:
            if key not in ENTRY_KEYS:
                raise Mistake(unknown("key", key, ENTRY_KEYS))
        if "value" not in entry:
            return entry
        if other := next((key for key in DOMAIN_KEYS if entry.get(key) is not None), None):
            raise Mistake(f"has both value and {other}; keep one of the two")
        return {"choices": [under(choice, entry["value"], "value")], "when": entry.get("when")}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.choices is not None:
            if self.log or (self.low, self.high, self.step) != (None, None, None):
                raise Mistake("has both choices and a range; keep one of the two")
        elif self.low is None or self.high is None:
            raise Mistake("needs both low and high, or choices, or a value")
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

    @property
    def has_containers(self) -> bool:
        return any(map(is_container, self.choices or ()))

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

    def member(self, value: Choice) -> Any:
        """The parameter's own form of a value that it can take."""
        if self.choices is not None:
            if value in self.choices:
                return self.choices[self.choices.index(value)]
            options = ", ".join(map(quoted, self.choices[:10])) + ", ..." * (len(self.choices) > 10)
            raise Mistake(f"{quoted(value)} is not among the choices; use one of {options}")
        assert self.low is not None and self.high is not None
        number, count = scalars.number(value), self.count()
        if count is None and self.low <= number <= self.high:
            return float(number)
        if count is not None:
            index = round((_exact(number) - _exact(self.low)) / _exact(self.step or 1))
            if 0 <= index < count and self.is_among(number, [nearest := self.value_at(index)]):
                return nearest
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


def regrouped(space: Space, flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `by_dotted_name` for the parameters whose values are mappings."""
    whole: dict[str, Any] = {}
    pieces: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        prefixes = [name[:at] for at, mark in enumerate(name) if mark == "."]
        owners = [p for p in prefixes if p in space and space[p].has_containers and p not in flat]
        if owners and name not in space:
            pieces.setdefault(owners[-1], {})[name.removeprefix(f"{owners[-1]}.")] = value
        else:
            whole[name] = value
    for name, given in pieces.items():
        mappings = (one for one in space[name].choices or () if isinstance(one, dict))
        whole[name] = next((one for one in mappings if by_dotted_name(one) == given), given)
    return whole


def suggest_space(space: Space, trial: BaseTrial) -> None:
    """Suggest every active parameter, parents before those that depend on them."""
    params: dict[str, Any] = {}
    for name in parents_first(space):
        if is_active(space, name, params):
            params[name] = space[name].suggest(trial, name)
