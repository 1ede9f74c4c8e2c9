"""What freshsweep keeps in a study's attributes, and the records made from it."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import optuna
from optuna.trial import FrozenTrial, TrialState

from freshsweep.errors import Refused
from freshsweep.model.record import (
    Attempt,
    Frozen,
    Measurements,
    MemoryKind,
    Outcome,
    Skipper,
    TrialRecord,
)
from freshsweep.model.sweep import Holder
from freshsweep.storage.far_steps import restored
from freshsweep.storage.optuna_compat import is_feasible, system_attrs_of
from freshsweep.storage.outside import as_it_ended
from freshsweep.storage.stored_series import series_fields
from freshsweep.system.trial_files import TrialFiles

FORMAT = 2
"""2 adds outcomes that a reader of 1 does not know. All that 1 holds means the same in it."""
KEY = "freshsweep"
"""The system attribute, of the study and of each trial. Its value is JSON text."""
USER_PREFIX = "freshsweep."
OOM_CONSTRAINT = "freshsweep.oom"
SKIP_CONSTRAINT = "freshsweep.skipped"
RETRY_OF = "freshsweep.retry_of"
"""A trial's system attribute: the number of the trial that it repeats."""
COPY_OF = "freshsweep.copy_of"
"""Its number in the sweep that this one `extends`."""
WARM_START = "freshsweep.warm_start"
"""The values that it is offered."""
SEGMENT = "freshsweep.segment"
"""Its place in a population."""
AVOIDED = (OOM_CONSTRAINT, SKIP_CONSTRAINT)


class Header(Frozen):
    """The study's attribute."""

    format: int = FORMAT
    id: str | None = None
    """What tells it from another study of the same name. A study of format 1 may lack it."""
    seed: int
    target: int | None = None
    driver: Holder | None = None
    resume_command: str | None = None
    config: dict[str, Any] | None = None
    """Enough to run a trial again; None for an objective that has no importable name."""
    code: dict[str, str | None] = {}
    """The hash of each of the user's files."""
    folder: str | None = None
    """That of the last run. It may have been moved since."""
    logs_removed: float | None = None
    """When the folder of an unnamed study was last removed, its logs being empty."""

    @property
    def may_need_its_caller(self) -> bool:
        """Whether the last run may be one of `optimize`. Its config then lacks the sampler, the
        pruner, and all that the calling program had set up."""
        own_keys = ("source", "space", "command")
        return not (self.resume_command or any(map((self.config or {}).get, own_keys)))


class Segment(NamedTuple):
    """One stretch of a member's training."""

    member: int | None
    generation: int
    parent: int | None = None
    mutation: float = 0.0
    """The chance of each parameter of `mutate` to differ from the parent's."""

    def stored(self, number: int) -> dict[str, Any]:
        """With its trial's number, since `add_trial` copies it to where it means nothing."""
        return self._asdict() | {"trial": number}


class Foreseen(Frozen):
    """A record's fields that come from the driver's model of memory, and from its gate."""

    predicted_bytes: int | None = None
    oom_chance: float | None = None
    exhausted: MemoryKind | None = None
    limit_bytes: int | None = None
    skipped_by: Skipper | None = None


