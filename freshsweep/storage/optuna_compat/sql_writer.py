"""Writing straight into Optuna's tables. Import this only if that Optuna is a tested one."""

import functools
import json
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any

import optuna
import sqlalchemy
from optuna.distributions import distribution_to_json
from optuna.storages._rdb import models
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.dialects import mysql, postgresql, sqlite

from freshsweep.storage.writers import UNFINISHED, Change, changed

_TRIALS = models.TrialModel.__table__
_ZONE = None if optuna.__version__.startswith("4.") else UTC
"""That of a stored time. Optuna 4 stores local times, under the same schema version."""


class SqlWriter:
    """One transaction for each call, on SQLite, PostgreSQL or MySQL."""

    def __init__(
        self, begin: Callable[[], AbstractContextManager[sqlalchemy.Connection]], study_id: int
    ) -> None:
        self._begin = begin
        self._study_id = study_id
        self._last = (
            sqlalchemy.select(_TRIALS.c.number)
            .where(_TRIALS.c.study_id == study_id)
            .order_by(_TRIALS.c.trial_id.desc())
            .limit(1)
        )
        studies = models.StudyModel.__table__
        self._hold_study = (
            sqlalchemy.update(studies).where(studies.c.study_id == study_id)
        ).values(study_name=studies.c.study_name)

    def create(self, trial: FrozenTrial) -> tuple[int, int]:
        with self._begin() as connection:
            connection.execute(self._hold_study)  # Optuna numbers its trials under this lock too.
            last = connection.scalar(self._last)
            number = 0 if last is None else last + 1
            row = _trial_row(trial) | {"study_id": self._study_id, "number": number}
            trial_id = connection.execute(_TRIALS.insert(), row).inserted_primary_key[0]  # type: ignore[index]
            _write_details(connection, trial_id, _BLANK, trial)
            return trial_id, number

    def save(self, changes: Sequence[Change]) -> list[int]:
        """The ids of the trials that were found finished, and so were left as they are."""
        finished = []
        with self._begin() as connection:
            for old, new in changes:
                # The row comes first: it is then locked against another program's `tell`.
                which = {"id": new._trial_id}
                if (old.state, old.datetime_start) == (new.state, new.datetime_start):
                    held = connection.execute(_HOLD_TRIAL, which)
                else:
                    held = connection.execute(_UPDATE_TRIAL, _trial_row(new) | which)
                if held.rowcount:
                    _write_details(connection, new._trial_id, old, new)
                else:
                    finished.append(new._trial_id)
        return finished

    def finished_among(self, trial_ids: Collection[int]) -> set[int]:
        span = _TRIALS.c.trial_id.between(min(trial_ids), max(trial_ids))
        unfinished = sqlalchemy.select(_TRIALS.c.trial_id).where(span, _IS_UNFINISHED)
        with self._begin() as connection:
            return set(trial_ids).difference(connection.scalars(unfinished))


_IS_UNFINISHED = sqlalchemy.or_(*(_TRIALS.c.state == state for state in UNFINISHED))
_UPDATE_TRIAL = _TRIALS.update().where(
    _TRIALS.c.trial_id == sqlalchemy.bindparam("id"), _IS_UNFINISHED
)
_HOLD_TRIAL = _UPDATE_TRIAL.values(number=_TRIALS.c.number)
_BLANK = FrozenTrial(-1, TrialState.WAITING, None, None, None, {}, {}, {}, {}, {}, -1)


def _trial_row(trial: FrozenTrial) -> dict[str, Any]:
    def stored(moment: datetime | None) -> datetime | None:
        return moment and moment.astimezone(_ZONE).replace(tzinfo=None)

    return {
        "state": trial.state,
        "datetime_start": stored(trial.datetime_start),
        "datetime_complete": stored(trial.datetime_complete),
    }


def _write_details(
    connection: sqlalchemy.Connection, trial_id: int, old: FrozenTrial, new: FrozenTrial
) -> None:
    def upsert(model: Any, columns: tuple[str, ...], rows: list[tuple[Any, ...]]) -> None:
        if rows:
            statement = _upsert(connection.dialect.name, model.__table__, columns)
            values = [dict(zip(columns, row, strict=True), trial_id=trial_id) for row in rows]
            connection.execute(statement, values)

    params = [(name, v, new.distributions[name]) for name, v in changed(old.params, new.params)]
    upsert(
        models.TrialParamModel,
        ("param_name", "param_value", "distribution_json"),
        [(name, d.to_internal_repr(value), distribution_to_json(d)) for name, value, d in params],
    )
    stored_step = models.TrialIntermediateValueModel.intermediate_value_to_stored_repr
    steps = changed(old.intermediate_values, new.intermediate_values)
    upsert(
        models.TrialIntermediateValueModel,
        ("step", "intermediate_value", "intermediate_value_type"),
        [(step, *stored_step(value)) for step, value in steps],
    )
    for model, attrs in (
        (models.TrialUserAttributeModel, changed(old.user_attrs, new.user_attrs)),
        (models.TrialSystemAttributeModel, changed(old.system_attrs, new.system_attrs)),
    ):
        upsert(model, ("key", "value_json"), [(key, json.dumps(value)) for key, value in attrs])
    stored_value = models.TrialValueModel.value_to_stored_repr
    upsert(
        models.TrialValueModel,
        ("objective", "value", "value_type"),
        [(objective, *stored_value(value)) for objective, value in enumerate(new.values or ())],
    )


@functools.cache
def _upsert(dialect: str, table: sqlalchemy.Table, columns: tuple[str, ...]) -> Any:
    """The first column is the key within a trial."""
    if dialect in ("mysql", "mariadb"):
        merge = mysql.insert(table)
        return merge.on_duplicate_key_update({name: merge.inserted[name] for name in columns[1:]})
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    return insert.on_conflict_do_update(
        index_elements=["trial_id", columns[0]],
        set_={name: insert.excluded[name] for name in columns[1:]},
    )
