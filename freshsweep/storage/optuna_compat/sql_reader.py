"""Reading a little of each trial from Optuna's tables. Import this only on a tested Optuna."""

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy
from optuna.storages import RDBStorage
from optuna.storages._rdb import models
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import func, select
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import set_committed_value

from freshsweep.model.sweep import Direction
from freshsweep.storage.optuna_compat import _CONSTRAINTS

_TRIALS = models.TrialModel.__table__.c
_VALUES = models.TrialValueModel.__table__.c
_ATTRS = models.TrialSystemAttributeModel.__table__.c
_STEPS = models.TrialIntermediateValueModel.__table__.c
_KINDS = models.TrialValueModel.TrialValueType


class SqlReader:
    def __init__(self, database: RDBStorage, study_id: int) -> None:
        self._database, self._engine = database, database.engine
        self._in_study = _TRIALS.study_id == study_id

    def count(self) -> int:
        return int(self._rows(select(func.count()).where(self._in_study))[0][0])

    def trial_id(self, number: int) -> int | None:
        """Numbers have no index. Ids rise with them, so the search starts where it can succeed."""
        ids = select(_TRIALS.trial_id).where(self._in_study).order_by(_TRIALS.trial_id).limit(1)
        wanted = _TRIALS.number == sqlalchemy.literal(number, sqlalchemy.BigInteger)
        first = self._rows(ids)
        earliest = sqlalchemy.literal(number + (first[0][0] if first else 0), sqlalchemy.BigInteger)
        found = self._rows(ids.where(wanted, _TRIALS.trial_id >= earliest))
        found = found or self._rows(ids.where(wanted))  # Someone may have deleted rows.
        return int(found[0][0]) if found else None

    def whole(self, trial_id: int) -> FrozenTrial:
        """`get_trial`, which would make an object of SQLAlchemy's for each of very many steps."""
        with Session(self._engine) as session:
            model = models.TrialModel.find_or_raise_by_id(trial_id, session)
            set_committed_value(model, "intermediate_values", [])
            trial = self._database._build_frozen_trial_from_trial_model(model)
        query = select(_STEPS.step, _STEPS.intermediate_value, _STEPS.intermediate_value_type)
        rows = self._rows(query.where(_STEPS.trial_id == trial_id).order_by(_STEPS.step))
        value_of = models.TrialIntermediateValueModel.stored_repr_to_intermediate_value
        trial.intermediate_values = {step: value_of(value, kind) for step, value, kind in rows}
        return trial

    def leading(self, direction: Direction, count: int) -> list[int]:
        """The ids of the complete trials with the best values; the earliest, in a tie."""
        kind = _VALUES.value_type
        infinity = sqlalchemy.case(
            (kind == _KINDS.INF_NEG, -1), (kind == _KINDS.INF_POS, 1), else_=0
        )
        order = sqlalchemy.asc if direction == "minimize" else sqlalchemy.desc
        query = (
            select(_TRIALS.trial_id)
            .where(self._in_study, _TRIALS.state == TrialState.COMPLETE)
            .where(_VALUES.trial_id == _TRIALS.trial_id)
            .order_by(order(infinity), order(_VALUES.value), _TRIALS.number)
        )
        return [trial_id for (trial_id,) in self._rows(query.limit(count))]

    def bare_trials(
        self, keys: Sequence[str] = (), ids: Sequence[int] | None = None
    ) -> list[FrozenTrial]:
        """With only a number, a state, values, constraints and the system attributes `keys`.

        States are read first: all else is final by the time that a trial is finished.
        """
        chosen = self._in_study if ids is None else _TRIALS.trial_id.in_(ids)
        states = select(_TRIALS.trial_id, _TRIALS.number, _TRIALS.state).where(chosen)
        trials = self._rows(states.order_by(_TRIALS.trial_id))

        values: dict[int, list[float]] = {}
        query = select(_VALUES.trial_id, _VALUES.value, _VALUES.value_type)
        query = query.where(chosen, _VALUES.trial_id == _TRIALS.trial_id)
        value_of = models.TrialValueModel.stored_repr_to_value
        for trial_id, value, kind in self._rows(query.order_by(_VALUES.objective)):
            values.setdefault(trial_id, []).append(value_of(value, kind))

        attrs: dict[int, dict[str, Any]] = {}
        query = select(_ATTRS.trial_id, _ATTRS.key, _ATTRS.value_json)
        query = query.where(chosen, _ATTRS.trial_id == _TRIALS.trial_id)
        query = query.where(_ATTRS.key.in_(keys) | _ATTRS.key.startswith(_CONSTRAINTS))
        for trial_id, key, text in self._rows(query):
            attrs.setdefault(trial_id, {})[key] = json.loads(text)

        blank: dict[Any, Any] = {}
        return [
            FrozenTrial(
                *(number, state, None, None, None, blank, blank, blank),
                system_attrs=attrs.get(trial_id, blank),
                intermediate_values=blank,
                trial_id=trial_id,
                values=values.get(trial_id),
            )
            for trial_id, number, state in trials
        ]

    def _rows(self, query: Any) -> Sequence[Any]:
        """Fetched at once, since a reader of SQLite holds up the driver's writes."""
        with self._engine.connect() as connection:
            return connection.execute(query).all()
