"""How this run differs from the study's earlier ones: what is refused, and what is said."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    IntDistribution,
    check_distribution_compatibility,
)
from optuna.trial import FrozenTrial, TrialState

from freshsweep.errors import ConfigError
from freshsweep.storage.format import KEY, trial_entry
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import trial_id
from freshsweep.storage.stored_series import series_fields

NEW_STUDY = "Change it back, or give the sweep another name to start a new study."
_RECENT = 5


class SpaceCheck:
    """Compares each parameter, the first time that it comes up, with the earlier runs."""

    def __init__(self, trials: Sequence[FrozenTrial], note: Callable[[str], None]) -> None:
        self._note = note
        self._earlier: dict[str, list[BaseDistribution]] = {}
        for trial in reversed(trials):
            for name, distribution in trial.distributions.items():
                if len(recent := self._earlier.setdefault(name, [])) < _RECENT:
                    recent.append(distribution)

    def __call__(
        self,
        name: str,
        new: BaseDistribution,
        *,
        fixed: bool = False,
        remedy: Callable[[], str] = lambda: NEW_STUDY,
    ) -> None:
        """A range that an objective computes may differ from trial to trial; a `fixed` one not."""
        if (recent := self._earlier.pop(name, None)) is None:
            return
        change = f"from {_in_words(recent[0])} to {_in_words(new)}"
        try:
            check_distribution_compatibility(recent[0], new)
        except ValueError:
            raise ConfigError(
                f'The parameter "{name}" has changed {change}, and a study can only take a'
                f" change of range. {remedy()}"
            ) from None
        if new != recent[0] and (fixed or all(old == recent[0] for old in recent)):
            self._note(f'The range of "{name}" has changed {change}. Earlier trials are kept.')


def _in_words(distribution: Any) -> str:
    if isinstance(distribution, CategoricalDistribution):
        choices = list(distribution.choices)
        return f"choices {choices}" if choices[1:] else f"the value {choices[0]!r}"
    whole = isinstance(distribution, IntDistribution)
    remarks = ["integers"] * whole + ["log"] * distribution.log
    if distribution.step not in (None, 1 if whole else None):
        remarks.append(f"step {distribution.step}")
    return f"[{distribution.low}, {distribution.high}]" + f" ({', '.join(remarks)})" * bool(remarks)


def take_up_unfinished(mirror: Mirror, note: Callable[[str], None]) -> None:
    """A trial of ours that is still RUNNING was a dead driver's. One that has got further than
    ever before is not suspected of having caused that."""
    foreign = 0
    for trial in [trial for trial in mirror.trials if trial.state == TrialState.RUNNING]:
        if (entry := trial_entry(trial)) is None:
            foreign += 1
            continue
        was_cut_off = bool(entry.history) and entry.history[-1].end is None
        reports = series_fields(trial)["steps"]
        deaths = (entry.driver_deaths + was_cut_off) * (reports <= entry.reports_by_then)
        update = {"driver_deaths": deaths, "reports_by_then": reports}
        stored = entry.cut_off().model_copy(update=update).stored()
        mirror.set_trial_system_attr(trial_id(trial), KEY, stored)
        mirror.set_trial_state_values(trial_id(trial), TrialState.WAITING)
    if foreign:
        note(f"{foreign} running trial(s) were not started by freshsweep, and are left alone.")


def unfinished(mirror: Mirror) -> int:
    """The trials that a run would take up before it makes a new one."""
    running = (trial for trial in mirror.trials if trial.state == TrialState.RUNNING)
    return len(mirror.waiting) + sum(KEY in trial.system_attrs for trial in running)


def enqueue_once(study: optuna.Study, mirror: Mirror, points: Sequence[dict[str, Any]]) -> None:
    def key(point: Mapping[str, Any]) -> str:
        return json.dumps(point, sort_keys=True)

    present = Counter(key(trial.system_attrs.get("fixed_params", {})) for trial in mirror.trials)
    for point in points:
        present[key(point)] -= 1
        if present[key(point)] < 0:
            study.enqueue_trial(point)
