"""Proposing a trial: one that waits in the study is taken up, or else a new one is sampled."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import optuna
from optuna.exceptions import ExperimentalWarning, UpdateFinishedTrialError
from optuna.trial import TrialState

from freshsweep.config import Parameter, Settings, suggest_space
from freshsweep.errors import FreshsweepError, Halted
from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.foresight import Foresight
from freshsweep.orchestrator.population.breeding import Breeding
from freshsweep.orchestrator.population.mutation import ChildParameters
from freshsweep.orchestrator.state import ActiveTrial, Screening
from freshsweep.orchestrator.study import segments
from freshsweep.orchestrator.study.grid_points import Grid
from freshsweep.orchestrator.study.steering import Draw, SteeredTrial
from freshsweep.storage import optuna_compat
from freshsweep.storage.format import KEY, RETRY_OF, TrialEntry, own_entry, segment_of
from freshsweep.storage.mirror import Mirror, running_trial
from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.plan import Plan


class Proposals:
    def __init__(
        self,
        study: optuna.Study,
        mirror: Mirror,
        plan: Plan,
        space: Mapping[str, Parameter],
        grid: Grid | None,
        foresight: Foresight,
        breeding: Breeding | None = None,
    ) -> None:
        self._gate, self._steering = foresight.gate, foresight.steering
        self._is_exhaustive = grid is not None or optuna_compat.is_exhaustive(study)
        self._study = study
        self._mirror = mirror
        self._plan = plan
        self._space = space
        self._grid = grid
        self.breeding = breeding

    def has_next(self) -> bool:
        if self._mirror.waiting:
            return True
        if self.breeding is not None:
            return self.breeding.next() is not None and self._gate.dead_end() is None
        if self._grid is not None:
            return len(self._grid) > 0
        if self._is_exhaustive:
            return not optuna_compat.sampler_is_spent(self._study, self._mirror.trials)
        return self._gate.dead_end() is None

    def dead_end(self) -> str | None:
        """Why there is no next trial, unless that is because a grid has been walked."""
        is_walked = self._is_exhaustive and self.breeding is None
        return None if is_walked or self.has_next() else self._gate.dead_end()

    def next(self, waiting: int | None = None) -> ActiveTrial:
        """`Study.ask`, except that a new trial is ours from its first moment in the database.

        The trial numbered `waiting` goes ahead of the others that wait.
        """
        mirror = self._mirror
        if mirror.beating:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ExperimentalWarning)
                optuna.storages.fail_stale_trials(self._study)
        with mirror.turn:
            trial_id, number, entry = self._claim(waiting)
        try:
            mirror.keep_alive(trial_id)
            trial = SteeredTrial(self._study, trial_id, self._steering, self._draw_for(number))
            self._suggest_space(trial)
        except BaseException:
            with suppress(UpdateFinishedTrialError):
                mirror.set_trial_state_values(trial_id, TrialState.WAITING)
            raise
        if not entry.history:
            TrialFiles(self._plan.dir, number).set_aside()
        attrs = mirror.trials[number].system_attrs
        is_given = self._is_exhaustive or "fixed_params" in attrs
        goes_on = isinstance(trial.draw, ChildParameters) and not trial.draw.chance
        screening = Screening(number, is_given, RETRY_OF in attrs or goes_on)
        descent = segments.descent_of(mirror.trials, number)
        return ActiveTrial(number, trial, entry, screening, descent=descent)

    def _draw_for(self, number: int) -> Draw | None:
        trials, plan = self._mirror.trials, self._plan
        if (segment := segment_of(trials[number])) and segment.parent is not None:
            params, seed = trials[segment.parent].params, derive_seed(plan.seed, "mutation", number)
            return ChildParameters(params, plan.settings.population, seed, segment.mutation)
        if self._is_exhaustive or not self._gate.overrules_sampler:
            return None
        closed, seed = self._gate.closed, derive_seed(self._plan.seed, "draw", number)
        return lambda known, name, span: closed.draw(known, name, span, derive_seed(seed, name, 0))

    def _claim(self, preferred: int | None) -> tuple[int, int, TrialEntry]:
        mirror = self._mirror
        if mirror.waiting:
            waiting = mirror.trials[min(mirror.waiting & {preferred} or mirror.waiting)]
            trial_id = optuna_compat.trial_id(waiting)
            mirror.set_trial_state_values(trial_id, TrialState.RUNNING)
            entry = own_entry(waiting)
        else:
            trial_id = self._create()
            entry = None  # Another program may have taken the number that we expected.
        number = mirror.get_trial(trial_id).number
        entry = entry or self._new_entry(number)
        mirror.set_trial_system_attr(trial_id, KEY, entry.stored())
        return trial_id, number, entry

    def _create(self) -> int:
        mirror = self._mirror
        attrs: dict[str, Any] = {KEY: self._new_entry(len(mirror.trials)).stored()}
        segment = None if self.breeding is None else self.breeding.next()
        if self._grid and not (segment and segment.parent is not None):
            attrs["fixed_params"] = self._grid.next_point()
        number = segments.create_trial(mirror, running_trial(**attrs), segment)
        return optuna_compat.trial_id(mirror.trials[number])

    def _new_entry(self, number: int) -> TrialEntry:
        return new_entry(self._plan.seed, self._plan.settings, number)

    def _suggest_space(self, trial: optuna.Trial) -> None:
        if not self._space:
            return
        try:
            with warnings.catch_warnings():  # A trial that is taken up keeps its old ranges.
                warnings.filterwarnings("ignore", "Inconsistent parameter values")
                suggest_space(self._space, trial)
        except UpdateFinishedTrialError:
            return  # Another thread has finished it, so it will not start.
        except FreshsweepError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise Halted(f"Trial {trial.number} cannot be sampled: {problem}") from error
        if self._grid is not None:
            self._grid.take(trial.params)


def new_entry(sweep_seed: int, settings: Settings, number: int) -> TrialEntry:
    index = number if settings.trial_seed == "vary" else 0
    return TrialEntry(seed=derive_seed(sweep_seed, "trial", index), sweep_seed=sweep_seed)
