"""Reading as little of a study as a view needs."""

from collections.abc import Sequence
from functools import cached_property

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial

from freshsweep.model.record import Finding, Frozen, Memory, Outcome, TrialRecord
from freshsweep.model.sweep import Brief, Direction, TrialOutline, TrialSource
from freshsweep.storage import backends, optuna_compat
from freshsweep.storage.format import KEY, RETRY_OF, SEGMENT, record_of, records, segment_of
from freshsweep.storage.outside import outcome_in

LEADERS = 100
"""So many of the best values are tried for a feasible one, before all are."""


def source_of(study: optuna.Study, url: str) -> TrialSource:
    database = optuna_compat.database_of(optuna_compat.storage_of(study))
    if database and optuna_compat.is_tested():
        return SqlSource(database, optuna_compat.study_id(study), url)
    return LoadedSource(study, url)


class LoadedSource:
    """For any storage and any Optuna: it loads the whole study, once."""

    def __init__(self, study: optuna.Study, url: str) -> None:
        self._study, self._url = study, url

    @cached_property
    def _records(self) -> list[TrialRecord]:
        with backends.refusing(self._url):
            return records(self._study)

    def count(self) -> int:
        return len(self._records)

    def record(self, number: int) -> TrialRecord | None:
        return next((record for record in self._records if record.number == number), None)

    def outlines(self) -> Sequence[Brief]:
        return self._records

    def contenders(self, directions: Sequence[Direction]) -> Sequence[Brief]:
        return self._records


class SqlSource:
    """Parameters, reports and user attributes are most of a study, and stay in the database."""

    def __init__(self, database: RDBStorage, study_id: int, url: str) -> None:
        from freshsweep.storage.optuna_compat.sql_reader import SqlReader

        self._url = url
        self._tables = SqlReader(database, study_id)

    def count(self) -> int:
        with backends.refusing(self._url):
            return self._tables.count()

    def record(self, number: int) -> TrialRecord | None:
        with backends.refusing(self._url):
            trial_id = self._tables.trial_id(number)
            return None if trial_id is None else record_of(self._tables.whole(trial_id))

    def outlines(self) -> Sequence[Brief]:
        with backends.refusing(self._url):
            return list(map(outline_of, self._tables.bare_trials([KEY, RETRY_OF, SEGMENT])))

    def contenders(self, directions: Sequence[Direction]) -> Sequence[Brief]:
        with backends.refusing(self._url):
            trials = []
            if len(directions) == 1:
                trials = self._tables.bare_trials(ids=self._tables.leading(directions[0], LEADERS))
            if not any(map(optuna_compat.is_feasible, trials)):
                trials = self._tables.bare_trials()
            return list(map(outline_of, trials))


class _Summary(Frozen):
    """The part of a trial's entry that is in its outline."""

    outcome: Outcome | None = None
    memory: Memory = Memory()
    findings: tuple[Finding, ...] = ()


_NO_SUMMARY = _Summary()
_PLAIN_SUMMARIES = {"COMPLETE": _Summary(outcome="complete"), "PRUNED": _Summary(outcome="pruned")}


def outline_of(trial: FrozenTrial) -> TrialOutline:
    """It must agree with `record_of`."""
    state, stored = trial.state.name, trial.system_attrs.get(KEY)
    if stored is not None and trial.state.is_finished():
        summary = _Summary.model_validate_json(stored)
    else:
        summary = _PLAIN_SUMMARIES.get(state, _NO_SUMMARY)
    feasible = optuna_compat.is_feasible(trial)
    outcome = summary.outcome if stored is None else outcome_in(state, summary.outcome)
    segment = segment_of(trial)
    return TrialOutline(
        *(trial.number, state, outcome, trial.values, feasible, summary.memory, summary.findings),
        retry_of=trial.system_attrs.get(RETRY_OF),
        generation=segment.generation if segment else None,
    )
