"""The heartbeats of this driver's trials, for a storage with a `heartbeat_interval`."""

import functools
import threading
from collections.abc import Callable
from contextlib import suppress

from optuna.storages import RDBStorage

from freshsweep.storage.outages.patience import Patience


class Heartbeats:
    """From a thread, as in Optuna: a slow sampler or callback does not make a trial stale."""

    def __init__(self, database: RDBStorage, is_running: Callable[[int], bool]) -> None:
        self.trial_ids: set[int] = set()
        self._database = database
        self._is_running = is_running
        self._stopped = threading.Event()
        self._patience = Patience(database, self._pause)
        threading.Thread(target=self._beat, name="freshsweep-heartbeats", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _beat(self) -> None:
        while not self._stopped.wait(self._database.get_heartbeat_interval()):
            for trial_id in self.trial_ids.copy():
                if not self._is_running(trial_id):
                    self.trial_ids.discard(trial_id)
                    continue
                with suppress(Exception):  # The driver meets the same trouble, and names it.
                    self._patience.call(
                        functools.partial(self._database.record_heartbeat, trial_id)
                    )

    def _pause(self, cause: str) -> None:
        if self._stopped.wait(0.5):
            raise InterruptedError(cause)
