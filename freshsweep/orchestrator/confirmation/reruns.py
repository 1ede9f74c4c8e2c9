"""Running the candidates: as further trials of a copy of the study, on the sweep's resources."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from freshsweep.config import Config
from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.record import TrialRecord
from freshsweep.model.seeds import derive_seed
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator import solo
from freshsweep.orchestrator.confirmation.ranking import judge
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.launch import objective_of
from freshsweep.orchestrator.opening import open_study
from freshsweep.orchestrator.pool.interface import Pool
from freshsweep.orchestrator.work import Work, carry_out
from freshsweep.storage import backends
from freshsweep.storage.format import KEY, Header, TrialEntry, record_of, trial_entry
from freshsweep.storage.lookup import StoredSweep, directions_of
from freshsweep.storage.notices.confirmations import Candidate, Confirmation, Rerun
from freshsweep.storage.optuna_compat import storage_of, study_id

_LONGEST_CAUSE = 200


class Reruns:
    """The runs are numbered on from the study's last trial, so that code which names its files by
    a trial's number overwrites no trial's. All candidates run on one seed before the next."""

    def __init__(self, sweep: StoredSweep, chosen: Sequence[TrialRecord], seeds: int) -> None:
        self._sweep, self._chosen = sweep, chosen
        with backends.refusing(sweep.url):
            self._trials = sweep.study.get_trials(deepcopy=False)
            self._header = sweep.header or Header(seed=0)
        used = {entry.seed for entry in map(trial_entry, self._trials) if entry}
        drawn = (derive_seed(self._header.seed, "confirm", index) for index in itertools.count())
        self.seeds = list(itertools.islice((seed for seed in drawn if seed not in used), seeds))
        runs = itertools.product(self.seeds, chosen)
        self.planned = dict(enumerate(runs, len(self._trials)))
        """Each run's seed and candidate, by its number."""

    def run(self, config: Config, pool: Pool, folder: Path, observer: Observer) -> Confirmation:
        seed = self._header.seed
        config = config.model_copy(update=solo.APART_FROM_THE_SEARCH | {"seed": seed})
        study = solo.copy_of(self._sweep.study, config, self._trials)
        header = Header(seed=seed, code=self._header.code)  # The run says what has been edited.
        storage_of(study).set_study_system_attr(study_id(study), KEY, header.model_dump_json())
        for new_seed, candidate in self.planned.values():
            entry = TrialEntry(seed=new_seed, sweep_seed=seed)
            solo.enqueue_again(study, self._trials[candidate.number], entry)
        vars(study)["stop"] = lambda: None  # An objective stops a search, and this is none.
        goal = Goal(len(self.planned), config.timeout, replaces_skipped=False)
        work = Work(objective_of(config), config, config.root, goal, config.space)
        try:
            with open_study(study, folder, observer, seed) as run:
                carry_out(work, run, pool)
        finally:
            with suppress(OSError):
                SweepPaths(folder).pointer.unlink()  # The folder must not pass for a sweep.
        trials = study.get_trials(deepcopy=False)
        runs = [_as_rerun(record_of(trials[number])) for number in self.planned]
        candidates = [
            Candidate(
                number=one.number, before=one.values or [], runs=runs[at :: len(self._chosen)]
            )
            for at, one in enumerate(self._chosen)
        ]
        place = str(folder.relative_to(self._sweep.folder))
        return judge(candidates, directions_of(study), self.seeds, len(self._trials), place)


def new_folder(sweep_folder: Path) -> Path:
    """Each `confirm` has its own, also when two start at once."""
    try:
        (parent := SweepPaths(sweep_folder).confirmations).mkdir(parents=True, exist_ok=True)
        last = max((int(one.name) for one in parent.iterdir() if one.name.isdecimal()), default=0)
        while True:
            with suppress(FileExistsError):
                (folder := parent / str(last := last + 1)).mkdir()
                return folder
    except OSError as error:
        problem = f"The sweep's folder {sweep_folder} cannot be written: {error.strerror}"
        raise Refused(problem) from None


def _as_rerun(record: TrialRecord) -> Rerun:
    outcome, values = record.outcome or "not run", record.values or []
    cause = (record.error or "").strip().partition("\n")[0][:_LONGEST_CAUSE] or None
    if outcome != "complete":
        return Rerun(number=record.number, outcome=outcome, cause=cause)
    if not record.feasible:
        return Rerun(number=record.number, outcome="infeasible", cause="It violates a constraint.")
    if not all(map(math.isfinite, values)):
        return Rerun(number=record.number, outcome="invalid", cause="Its value is infinite.")
    return Rerun(number=record.number, outcome=outcome, values=values)
