"""Where a scheduler's next rate comes from. None of the user's code is run to find that out."""

import inspect
import math
from numbers import Real
from typing import Any
from weakref import ref

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from freshsweep.measure.mutations.undone import Overwrite, same

_NOT_SETTINGS = {"last_epoch", "base_lr"}


def as_number(value: object) -> float | None:
    """For a tensor on a GPU, this waits for the GPU."""
    if isinstance(value, float):
        return float(value)
    if isinstance(value, torch.Tensor):
        return float(value.item()) if value.numel() == 1 and not value.is_meta else None
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else None


def _of_group(values: object, group: int) -> float | None:
    is_there = isinstance(values, list | tuple) and group < len(values)
    return as_number(values[group]) if is_there else None  # type: ignore[index]


def _is_torchs(method: object) -> bool:
    return getattr(method, "__module__", None) == LRScheduler.__module__


class SeenScheduler:
    """One that the trial has just built. It is held weakly."""

    def __init__(self, scheduler: LRScheduler) -> None:
        self.alive = ref(scheduler)
        kind = type(scheduler)
        names = getattr(getattr(kind.get_lr, "__code__", None), "co_names", ())
        self.is_plateau = isinstance(scheduler, ReduceLROnPlateau)
        self.starts_from_base = "base_lrs" in names and "optimizer" not in names
        """It computes each rate from `base_lrs`, whatever the optimizer holds."""
        self.is_chainable = (
            _is_torchs(kind.get_lr)
            and _is_torchs(kind.step)
            and not (self.starts_from_base or isinstance(scheduler, OneCycleLR))
        )
        """It computes each rate from the one before."""
        arguments = inspect.signature(kind.__init__).parameters.keys() - _NOT_SETTINGS
        self._kept = [name for name in vars(scheduler) if {name, name[:-1]} & arguments]
        self._built = self._settings()
        self._course: list[object] | None = None

    @property
    def _state(self) -> dict[str, Any]:
        return getattr(self.alive(), "__dict__", {})

    def drives(self, optimizer: Optimizer) -> bool:
        """Also through a framework's wrapper, which shares the optimizer's groups."""
        groups = getattr(self._state.get("optimizer"), "param_groups", None)
        return groups is optimizer.param_groups

    def has_run(self) -> bool:
        """In this trial, or before the checkpoint that it was loaded from."""
        return (as_number(self._state.get("last_epoch")) or 0) > 0

    def last_rate(self, group: int) -> float | None:
        return _of_group(self._state.get("_last_lr"), group)

    def base_rate(self, group: int) -> float | None:
        return _of_group(self._state.get("base_lrs"), group)

    def look(self) -> None:
        """Before the questions about one step, which are asked for each group."""
        self._course = None

    def is_on_course(self, group: int, rate: float) -> bool:
        """Whether a chain of rates that began at `base_lrs` would be at `rate` now."""
        if self._course is None:
            formula = getattr(type(self.alive()), "_get_closed_form_lr", None)
            self._course = formula(self.alive()) if formula and _is_torchs(formula) else []
        expected = _of_group(self._course, group)
        return expected is not None and math.isclose(expected, rate, rel_tol=1e-4)

    def is_at_floor(self, rate: float) -> bool:
        """There, every base gives the same rate."""
        floor = as_number(self._state.get("eta_min")) or 0.0
        return math.isclose(rate, floor, rel_tol=1e-4, abs_tol=1e-15)

    def overwrites(self) -> list[Overwrite]:
        """Its own arguments, such as `gamma`, that are no longer as it was built."""
        return [
            Overwrite(key, self._built[key, group], now, group, is_schedulers=True)
            for (key, group), now in self._settings().items()
            if (key, group) in self._built and not same(self._built[key, group], now)
        ]

    def _settings(self) -> dict[tuple[str, int | None], float]:
        found: dict[tuple[str, int | None], float] = {}
        for key in self._kept:
            value = self._state.get(key)
            for group, item in enumerate(value) if isinstance(value, list) else [(None, value)]:
                if isinstance(item, int | float) and not isinstance(item, bool):
                    found[key, group] = item
        return found
