"""What `set` has changed. It holds until the sweep has finished, or the config says otherwise."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import optuna
from optuna.samplers import BruteForceSampler

from freshsweep.config import Settings
from freshsweep.config.reading.live_keys import LIVE_KEYS
from freshsweep.model.record import Frozen
from freshsweep.model.units import format_seconds
from freshsweep.orchestrator.run import Run
from freshsweep.storage.optuna_compat import system_attrs_of
from freshsweep.wire.plan import Plan

CHANGES = "freshsweep.changes"
_RUN_KEYS = [key for key in LIVE_KEYS if key in Settings.model_fields]


class _StoredChanges(Frozen):
    configured: dict[str, Any] = {}
    """The values that the last run was started with."""
    changed: dict[str, Any] = {}


class Changes:
    def __init__(self, run: Run, settings: Settings, **configured: Any) -> None:
        """`configured` holds `trials`, if this run says how many there are to be."""
        self._run, self._settings = run, settings
        text = system_attrs_of(run.study).get(CHANGES)
        self._stored = _StoredChanges.model_validate_json(text or "{}")
        configured |= {key: getattr(settings, key) for key in _RUN_KEYS}
        before = self._stored.configured
        self._configured = before | configured
        self._outdated = {key for key in before if before[key] != self._configured[key]}
        self.values = dict(self._stored.changed)

    def begin(self) -> None:
        """Call it once the requests that have waited for a driver are in."""
        for key in self._outdated & self.values.keys():
            given = in_words({key: self._configured[key]})
            self._run.note(f"This run has {given}, so what `freshsweep set` made it is dropped.")
            del self.values[key]
        if self.values:
            self._run.note(f"As changed by `freshsweep set`: {in_words(self.values)}.")
        self._store()

    def apply(self, values: Mapping[str, Any]) -> None:
        self.values |= values
        self._store()

    def clear(self) -> None:
        self.values = {}
        self._store()

    @property
    def settings(self) -> Settings:
        changed = {key: self.values[key] for key in _RUN_KEYS if key in self.values}
        return self._settings.model_copy(update=changed)

    def _store(self) -> None:
        now = _StoredChanges(configured=self._configured, changed=dict(self.values))
        if now != self._stored:
            self._stored, mirror = now, self._run.mirror
            mirror.set_study_system_attr(mirror.held.study_id, CHANGES, now.model_dump_json())


def in_words(values: Mapping[str, Any]) -> str:
    def spelled(key: str, value: Any) -> str:
        if value is None:
            return "null"
        return format_seconds(value) if key == "trial_timeout" else str(value)

    return " ".join(f"{key}={spelled(key, value)}" for key, value in values.items())


def with_settings(plan: Plan, settings: Settings, study: optuna.Study) -> Plan:
    """The plan with the values of the keys that can change, as far as the sampler allows."""
    values = {key: getattr(settings, key) for key in _RUN_KEYS}
    if isinstance(study.sampler, BruteForceSampler) and not plan.has_space:
        values["parallel"] = 1
    return replace(plan, settings=plan.settings.model_copy(update=values))
