"""Signs that a population is not training as its user thinks. Each is said once."""

import re

from freshsweep.config import Population
from freshsweep.model.lineage import changed
from freshsweep.model.record import TrialRecord
from freshsweep.orchestrator.population.mutation import is_mutable
from freshsweep.orchestrator.run import Run
from freshsweep.storage.format import has_left_files, segment_of

_DOES_NOT_FIT = re.compile(r"size mismatch|(Missing|Unexpected) key\(s\) in state_dict")


class Symptoms:
    def __init__(self, run: Run, keys: Population) -> None:
        self._keys, self._mirror = keys, run.mirror
        self._trials, self._warn = run.mirror.trials, run.warn_once
        self._has_moved = False
        """Whether a member that went on unchanged has reached another value."""
        self._stood_still = 0

    def finished(self, record: TrialRecord) -> None:
        if (segment := segment_of(self._trials[record.number])) is None:
            return
        if record.outcome == "complete" and not has_left_files(self._trials[record.number]):
            self._warn(
                f"Trial {record.number} has left no file in its folder, so its training cannot be"
                " continued. Each trial of a population must load the checkpoint in"
                " freshsweep.trial_dir() or {trial_dir} if there is one, and save it there.",
                topic="no checkpoint",
            )
        if segment.parent is None:
            if segment.generation:
                self._warn(
                    f"Trial {record.number} has started anew in generation {segment.generation},"
                    " since there was no checkpoint to continue from.",
                    topic="anew",
                )
        elif segment.mutation:
            self._check_mutate()
            self._check_shape(record, segment.parent)
        elif segment.generation == 1 and record.outcome == "complete":
            self._check_progress(record, segment.parent)

    def _check_mutate(self) -> None:
        spans, keys = self._mirror.distributions, self._keys
        for name in (name for name in keys.mutate or () if name not in spans):
            known = ", ".join(sorted(spans)) or "none"
            self._warn(
                f'population.mutate names "{name}", which no trial has had. They have: {known}.',
                topic=f"mutate {name}",
            )
        if keys.mutate is None and not any(is_mutable(keys, *one) for one in spans.items()):
            self._warn(
                "No parameter is a numeric range, so nothing is mutated. To mutate choices, list"
                " them in population.mutate."
            )

    def _check_shape(self, record: TrialRecord, parent: int) -> None:
        names = changed(self._trials[parent].params, record.params)
        if names and _DOES_NOT_FIT.search(record.error or ""):
            self._warn(
                f"Trial {record.number} cannot load the checkpoint of trial {parent}, after a"
                f" mutation of {', '.join(names)}. List in population.mutate only the parameters"
                " that leave the model's shape alone.",
                topic="shape",
            )

    def _check_progress(self, record: TrialRecord, parent: int) -> None:
        """Later on, equal values may only mean that the training has converged."""
        stands_still = record.values == self._trials[parent].values
        self._has_moved |= not stands_still
        self._stood_still += stands_still and has_left_files(self._trials[parent])
        if 2 * self._stood_still >= self._keys.size and not self._has_moved:
            self._warn(
                "The members that went on have exactly the values of their first segment. Check"
                " that a segment loads its checkpoint, and then trains further: a total number of"
                " epochs must grow, as a command's {3*segments} does."
            )
