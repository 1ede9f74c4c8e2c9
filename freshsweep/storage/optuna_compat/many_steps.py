"""Optuna's memory and journal copy all of a trial's steps for each one. Here that is done once."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from optuna.storages import BaseStorage, InMemoryStorage, JournalStorage

from freshsweep.storage import optuna_compat
from freshsweep.storage.outages import call_threads

_REPORT = 7
"""The code of a journal's entry for a step."""


class LinearJournal(JournalStorage):
    """For a tested Optuna."""

    def _sync_with_backend(self) -> None:
        _replay(self)


def set_steps(storage: BaseStorage, trial_id: int, steps: Mapping[int, float]) -> None:
    is_known = len(steps) > 1 and optuna_compat.is_tested()
    if is_known and type(storage) is InMemoryStorage:
        with storage._lock:
            storage.set_trial_intermediate_value(trial_id, *next(iter(steps.items())))
            storage.get_trial(trial_id).intermediate_values.update(steps)  # A copy just made.
    elif is_known and isinstance(storage, JournalStorage):
        with storage._thread_lock:
            call_threads.stop_if_abandoned()
            of = {"op_code": _REPORT, "worker_id": storage._replay_result.worker_id}
            of["trial_id"] = trial_id
            entries = [of | {"step": s, "intermediate_value": v} for s, v in steps.items()]
            storage._backend.append_logs(entries)
            _replay(storage)
    else:
        for step, value in steps.items():
            call_threads.stop_if_abandoned()
            storage.set_trial_intermediate_value(trial_id, step, value)


def _replay(storage: JournalStorage) -> None:
    result = storage._replay_result

    def without_later_steps(entries: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        copied = set()  # The trials whose steps nobody has seen since Optuna copied them.
        for entry in entries:
            is_step, trial_id = entry["op_code"] == _REPORT, entry.get("trial_id", -1)
            trial = result._trials.get(trial_id)
            is_open = is_step and trial is not None and not trial.state.is_finished()
            if trial and is_open and trial_id in copied:
                trial.intermediate_values[entry["step"]] = entry["intermediate_value"]
                result.log_number_read += 1
            else:
                yield entry
                if is_open:
                    copied.add(trial_id)

    result.apply_logs(without_later_steps(storage._backend.read_logs(result.log_number_read)))
