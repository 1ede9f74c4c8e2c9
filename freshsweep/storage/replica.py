"""A held study's trials in memory, and what the database does not have of them yet."""

import copy
import time
from collections.abc import Iterable, Sequence

from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from freshsweep.errors import Halted
from freshsweep.storage import far_steps, optuna_compat
from freshsweep.storage.format import KEY
from freshsweep.storage.held import HeldStudy
from freshsweep.storage.writers import Change

_LOOKING_SHARE = 0.05
_LONGEST_UNSEEN_S = 5.0


class Replica:
    """Each write makes a new version of a trial. A finished one in the database always wins."""

    def __init__(self, held: HeldStudy) -> None:
        self.trials: list[FrozenTrial] = []
        self.numbers: dict[int, int] = {}
        """By id."""
        self.waiting: set[int] = set()
        """Trial numbers."""
        self.distributions: dict[str, BaseDistribution] = {}
        """The latest of each parameter."""
        self._held = held
        self._unfinished: set[int] = set()
        """Trial ids."""
        self._stored: dict[int, FrozenTrial] = {}
        """What the database has of each trial that has changed since, but for its steps."""
        self._new_steps: dict[int, dict[int, float]] = {}
        self._unshared_steps: set[int] = set()
        """The trials whose steps nobody outside has got, so that one more needs no copy."""
        self._next_look = 0.0
        self.catch_up()

    def catch_up(self) -> None:
        for trial in self._held.patiently(lambda: self._held.stored_from(len(self.trials))):
            self.put(trial)

    def put(self, trial: FrozenTrial) -> None:
        """A trial as the database has it."""
        self.numbers[optuna_compat.trial_id(trial)] = trial.number
        self.trials[trial.number : trial.number + 1] = [trial]
        self.distributions |= trial.distributions
        self._stored.pop(trial.number, None)
        self._new_steps.pop(trial.number, None)
        self._unshared_steps.discard(trial.number)
        self.index(trial)

    def index(self, trial: FrozenTrial) -> None:
        """After a change of its state."""
        note = self.waiting.add if trial.state == TrialState.WAITING else self.waiting.discard
        note(trial.number)
        note = self._unfinished.discard if trial.state.is_finished() else self._unfinished.add
        note(optuna_compat.trial_id(trial))

    def edit(self, number: int, *tables: str) -> FrozenTrial:
        self._stored.setdefault(number, self.trials[number])
        self.trials[number] = copied(self.trials[number], tables)
        return self.trials[number]

    def add_step(self, number: int, step: int, value: float) -> None:
        tables = () if number in self._unshared_steps else ("intermediate_values",)
        self.edit(number, *tables).intermediate_values[step] = value
        self._unshared_steps.add(number)
        self._new_steps.setdefault(number, {})[step] = value

    def hand_out(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        if self._unshared_steps:
            self._unshared_steps.difference_update(trial.number for trial in trials)
        return trials

    def flush(self) -> None:
        if not self._stored:
            return
        changes = [self._change(number) for number in self._stored]
        try:
            found_finished = self._held.patiently(lambda: self._held.writer.save(changes))
            for stored in self._read(found_finished):
                if not _ends_alike(stored, self.trials[stored.number]):  # Or it is our own write.
                    self.put(stored)
        except Halted:
            self.forget_unsaved()
            raise
        self._stored.clear()
        self._new_steps.clear()

    def forget_unsaved(self) -> None:
        """For a run that cannot write any more, so that it shows what the database has."""
        # A write that failed, or that we stopped waiting for, may have been made all the same.
        unsure = [self.trials[n] for n in self._stored if self.trials[n].state.is_finished()]
        for number, stored in list(self._stored.items()):
            unsaved, trial = self._new_steps.get(number, {}), copy.copy(stored)
            steps = stored.intermediate_values.items()
            trial.intermediate_values = {s: value for s, value in steps if s not in unsaved}
            self.put(trial)
        found: list[FrozenTrial] = []
        if ids := [optuna_compat.trial_id(trial) for trial in unsure]:
            self._held.briefly(lambda: found.extend(map(self._held.stored, ids)))
        for trial in list(found):
            self.put(trial)

    def notice_finished(self) -> None:
        """Take over the trials that another program has finished. A costly look is made rarely."""
        if not self._unfinished or (began := time.monotonic()) < self._next_look:
            return
        ids = set(self._unfinished)
        self.reread(self._held.patiently(lambda: self._held.writer.finished_among(ids)))
        self._next_look = began + min(
            (time.monotonic() - began) / _LOOKING_SHARE, _LONGEST_UNSEEN_S
        )

    def reread(self, trial_ids: Iterable[int]) -> None:
        for trial in self._read(trial_ids):
            self.put(trial)

    def _read(self, trial_ids: Iterable[int]) -> list[FrozenTrial]:
        ids = list(trial_ids)
        return self._held.patiently(lambda: list(map(self._held.stored, ids))) if ids else []

    def _change(self, number: int) -> Change:
        old, new = copy.copy(self._stored[number]), copy.copy(self.trials[number])
        old.intermediate_values, new.intermediate_values = {}, dict(self._new_steps.get(number, {}))
        return old, far_steps.for_storing(new, self._held.capacity.last_step)


def copied(trial: FrozenTrial, tables: Sequence[str]) -> FrozenTrial:
    trial = copy.copy(trial)
    for table in tables:
        setattr(trial, table, dict(getattr(trial, table)))
    return trial


def _ends_alike(one: FrozenTrial, other: FrozenTrial) -> bool:
    ends = [(t.state, t.values, t.system_attrs.get(KEY)) for t in (one, other)]
    return ends[0] == ends[1]
