"""The sweeper's `params`, which Hydra's own parser reads, and its older `search_space`."""

import itertools
import math
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from freshsweep.config import limits, scalars
from freshsweep.config.converting.draft import Draft, constant, literal, mapping
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.scalars import listed, one_of, under
from freshsweep.config.spelling import hydra_text

Entry = dict[str, Any]


class HydraSpace:
    def __init__(self, draft: Draft, path: Path, *, is_grid: bool) -> None:
        self.fixed: list[str] = []
        """Overrides that no parameter can stand for, as arguments of the command."""
        self._draft, self._path, self._is_grid = draft, path, is_grid

    def add_params(self, params: object) -> None:
        for name, written in mapping(params).items():
            under(partial(self._add_param, name), written, name)

    def add_search_space(self, space: object) -> None:
        for name, written in mapping(space).items():
            under(partial(self._add_typed, name), written, name)

    def _add_typed(self, name: str, written: object) -> None:
        if "${" in str(rest := mapping(written)):
            self._ask_for(name, "it refers to a value that is not in this file")
            return
        self._draft.space[name] = self._typed(name, rest)
        self._draft.leave_out((key for key in rest if rest[key]), f"{name}.")

    def _add_param(self, name: str, written: object) -> None:
        if isinstance(written, dict):
            if "type" not in written:
                raise Mistake(
                    "expected a sweep such as interval(0, 1) or choice(a, b), not keys with "
                    "values; give a nested parameter a dotted name"
                )
            self._draft.assumed(name, "it has a type, so it is read as an entry of search_space.")
            self._add_typed(name, written)
            return
        if isinstance(written, list):
            self._draft.assumed(name, "the list is one value; to try each item, make it choices.")
        text = written if isinstance(written, str) else hydra_text(written)
        if name.startswith("~"):
            self.fixed.append(literal(name if written in (None, "") else f"{name}={text}"))
            return
        if written is None:
            self._draft.assumed(name, "it has no value, so it is null.")
        try:
            override = _parsed(f"{name}={text}")
        except Mistake:
            if "${" not in text:
                raise
            override = None
        if "${" not in text and override:
            if entry := self._entry(name, override):
                self._draft.space[name] = entry
        elif override and not override.is_sweep_override():
            self.fixed.append(literal(f"{name}={text}"))
        else:
            self._ask_for(name, f"{shown(text)} refers to a value that is not in this file")

    def _ask_for(self, name: str, reason: str) -> None:
        self._draft.to_do(name, f"{reason}. It is left out; add it to space.")

    def _entry(self, name: str, override: Any) -> Entry | None:
        from hydra.core.override_parser import types

        match sweep := override.value():
            case types.IntervalSweep():
                return {"low": sweep.start, "high": sweep.end} | self._scale(name, sweep.tags)
            case types.RangeSweep():
                self._leave_tags(name, sweep.tags)
                return self._range(name, sweep)
            case types.ChoiceSweep():
                self._leave_tags(name, sweep.tags)
                return self._draft.choices(name, _unquoted(sweep.list))
            case types.Glob():
                return self._options(name, override.key_or_group, sweep)
        return constant(_unquoted(sweep))

    def _scale(self, name: str, tags: set[str]) -> Entry:
        self._leave_tags(name, tags - {"log"})
        return {"log": True} if "log" in tags else {}

    def _leave_tags(self, name: str, tags: set[str]) -> None:
        for tag in sorted(tags):
            self._draft.lost(name, f"the tag {shown(tag)}, which the sweeper passes over too.")

    def _range(self, name: str, sweep: Any) -> Entry:
        written = [scalars.number(bound) for bound in (sweep.start, sweep.stop, sweep.step)]
        kind = int if all(isinstance(bound, int) for bound in written) else float
        start, stop, step = (Fraction(str(bound)) for bound in written)
        if step == 0 or (steps := (stop - start) / step) < 0:
            raise Mistake("the range is empty; check its bounds and its step")
        if getattr(sweep, "transformers", None):  # Hydra 1.4 casts a range lazily.
            values = list(itertools.islice(sweep.range(), limits.MAX_VALUES))
            return self._draft.choices(name, values)
        if steps.denominator == 1 and steps and (self._is_grid or sweep.shuffle):
            steps -= 1
            self._draft.assumed(name, f"range leaves out {written[1]}, as it does here in Hydra.")
        elif steps.denominator == 1:
            self._draft.assumed(
                name, f"range includes {written[1]}, as in the sweeper 1.2; from 1.4 it does not."
            )
        low, high = sorted([start, start + math.floor(steps) * step])
        entry = {"low": kind(low), "high": kind(high), "step": kind(abs(step))}
        return {
            key: n for key, n in entry.items() if not (key == "step" and kind is int and n == 1)
        }

    def _options(self, name: str, group: str, pattern: Any) -> Entry | None:
        for folder in self._path.parents[:3]:
            if options := pattern.filter(sorted(f.stem for f in (folder / group).glob("*.yaml"))):
                self._draft.assumed(name, f"glob stands for the files now in {folder / group}.")
                return {"choices": options}
        self._ask_for(name, f"no file for its glob is found in a folder {group} near this file")
        return None

    def _typed(self, name: str, rest: Entry) -> Entry:
        """It takes the keys that it uses out of `rest`."""
        kind = under(one_of("int", "float", "categorical"), rest.pop("type", None), "type")
        if kind == "categorical":
            if not (choices := rest.pop("choices", None)):
                raise Mistake("needs choices")
            # The sweeper writes each into an override as it is, so "[64,64]" is a list to Hydra.
            return self._draft.choices(name, map(_as_overridden, listed(choices)))
        cast = int if kind == "int" else float
        entry = {k: cast(under(scalars.number, rest.pop(k, None), k)) for k in ("low", "high")}
        if under(scalars.switch, rest.pop("log", None) or False, "log"):
            return entry | {"log": True}
        if (step := rest.pop("step", None)) is not None:
            entry["step"] = cast(under(scalars.number, step, "step"))
        return entry


def _parsed(override: str) -> Any:
    try:
        from hydra.core.override_parser.overrides_parser import OverridesParser
        from hydra.errors import HydraException
    except ImportError:
        raise Mistake("reading it needs Hydra; run: pip install hydra-core") from None
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except (HydraException, RecursionError) as error:
        reason = " ".join(str(error).partition("\nSee http")[0].split())
        raise Mistake(f"Hydra cannot read it: {shown(reason)}") from None


def _as_overridden(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    override = _parsed(f"key={value}")
    return value if override.is_sweep_override() else _unquoted(override.value())


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unquoted, value))
    if isinstance(value, dict):
        return {str(_unquoted(key)): _unquoted(item) for key, item in value.items()}
    return getattr(value, "text", value)
