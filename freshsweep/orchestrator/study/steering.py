"""Keeping samplers away from what ran out of memory, is forbidden, or was stopped.

Such a trial is stored as PRUNED, and may lack the parameters that it did not live to ask for.
Most samplers learn from COMPLETE trials only, so while one samples, it is shown a stand-in.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseGASampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.skipping.points import drawn
from freshsweep.orchestrator.skipping.risk_budget import HOPELESS
from freshsweep.storage import optuna_compat
from freshsweep.storage.format import AVOIDED, USER_PREFIX, WARM_START, TrialEntry, trial_entry
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.replica import copied

_RANDOM_START = 10
Draw = Callable[[Mapping[str, Any], str, BaseDistribution], Any]


class Steering:
    def __init__(self, study: optuna.Study, mirror: Mirror) -> None:
        self._study, self._mirror = study, mirror
        # These two kinds learn enough from what is stored, and remember trials by their numbers.
        is_own = optuna_compat.is_exhaustive(study) or isinstance(study.sampler, BaseGASampler)
        self._view = None if is_own else self._with_stand_ins
        self._signs = [1 if way == StudyDirection.MINIMIZE else -1 for way in study.directions]
        self._worst = [-math.inf for _ in self._signs]
        self._common: dict[str, BaseDistribution] = {}
        """The parameters that every complete trial has."""
        self._example: FrozenTrial | None = None
        self._stand_ins: dict[int, FrozenTrial | None] = {}
        """By number. None where it has yet to be made."""
        self._is_tpe = isinstance(study.sampler, TPESampler)
        self._complete = 0
        for trial in mirror.trials:
            self.finished(trial)

    def finished(self, trial: FrozenTrial) -> None:
        was_stopped = trial.user_attrs.get(f"{USER_PREFIX}outcome") == "stopped"
        is_avoided = was_stopped or optuna_compat.violates(trial, AVOIDED)
        if trial.state == TrialState.PRUNED and is_avoided:
            self._stand_ins[trial.number] = None
        elif trial.state == TrialState.COMPLETE:
            before, own = (self._worst, self._common), trial.distributions
            losses = [sign * value for sign, value in zip(self._signs, trial.values, strict=False)]
            finite = [loss if math.isfinite(loss) else -math.inf for loss in losses]
            self._worst = list(map(max, self._worst, finite))
            known = (self._common if self._example else own).items()
            self._common = {n: one for n, one in known if one is own.get(n) or one == own.get(n)}
            self._example, self._complete = trial, self._complete + 1
            if before != (self._worst, self._common) or self._complete == _RANDOM_START:
                self._stand_ins = dict.fromkeys(self._stand_ins)

    @contextmanager
    def sampling(self) -> Iterator[None]:
        optuna_compat.forget_trials(self._study)  # Other trials have moved on.
        try:
            with self._mirror.seen_through(self._view if self._stand_ins else None):
                yield
        finally:
            optuna_compat.forget_trials(self._study)

    def _with_stand_ins(self, trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
        shown = list(trials)
        for number, made in self._stand_ins.items():
            shown[number] = self._stand_ins[number] = made or self._stand_in(trials[number])
        return shown

    def _stand_in(self, trial: FrozenTrial) -> FrozenTrial:
        stand_in = copied(trial, ("params", "distributions"))
        entry = trial_entry(trial)
        if entry and self._is_hidden(entry):
            stand_in.state = TrialState.FAIL
            return stand_in
        if self._is_tpe and entry and entry.outcome == "oom":  # It does best with that as it is.
            return trial
        for name in sorted(self._common.keys() - trial.params.keys()):
            stand_in.distributions[name] = distribution = self._common[name]
            stand_in.params[name] = drawn(distribution, derive_seed(0, name, trial.number))
        is_whole = self._common.items() <= stand_in.distributions.items()
        if self._example and is_whole and not self._is_tpe and -math.inf not in self._worst:
            stand_in.state = TrialState.COMPLETE
            stand_in.values = [s * w for s, w in zip(self._signs, self._worst, strict=True)]
            optuna_compat.copy_constraints(self._example, stand_in)
        return stand_in

    def _is_hidden(self, entry: TrialEntry) -> bool:
        """Skipped trials must not use up a sampler's random start. Nor should one that may well
        have fitted push it off the edge, where the best trials often are."""
        is_doubtful = entry.skipped_by == "skip_oom" and (entry.oom_chance or 0) <= HOPELESS
        return is_doubtful or (entry.skipped_by is not None and self._complete < _RANDOM_START)


class SteeredTrial(optuna.Trial):
    def __init__(
        self, study: optuna.Study, trial_id: int, steering: Steering, draw: Draw | None
    ) -> None:
        """With `draw`, the sampler is not asked."""
        self.steering, self.draw = steering, draw
        with steering.sampling():
            super().__init__(study, trial_id)


def _suggest(trial: Any, name: str, distribution: BaseDistribution) -> Any:
    known = optuna_compat.known_of(trial)
    warm = known.system_attrs.get(WARM_START, {})
    if name not in known.params:
        if name in warm and optuna_compat.holds(distribution, warm[name]):
            optuna_compat.offer(trial, name, optuna_compat.own_form(distribution, warm[name]))
        elif trial.draw:
            optuna_compat.offer(trial, name, trial.draw(known.params, name, distribution))
    with trial.steering.sampling():
        return optuna_compat.suggest_as_optuna_does(trial, name, distribution)


optuna_compat.redirect_suggestions(SteeredTrial, _suggest)
