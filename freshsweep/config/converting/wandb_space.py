"""W&B's parameters and their distributions, as entries of `space`."""

import math
from fractions import Fraction
from functools import partial
from typing import Any

from freshsweep.config import limits, scalars
from freshsweep.config.choices import quoted
from freshsweep.config.converting.draft import Draft, constant, mapping
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.scalars import listed, one_of, under

Entry = dict[str, Any]

_LOG_BOUNDS = ("log_uniform", "log_uniform_values", "inv_log_uniform", "inv_log_uniform_values")
_QUANTIZED = ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta")
_distribution = one_of(
    *("constant", "categorical", "int_uniform", "uniform", "normal", "log_normal", "beta"),
    *_LOG_BOUNDS,
    *(f"q_{name}" for name in _QUANTIZED),
    categorical_w_probabilities="categorical",
)
_DEVIATIONS = 2
_LOG_CHOICES = 24
_FINE_STEPS = 1000


class WandbSpace:
    def __init__(self, draft: Draft, *, is_grid: bool) -> None:
        self.paths: dict[str, tuple[str, ...]] = {}
        """For each parameter's name, the keys that it was nested under."""
        self._draft, self._is_grid = draft, is_grid

    def add(self, parameters: object, above: tuple[str, ...] = ()) -> None:
        if not (entries := mapping(parameters)):
            raise Mistake("is missing or empty; a sweep needs a parameter")
        for key, written in entries.items():
            rest, path = under(mapping, written, key), (*above, key)
            name = ".".join(path)
            if "parameters" in rest:
                under(partial(self.add, above=path), rest.pop("parameters"), key, "parameters")
            elif name in self.paths:
                raise Mistake(f"{shown(name)} is given twice; keep one of the two", key)
            else:
                self.paths[name] = path
                self._draft.space[name] = under(partial(self._entry, name), rest, key)
            self._draft.leave_out(rest, f"{name}.")

    def _entry(self, name: str, rest: Entry) -> Entry:
        """It takes the keys that it uses out of `rest`."""
        kind = under(
            scalars.optional(_distribution), rest.pop("distribution", None), "distribution"
        )
        has_range = {"min", "max"} <= rest.keys() and kind not in (None, "constant", "categorical")
        if rest.keys() & {"value", "values"} and not has_range:
            if kind not in (None, "constant", "categorical"):
                self._draft.assumed(name, f"it lists its values, so {kind} is passed over.")
            if "values" in rest:
                return self._categorical(name, rest)
            return constant(self._as_passed(name, [rest.pop("value")])[0])
        if kind in ("constant", "categorical") or not (kind or rest.keys() & {"min", "max"}):
            raise Mistake("needs value, values, min and max, or parameters")
        if kind in (None, "int_uniform"):
            return self._plain(name, *_bounds(rest), wants_integers=kind is not None)
        try:
            low, high, log = self._support(name, kind.removeprefix("q_"), rest)
        except OverflowError:
            fix = "this distribution takes logarithms; for plain bounds, use log_uniform_values"
            raise Mistake(f"its values are larger than a float can hold; {fix}") from None
        if not kind.startswith("q_"):
            return {"low": float(low), "high": float(high), **({"log": True} if log else {})}
        if (q := _number(rest, "q", 1)) <= 0:
            raise Mistake(f"must be above 0, not {q}", "q")
        return self._quantized(name, low, high, q, log)

    def _categorical(self, name: str, rest: Entry) -> Entry:
        if not (values := listed(rest.pop("values"))):
            raise Mistake("is empty; list a value or more", "values")
        if (weights := rest.pop("probabilities", None)) is not None:
            weights = [under(scalars.number, one, "probabilities") for one in listed(weights)]
            if len(weights) != len(values) or not any(weights):
                raise Mistake("needs one number for each value, and one above 0", "probabilities")
            values = [value for value, weight in zip(values, weights, strict=True) if weight]
            if len(set(weights)) > 1:
                problem = "all values are equally likely, and any with probability 0 is left out."
                self._draft.lost(f"{name}.probabilities", problem)
        return self._draft.choices(name, self._as_passed(name, values))

    def _as_passed(self, name: str, values: list[Any]) -> list[Any]:
        """W&B's server hands 1e6 on as 1000000, and a script's `type=int` may rely on that."""
        if any(type(value) is float for value in values) and all(map(_is_whole, values)):
            self._draft.assumed(name, "its values are whole, so they are integers, as W&B passes.")
            return list(map(int, values))
        return values

    def _plain(self, name: str, low: float, high: float, *, wants_integers: bool) -> Entry:
        if wants_integers:
            if not (_is_whole(low) and _is_whole(high)):
                raise Mistake("int_uniform needs whole numbers as min and max")
            return {"low": int(low), "high": int(high)}
        if isinstance(low, int) and isinstance(high, int):
            self._draft.assumed(name, f"integers, as in W&B, since {low} and {high} have no point.")
            return {"low": low, "high": high}
        return {"low": float(low), "high": float(high)}

    def _support(self, name: str, kind: str, rest: Entry) -> tuple[float, float, bool]:
        """The range that stands for a distribution, and whether it is logarithmic."""
        if kind in ("normal", "log_normal", "beta"):
            return self._around_the_mean(name, kind, rest)
        low, high = _bounds(rest)
        if kind in ("log_uniform", "inv_log_uniform"):
            low, high = (
                (_exp(low), _exp(high)) if kind == "log_uniform" else (_exp(-high), _exp(-low))
            )
            self._draft.assumed(
                name,
                f"min and max of {kind} are natural logarithms, so it runs from {low:g} to "
                f"{high:g}. If you meant the values themselves, write those.",
            )
        if kind in _LOG_BOUNDS and low <= 0:
            raise Mistake(f"a logarithmic range cannot start at {low}; raise min")
        return low, high, kind in _LOG_BOUNDS

    def _around_the_mean(self, name: str, kind: str, rest: Entry) -> tuple[float, float, bool]:
        if kind == "beta":
            a, b = _number(rest, "a", 1), _number(rest, "b", 1)
            if min(a, b) <= 0:
                raise Mistake("a and b must be above 0")
            if a == b == 1:
                return 0, 1, False
            mean, deviation = a / (a + b), math.sqrt(a * b / (a + b + 1)) / (a + b)
        else:
            mean, deviation = _number(rest, "mu", 0), _number(rest, "sigma", 1)
            if deviation < 0:
                raise Mistake("cannot be negative", "sigma")
        low, high = (_tidy(mean + side * _DEVIATIONS * deviation) for side in (-1, 1))
        if kind == "beta":
            low, high = max(0, low), min(1, high)
        if log := kind == "log_normal":
            low, high = _exp(low), _exp(high)
        self._draft.lost(
            name,
            f"there is no {kind} distribution. It is a {'logarithmic' if log else 'uniform'} range "
            f"from {low:g} to {high:g}, within {_DEVIATIONS} standard deviations of the mean.",
        )
        return low, high, log

    def _quantized(self, name: str, low: float, high: float, q: float, log: bool) -> Entry:
        """W&B draws a value, and rounds it to a multiple of q."""
        step, start, end = (Fraction(str(number)) for number in (q, low, high))
        if self._is_grid and not log:
            last = start + max(0, math.ceil((end - start) / step) - 1) * step
            self._draft.assumed(name, f"a W&B grid leaves max out, so it ends at {float(last):g}.")
            return _stepped(start, last, step)
        first = math.floor(start / step + Fraction(1, 2))
        final = max(first, math.ceil(end / step - Fraction(1, 2)))
        if not log:
            entry = _stepped(first * step, final * step, step)
            if (entry["low"], entry["high"]) != (low, high):
                ends = f"from {entry['low']} to {entry['high']}"
                self._draft.assumed(name, f"W&B rounds to multiples of {q}, so it runs {ends}.")
            return entry
        if q == 1 and first > 0:
            return {"low": first, "high": final, "log": True}
        if step.denominator > 1 and final - first > _FINE_STEPS:
            self._draft.lost(
                f"{name}.q", "a logarithmic range has no step; values are not rounded."
            )
            return {"low": float(low), "high": float(high), "log": True}
        inner = (low * (high / low) ** (i / _LOG_CHOICES) for i in range(1, _LOG_CHOICES))
        counts = sorted({first, final, *(round(value / q) for value in inner)})
        values = [(int if step.denominator == 1 else float)(count * step) for count in counts]
        self._draft.lost(
            f"{name}.q",
            f"a logarithmic range has no step. It is {len(values)} equally likely multiples of "
            f"{q}, spread over the logarithm: {quoted(values)}.",
        )
        return {"choices": values}


def _stepped(low: Fraction, high: Fraction, step: Fraction) -> Entry:
    kind = int if low.denominator == step.denominator == 1 else float
    return {"low": kind(low), "high": kind(high), "step": kind(step)}


def _bounds(rest: Entry) -> tuple[float, float]:
    low, high = _number(rest, "min"), _number(rest, "max")
    if low > high:
        raise Mistake(f"min {low} is above max {high}; swap them")
    return low, high


def _number(rest: Entry, key: str, default: float | None = None) -> float:
    if (value := rest.pop(key, default)) is None:
        raise Mistake(f"needs {key}")
    number: float = under(scalars.number, value, key)
    return number


def _is_whole(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= limits.MAX_INTEGER and value % 1 == 0


def _exp(power: float) -> float:
    return _tidy(math.exp(power))


def _tidy(number: float) -> float:
    return float(f"{number:.12g}")
