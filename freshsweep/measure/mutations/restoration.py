"""One load of an optimizer: what it overwrote, and whether the training went on with that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import ref

import torch
from torch.optim import Optimizer

from freshsweep.measure.mutations.schedulers import SeenScheduler, as_number
from freshsweep.measure.mutations.undone import Loader, Overwrite, Schedule, Verdict, same

Group = dict[str, Any]
Field = tuple[int, str, int | None]
"""A group, a key, and a place in a tuple."""

_STEPS_PER_LOOK = 50  # After as many steps, each of which is looked at.


def numbers_of(groups: Sequence[Group]) -> dict[Field, float]:
    found: dict[Field, float] = {}
    for index, group in enumerate(groups):
        for key, value in group.items():
            if key not in ("params", "param_names"):
                items = enumerate(value) if isinstance(value, tuple | list) else [(None, value)]
                for element, item in items:
                    if (number := as_number(item)) is not None:
                        found[index, key, element] = number
    return found


def _overwrites(built: dict[Field, float] | None, loaded: dict[Field, float]) -> list[Overwrite]:
    found = []
    for (group, key, element), value in loaded.items():
        start, rate = (group, "initial_lr", None), (group, "lr", None)
        is_one_cycle = {(group, "max_lr", None), (group, "min_lr", None), start} <= loaded.keys()
        if key == "initial_lr" or (is_one_cycle and key in ("lr", "min_lr")):
            continue  # `lr` stands for the first, and `max_lr` for the others.
        before = None if built is None else built.get((group, key, element))
        if key == "lr":
            value = loaded.get(start, value)
            before = None if built is None else built.get(start, before)
        elif key == "max_lr" and is_one_cycle and built and before is None:
            before = built.get(rate)  # OneCycleLR is built after the load.
        if built is None or not (before is None or same(before, value)):
            decays = key == "lr" and start not in loaded
            found.append(Overwrite(key, before, value, group, element, may_have_decayed=decays))
    return found


@dataclass
class _Followed:
    """Tells an assignment from no assignment, even of an equal value, by the object's identity."""

    overwrite: Overwrite
    held: object = None
    version: int | None = None
    is_lasting: bool = False
    began_untouched: bool = False
    was_set_by_hand: bool = False

    def read(self, groups: Sequence[Group]) -> object:
        index, element = self.overwrite.group or 0, self.overwrite.element
        value = groups[index].get(self.overwrite.key) if index < len(groups) else None
        if element is None:
            return value
        return value[element] if isinstance(value, tuple | list) and element < len(value) else None

    def hold(self, groups: Sequence[Group]) -> None:
        self.held = self.read(groups)
        self.version = _version(self.held)

    def is_untouched(self, groups: Sequence[Group]) -> bool:
        return self.read(groups) is self.held and _version(self.held) == self.version


def _version(value: object) -> int | None:
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else None