class TrialEntry(Measurements, Foreseen):
    """A trial's attribute. Only a trial that has one is ours to take up again."""

    seed: int
    sweep_seed: int
    history: list[Attempt] = []
    crashes: int = 0
    driver_deaths: int = 0
    """How often in a row a driver has died while it ran."""
    reports_by_then: int = 0
    outcome: Outcome | None = None
    error: str | None = None
    left_files: bool = False
    """Whether it has completed, in a population, with more in its folder than its log."""

    def stored(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def cut_off(self) -> Self:
        """With an end for the attempt that a dead driver has left open."""
        return self.model_copy(update={"history": [one.closed() for one in self.history]})

    def user_attrs(self) -> dict[str, Any]:
        """The copies that optuna-dashboard and `trials_dataframe` show."""
        figures = {name: value for name, value in self.memory if value is not None}
        return {USER_PREFIX + k: v for k, v in {"outcome": self.outcome, **figures}.items()}


def header_of(name: str, system_attrs: Mapping[str, Any]) -> Header | None:
    if KEY not in system_attrs:
        return None
    stored = system_attrs[KEY]
    fields = json.loads(stored) if isinstance(stored, str) else stored
    check_format(fields.get("format"), f'The study "{name}"')
    return Header.model_validate(fields)


def study_header(study: optuna.Study) -> Header | None:
    return header_of(study.study_name, system_attrs_of(study))


def check_format(version: object, what: str) -> None:
    if version not in range(1, FORMAT + 1):
        raise Refused(
            f"{what} is stored in format version {version}, and this freshsweep reads versions up"
            f" to {FORMAT}. Upgrade freshsweep to open it."
        )


def trial_entry(trial: FrozenTrial) -> TrialEntry | None:
    stored = trial.system_attrs.get(KEY)
    return None if stored is None else TrialEntry.model_validate_json(stored)


def own_entry(trial: FrozenTrial) -> TrialEntry | None:
    """One that has never started may carry a copy of the entry of the trial that it retries."""
    return trial_entry(trial) if trial.datetime_start else None


def segment_of(trial: FrozenTrial) -> Segment | None:
    stored = trial.system_attrs.get(SEGMENT)
    if stored is None or stored["trial"] != trial.number:
        return None
    return Segment(*(stored[name] for name in Segment._fields))


def has_left_files(trial: FrozenTrial) -> bool:
    return (entry := trial_entry(trial)) is not None and entry.left_files


def skipper_of(trial: FrozenTrial) -> Skipper | None:
    """Quick for the many trials that were not skipped."""
    is_likely = trial.state == TrialState.PRUNED and "skipped_by" in trial.system_attrs.get(KEY, "")
    return entry.skipped_by if is_likely and (entry := trial_entry(trial)) else None


def record_of(trial: FrozenTrial) -> TrialRecord:
    finished = trial.state.is_finished()
    fields: dict[str, Any] = {
        "number": trial.number,
        "state": trial.state.name,
        "values": trial.values,
        "params": trial.params,
        "user_attrs": {k: v for k, v in trial.user_attrs.items() if not _is_ours(k)},
        "feasible": is_feasible(trial),
        "retry_of": trial.system_attrs.get(RETRY_OF),
        **series_fields(restored(trial)),
    }
    if segment := segment_of(trial):
        fields |= {name: getattr(segment, name) for name in ("parent", "generation", "member")}
    if (entry := trial_entry(trial)) is None:
        if trial.state.name in ("COMPLETE", "PRUNED"):
            fields["outcome"] = trial.state.name.lower()
        if finished and trial.duration is not None:
            fields["duration_s"] = trial.duration.total_seconds()
        return TrialRecord(**fields)
    if finished:
        fields |= {name: v for name, v in entry if name in TrialRecord.model_fields}
    fields |= {"seed": entry.seed, "attempts": len(entry.history), "history": entry.history}
    if entry.history:
        fields |= {"worker": entry.history[-1].worker, "log": TrialFiles.log_name(trial.number)}
    return as_it_ended(TrialRecord(**fields))


def _is_ours(key: object) -> bool:
    return isinstance(key, str) and key.startswith(USER_PREFIX)


def records(study: optuna.Study) -> list[TrialRecord]:
    """Every trial's record, by number: the typed form of `export`. For pandas, use `dataframe`."""
    header = study_header(study)  # It refuses a newer format.
    found = [record_of(trial) for trial in study.get_trials(deepcopy=False)]
    if header and (removed := header.logs_removed):
        for index, record in enumerate(found):
            if record.history and record.history[-1].started <= removed:
                found[index] = record.model_copy(update={"log": None})
    return found
