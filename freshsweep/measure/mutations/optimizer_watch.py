"""Seeing a trial load its optimizers, build their schedulers, step and save."""

from __future__ import annotations

import functools
import os
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, ClassVar

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from freshsweep.measure.mutations.remedy import mutation_findings
from freshsweep.measure.mutations.restoration import Group, Restoration, numbers_of
from freshsweep.measure.mutations.schedulers import SeenScheduler
from freshsweep.measure.mutations.suspects import Suspects
from freshsweep.measure.mutations.undone import Framework, Loader
from freshsweep.model.record import Finding
from freshsweep.system.doubts import Doubts
from freshsweep.system.user_code import is_user_file

_UNCHECKED = "Trials are not checked for mutations that a checkpoint undoes"
_FRAMEWORKS: dict[str, Framework] = {
    "lightning.pytorch.trainer.": "lightning",
    "pytorch_lightning.trainer.": "lightning",
    "transformers.trainer.": "transformers",
    "accelerate.checkpointing.": "accelerate",
}


class OptimizerWatch:
    """For one trial. `params` gives its parameters so far, and `parents` are its parent's."""

    active: ClassVar[OptimizerWatch | None] = None

    def __init__(
        self,
        parents: Mapping[str, float],
        params: Callable[[], Mapping[str, object]],
        doubts: Doubts,
    ) -> None:
        self._parents = parents
        self._params = params
        self._doubts = doubts
        self._undo = ExitStack()
        self._has_failed = False
        self._loads: list[Restoration] = []
        self._latest: dict[int, Restoration] = {}
        self._schedulers: list[SeenScheduler] = []

    def start(self) -> None:
        if self._parents:
            self._guarded(self._attach)

    def stop(self) -> list[Finding]:
        if OptimizerWatch.active is not self:
            return []
        OptimizerWatch.active = None
        loads, self._loads, self._latest = self._loads, [], {}
        with self._doubts.on_failure(_UNCHECKED):
            self._undo.close()
            if not self._has_failed:
                suspects = Suspects(self._parents, self._params())
                return list(mutation_findings([load.verdict() for load in loads], suspects))
        return []

    def _guarded(self, act: Callable[..., None], *details: object) -> None:
        """After a failure, what was seen before it may be out of date, so nothing is reported."""
        try:
            if not self._has_failed:
                act(*details)
        except Exception as error:
            self._has_failed = True
            self._doubts.add(_UNCHECKED, error)

    def _attach(self) -> None:
        known = self._params()
        if all(name in known and known[name] == old for name, old in self._parents.items()):
            return
        from torch._dynamo.eval_frame import skip_code

        # Called from eager code inside a compiled region, they would be compiled as frames.
        for function in (_tell, _after_step, _before_save):
            skip_code(function.__code__)
        self.tell: Callable[..., None] = torch.compiler.disable(self._guarded)
        OptimizerWatch.active = self
        # Unlike `load_state_dict`, which calls it, this also serves unpickling, and libraries'
        # optimizers that load in their own way. Whoever wraps `load_state_dict` never meets it.
        self._wrap(Optimizer, "__setstate__", _telling_of_loads)
        self._wrap(LRScheduler, "__init__", _telling_of_schedulers)
        self._wrap(ReduceLROnPlateau, "__init__", _telling_of_schedulers)

    def _wrap(self, owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
        original = vars(owner)[name]
        wrapper = functools.wraps(original)(wrap(original))

        def unwrap() -> None:
            if vars(owner).get(name) is wrapper:  # Otherwise the user's patch stays, for the audit.
                setattr(owner, name, original)

        setattr(owner, name, wrapper)
        self._undo.callback(unwrap)

    def _latest_of(self, optimizer: Optimizer) -> Restoration | None:
        load = self._latest.get(id(optimizer))
        return load if load and load.optimizer() is optimizer else None

    def _schedulers_of(self, optimizer: Optimizer) -> list[SeenScheduler]:
        return [seen for seen in self._schedulers if seen.drives(optimizer)]

    def loaded(self, optimizer: Optimizer, before: list[Group] | None) -> None:
        if not vars(optimizer).get("param_groups"):  # A wrapper, whose inner optimizer tells.
            return
        built = None if before is None else numbers_of(before)
        earlier = self._latest_of(optimizer)
        if earlier is None:
            self._undo.callback(optimizer.register_step_post_hook(_after_step).remove)
            self._undo.callback(optimizer.register_state_dict_pre_hook(_before_save).remove)
        elif before and not earlier.is_empty and built == numbers_of(optimizer.param_groups):
            earlier.carry_over(before, optimizer.param_groups)
            return
        elif not earlier.has_trained:
            self._loads.remove(earlier)
            built = built if earlier.is_empty else earlier.built
        is_late = any(load.has_trained for load in self._loads)
        load = self._latest[id(optimizer)] = Restoration(optimizer, built, _loader(), is_late)
        self._loads.append(load)

    def scheduled(self, scheduler: LRScheduler) -> None:
        others = [seen for seen in self._schedulers if seen.alive() is not None]
        self._schedulers = [*others, SeenScheduler(scheduler)]

    def stepped(self, optimizer: Optimizer) -> None:
        if (load := self._latest_of(optimizer)) and load.wants_step():
            load.stepped(optimizer.param_groups, self._schedulers_of(optimizer))

    def saved(self, optimizer: Optimizer) -> None:
        if load := self._latest_of(optimizer):
            load.saved(optimizer.param_groups, self._schedulers_of(optimizer))


def _tell(event: str, *details: object) -> None:
    if not torch.compiler.is_dynamo_compiling() and (watch := OptimizerWatch.active):
        watch.tell(getattr(watch, event), *details)


def _after_step(optimizer: Optimizer, args: object, kwargs: object) -> None:
    _tell("stepped", optimizer)


def _before_save(optimizer: Optimizer) -> None:
    _tell("saved", optimizer)


def _telling_of_loads(original: Callable[..., None]) -> Callable[..., None]:
    def set_state(self: Optimizer, *args: object, **kwargs: object) -> None:
        before = vars(self).get("param_groups")
        original(self, *args, **kwargs)
        _tell("loaded", self, before)

    return set_state


def _telling_of_schedulers(original: Callable[..., None]) -> Callable[..., None]:
    def build(self: LRScheduler, *args: object, **kwargs: object) -> None:
        original(self, *args, **kwargs)
        _tell("scheduled", self)

    return build


def _loader() -> Loader:
    """The user's innermost line outside their own overrides, and the framework that it calls."""
    framework = None
    for frame, line in traceback.walk_stack(None):
        code, module = frame.f_code, f"{frame.f_globals.get('__name__')}."
        is_override = code.co_name in ("load_state_dict", "__setstate__")
        if is_user_file(code.co_filename) and not is_override:
            return Loader(f"{os.path.basename(code.co_filename)}:{line}", framework)
        found = (name for prefix, name in _FRAMEWORKS.items() if module.startswith(prefix))
        framework = next(found, framework)
    return Loader(None, framework)
