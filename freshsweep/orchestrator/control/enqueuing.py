"""What a request does to the study itself. Doing it a second time changes nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.samplers import BruteForceSampler
from optuna.trial import FrozenTrial, TrialState

from freshsweep.errors import Refused
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.study import segments
from freshsweep.storage import optuna_compat
from freshsweep.storage.format import KEY, RETRY_OF, Segment, TrialEntry, segment_of
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.notices.requests import MADE_FOR
from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.attempt_result import Result


def add(run: Run, key: str, point: Mapping[str, Any]) -> int:
    """Gives the waiting trial's number."""
    if isinstance(run.study.sampler, BruteForceSampler):
        raise Refused("BruteForceSampler visits every point by itself, and can take no other.")
    if missing := optuna_compat.names_to_give(run.study) - point.keys():
        raise Refused(f"GridSampler fills in nothing; give {', '.join(sorted(missing))} too.")
    return _enqueue(run.mirror, {key: {"fixed_params": dict(point)}})[0]


def retry(run: Run, key: str, numbers: list[int]) -> list[int]:
    trials = run.mirror.trials
    if isinstance(run.study.sampler, BruteForceSampler):
        whole = {frozenset(one.params) for one in trials if one.state == TrialState.COMPLETE}
        if short := [number for number in numbers if frozenset(trials[number].params) not in whole]:
            raise Refused(
                f"Trial {short[0]} may have ended before it had all its parameters, and"
                " BruteForceSampler cannot take a trial that goes further. Name other trials."
            )
    if orphans := [number for number in numbers if lacks_its_parent(run, number)]:
        raise Refused(f"Trial {orphans[0]} continued one whose files are gone. Name other trials.")
    points = {number: optuna_compat.same_point(trials[number]) for number in numbers}
    return _enqueue(run.mirror, {f"{key}/{n}": {**one, RETRY_OF: n} for n, one in points.items()})


def lacks_its_parent(run: Run, number: int) -> bool:
    descent = segments.descent_of(run.mirror.trials, number)
    source = descent.source if descent else None
    return source is not None and not TrialFiles(run.folder, source).has_files()


def _place_of_retry(trials: Sequence[FrozenTrial], number: int | None) -> Segment | None:
    """It continues the same parent. If the trial failed and its member has not gone on since, it
    also takes its place in the population."""
    if number is None or (segment := segment_of(trials[number])) is None:
        return None
    later = {one.member for one in map(segment_of, trials[number + 1 :]) if one}
    is_free = trials[number].state == TrialState.FAIL and segment.member not in later
    return segment if is_free else segment._replace(member=None)


def _enqueue(mirror: Mirror, wanted: Mapping[str, Mapping[str, Any]]) -> list[int]:
    made = {trial.system_attrs.get(MADE_FOR): trial.number for trial in mirror.trials}
    for mark in (mark for mark in wanted if mark not in made):
        attrs = {**wanted[mark], MADE_FOR: mark}
        waiting = optuna.create_trial(state=TrialState.WAITING, system_attrs=attrs)
        place = _place_of_retry(mirror.trials, attrs.get(RETRY_OF))
        made[mark] = segments.create_trial(mirror, waiting, place)
    return [made[mark] for mark in wanted]


def stop_waiting(mirror: Mirror, number: int, entry: TrialEntry, stopped: Result) -> None:
    """End a trial that no run has taken on."""
    trial_id = optuna_compat.trial_id(mirror.trials[number])
    entry = entry.cut_off().model_copy(update={"outcome": "stopped", "error": str(stopped.failure)})
    mirror.set_trial_state_values(trial_id, TrialState.RUNNING)  # A finished one has a start.
    mirror.set_trial_system_attr(trial_id, KEY, entry.stored())
    for name, value in entry.user_attrs().items():
        mirror.set_trial_user_attr(trial_id, name, value)
    mirror.set_trial_state_values(trial_id, TrialState.PRUNED)
    mirror.flush()