class Restoration:
    """It holds neither the optimizer nor its parameters.

    Steps decide. A compiled step cannot be seen, and reading a tensor would make each step wait for
    the GPU, so in those cases the optimizer's state decides as it is saved.
    """

    def __init__(
        self, optimizer: Optimizer, built: dict[Field, float] | None, loader: Loader, is_late: bool
    ) -> None:
        groups = optimizer.param_groups
        self.optimizer = ref(optimizer)
        self.built = built
        self.has_trained = False
        self._steps = 0
        self._followed = [_Followed(one) for one in _overwrites(built, numbers_of(groups))]
        self._of_schedulers: list[Overwrite] = []
        self._weights = _weights_version(groups)
        self._verdict = Verdict(loader, (), (), len(groups), "none", is_late)
        for one in self._followed:
            one.hold(groups)
            if one.overwrite.key == "lr" and same(as_number(one.held), one.overwrite.built):
                one.held = None  # The user has mended the checkpoint's rate before loading it.

    @property
    def is_empty(self) -> bool:
        return not self._followed

    def carry_over(self, before: Sequence[Group], after: Sequence[Group]) -> None:
        """A load that changes no number, as in Accelerate's `prepare`, still makes new objects."""
        for one in self._followed:
            if one.is_untouched(before):
                one.hold(after)

    def wants_step(self) -> bool:
        self._steps += 1
        return self._steps <= _STEPS_PER_LOOK or self._steps % _STEPS_PER_LOOK == 0

    def stepped(self, groups: Sequence[Group], schedulers: list[SeenScheduler]) -> None:
        self._note(groups, schedulers)
        for one in self._followed:
            if self._steps == 1:
                one.began_untouched = one.is_untouched(groups)
            if not isinstance(one.read(groups), torch.Tensor):
                self._judge(one, groups, schedulers)

    def saved(self, groups: Sequence[Group], schedulers: list[SeenScheduler]) -> None:
        if self._steps or _weights_version(groups) != self._weights:
            self._note(groups, schedulers)
            for one in self._followed:
                if not self._steps or isinstance(one.read(groups), torch.Tensor):
                    self._judge(one, groups, schedulers)

    def verdict(self) -> Verdict:
        own = self._of_schedulers
        return replace(
            self._verdict,
            overwrites=(*(one.overwrite for one in self._followed), *own),
            lasting=(*(one.overwrite for one in self._followed if one.is_lasting), *own),
        )

    def _note(self, groups: Sequence[Group], schedulers: list[SeenScheduler]) -> None:
        self.has_trained = True
        for seen in schedulers:
            seen.look()
        self._of_schedulers = [one for seen in schedulers for one in seen.overwrites()]
        bases = sum(not seen.is_plateau for seen in schedulers)
        schedule: Schedule = "several" if bases > 1 else "one" if bases else "none"
        if schedule == "none" and (schedulers or "initial_lr" in groups[0]):
            schedule = "baseless"
        if schedule != self._verdict.schedule:
            self._verdict = replace(self._verdict, schedule=schedule)

    def _judge(
        self, one: _Followed, groups: Sequence[Group], schedulers: list[SeenScheduler]
    ) -> None:
        is_untouched = one.is_untouched(groups)
        if one.overwrite.key != "lr" or not schedulers:
            one.is_lasting = is_untouched
        elif (rate := as_number(one.read(groups))) is None:
            one.is_lasting = False
        elif not any(seen.is_at_floor(rate) for seen in schedulers):
            one.is_lasting = _schedule_keeps(one, rate, is_untouched, schedulers)


def _schedule_keeps(
    one: _Followed, rate: float, is_untouched: bool, schedulers: list[SeenScheduler]
) -> bool:
    """Whether the rate in use still descends from the checkpoint's."""
    group = one.overwrite.group or 0
    makers = [seen for seen in schedulers if same(seen.last_rate(group), rate)]
    # A loaded scheduler remembers its last rate. If that differs, the checkpoint was edited.
    if is_untouched and (makers or not any(seen.has_run() for seen in schedulers)):
        return True
    if not makers:
        one.was_set_by_hand = True
        return False
    if same(rate, one.overwrite.built):  # The old course may pass through the new value.
        one.was_set_by_hand |= not one.began_untouched
    maker = makers[-1]
    has_old_base = same(maker.base_rate(group), one.overwrite.loaded)
    if maker.starts_from_base:
        return has_old_base
    if maker.is_chainable and maker.is_on_course(group, rate):
        # SequentialLR starts each part from its base, whatever was set by hand before.
        return has_old_base and (len(schedulers) > 1 or not one.was_set_by_hand)
    is_chain = all(seen.is_chainable for seen in schedulers)
    return is_chain and one.began_untouched and not one.was_set_by_hand


def _weights_version(groups: Sequence[Group]) -> int:
    return sum(_version(weight) or 0 for group in groups for weight in group["params"])
