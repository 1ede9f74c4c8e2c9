"""Optuna's interface of a storage that has heartbeats, whose names differ between its releases."""

import abc
from typing import Any

import optuna
from optuna.storages import BaseStorage, RDBStorage

from freshsweep.storage import optuna_compat


class WithHeartbeats(abc.ABC):
    """What `optuna.storages.fail_stale_trials` asks of a storage that stands for `beating`."""

    beating: RDBStorage | None = None

    def stand_for(self, storage: BaseStorage) -> None:
        database = optuna_compat.database_of(storage)
        if database and database.get_heartbeat_interval() is not None:
            with optuna_compat.needed_for("keep heartbeats"):
                optuna.storages._heartbeat.BaseHeartbeat.register(type(self))
                self._find_stale = database._get_stale_trial_ids
            self.beating = database

    @abc.abstractmethod
    def stale_trial_ids(self, study_id: int) -> list[int]: ...

    def stale_in_database(self, study_id: int) -> list[int]:
        return self._find_stale(study_id)

    def _get_stale_trial_ids(self, study_id: int) -> list[int]:
        return self.stale_trial_ids(study_id)

    def get_heartbeat_interval(self) -> int | None:
        return self.beating.get_heartbeat_interval() if self.beating else None

    def get_failed_trial_callback(self) -> Any:
        return self.beating and self.beating.get_failed_trial_callback()

    def get_heartbeat_stale_trial_callback(self) -> Any:
        return self.beating and self.beating.get_heartbeat_stale_trial_callback()
