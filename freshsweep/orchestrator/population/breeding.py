"""A run's dealings with its population: what is refused, proposed, and said of it."""

import re
from collections.abc import Sequence

from optuna.trial import FrozenTrial

from freshsweep.config import Population
from freshsweep.errors import ConfigError
from freshsweep.model.lineage import changed
from freshsweep.model.record import TrialRecord
from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.population.mutation import Heredity, is_mutable
from freshsweep.orchestrator.population.pedigree import Pedigree
from freshsweep.orchestrator.population.selection import Selection
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.study.resume import NEW_STUDY
from freshsweep.storage import lookup, optuna_compat
from freshsweep.storage.format import KEY, RETRY_OF, SEGMENT, Segment, segment_of
from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.messages import Descent

_DOES_NOT_FIT = re.compile(r"size mismatch|(Missing|Unexpected) key\(s\) in state_dict")


def check_population(run: Run, keys: Population | None) -> None:
    """Before the run changes anything."""
    members = [one.member for one in map(segment_of, run.mirror.trials) if one]
    size = max((member + 1 for member in members if member is not None), default=0)
    if size > (keys.size if keys else 0):
        now = f"population.size is {keys.size}" if keys else "the key population is not set"
        raise ConfigError(f"This study holds a population of {size}, and {now}. {NEW_STUDY}")
    if keys and optuna_compat.is_exhaustive(run.study):
        raise ConfigError(
            f"population: {type(run.study.sampler).__name__} takes no trial that it has not"
            " chosen. Use another sampler, and enqueue the members that you want."
        )


class Breeding:
    """Its length is the number of segments that have no trial yet."""

    def __init__(self, run: Run, keys: Population) -> None:
        self._run, self._keys, self._trials = run, keys, run.mirror.trials
        self._pedigree = Pedigree(self._trials, keys.size, lookup.directions_of(run.study)[0])
        self._selection = Selection(keys, self._pedigree, run.seed, self._has_files)
        self._next: Segment | None = None
        self._is_decided = False

    def __len__(self) -> int:
        return self._current().left()

    def in_line(self) -> int:
        """How many members are between two segments."""
        return len(self._current().in_line())

    def needed(self) -> set[int]:
        """The finished trials whose files must stay."""
        waiting = (segment_of(one) for one in self._trials if not one.state.is_finished())
        retried = (one.parent for one in waiting if one and one.member is None)
        return self._current().needed() | self._pedigree.with_ancestors(retried)

    def next(self) -> Segment | None:
        """None while all members run, wait, or are done."""
        selection = self._current()
        if not self._is_decided:
            self._next, self._is_decided = selection.next(), True
        return self._next

    def created(self, number: int) -> None:
        self._pedigree.add(self._trials[number])
        self._is_decided = False
        if self._pedigree.segments[number].mutates:
            self._check_mutate()

    def vacancies(self) -> int:
        """The members that have no first trial, nor an enqueued one to take."""
        return len(self._unfounded()) - len(self._enqueued())

    def found(self) -> None:
        """Enqueued trials become members, as far as there is room."""
        members, enqueued = self._unfounded(), self._enqueued()
        for member, trial in zip(members, enqueued, strict=False):
            stored = Segment(member, 0)._asdict()
            self._run.mirror.set_trial_system_attr(optuna_compat.trial_id(trial), SEGMENT, stored)
            self.created(trial.number)
        if others := enqueued[len(members) :]:
            self._run.note(
                f"The population is full, so {len(others):,} enqueued trial(s) run outside it,"
                " once and from an empty folder. Raise population.size to make room for members."
            )

    def finished(self, record: TrialRecord) -> None:
        if record.generation is None:
            return
        if record.outcome == "complete" and not self._has_files(record.number):
            self._run.warn_once(
                f"Trial {record.number} has left no file in its folder, so its training cannot be"
                " continued. Each trial of a population must load the checkpoint in"
                " freshsweep.trial_dir() or {trial_dir} if there is one, and save it there.",
                topic="no checkpoint",
            )
        if record.parent is None or not _DOES_NOT_FIT.search(record.error or ""):
            return
        if names := changed(self._trials[record.parent].params, record.params):
            self._run.warn_once(
                f"Trial {record.number} cannot load the checkpoint of trial {record.parent}, after"
                f" a mutation of {', '.join(names)}. List in population.mutate only the parameters"
                " that leave the model's shape alone.",
                topic="shape",
            )

    def _current(self) -> Selection:
        self._is_decided &= not self._pedigree.refresh()
        return self._selection

    def _has_files(self, number: int) -> bool:
        return TrialFiles(self._run.folder, number).has_files()

    def _unfounded(self) -> list[int]:
        return [m for m in self._current().in_line() if self._pedigree.reached[m] == 0]

    def _enqueued(self) -> list[FrozenTrial]:
        waiting = (self._trials[number] for number in sorted(self._run.mirror.waiting))
        return [one for one in waiting if not one.system_attrs.keys() & {KEY, RETRY_OF, SEGMENT}]

    def _check_mutate(self) -> None:
        spans = self._run.mirror.distributions
        for name in (name for name in self._keys.mutate or () if name not in spans):
            known = ", ".join(sorted(spans)) or "none"
            self._run.warn_once(
                f'population.mutate names "{name}", which no trial has had. They have: {known}.',
                topic=f"mutate {name}",
            )
        if self._keys.mutate is None and not any(is_mutable(self._keys, *o) for o in spans.items()):
            self._run.warn_once(
                "No parameter is a numeric range, so nothing is mutated. To mutate choices, list"
                " them in population.mutate."
            )


def heredity_of(
    trials: Sequence[FrozenTrial], number: int, keys: Population | None, sweep_seed: int
) -> Heredity | None:
    """None unless the trial has a parent."""
    if (segment := segment_of(trials[number])) is None or segment.parent is None:
        return None
    seed = derive_seed(sweep_seed, "mutation", number)
    return Heredity(trials[segment.parent].params, keys if segment.mutates else None, seed)


def descent_of(trials: Sequence[FrozenTrial], number: int) -> Descent | None:
    """None outside a population."""
    if (segment := segment_of(trials[number])) is None:
        return None
    params = {} if segment.parent is None else trials[segment.parent].params
    numbers = {name: value for name, value in params.items() if type(value) in (int, float)}
    return Descent(segment.parent, segment.has_files, numbers)
