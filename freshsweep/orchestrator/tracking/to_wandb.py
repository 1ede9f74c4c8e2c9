"""W&B. A run's id follows from its trial, and a file in the sweep's folder lists the whole ones."""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path

import wandb

from freshsweep.orchestrator.tracking.deliveries import Assignment, TrackedTrial

_NOT_IN_A_PROJECT = re.compile(r"[/\\#?%:]")
_ONLY_THE_TRIAL = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "save_code": False,
    "symlink": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
"""A sender's own output, arguments and load say nothing of a trial."""


class WandbRuns:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        with suppress(SystemExit):  # That is how it says that its service had died.
            wandb.teardown()  # What an earlier failure has left.
        self._settings = settings = wandb.setup().settings
        self._project = settings.project or _NOT_IN_A_PROJECT.sub("_", assignment.sweep)[:128]
        self._is_offline = settings.mode in ("offline", "dryrun")
        place = settings.wandb_dir if self._is_offline else settings.base_url
        where = repr((assignment.study_key, settings.mode, place, settings.entity, self._project))
        name = f"wandb-{hashlib.sha256(where.encode()).hexdigest()[:12]}.txt"
        self._receipts = assignment.folder / "tracked" / name

    def delivered(self) -> set[int]:
        text = self._receipts.read_text() if self._receipts.exists() else ""
        return {int(number) for number in re.findall(r"trial ([0-9]+) sent", text)}

    def send(self, trial: TrackedTrial) -> None:
        run_id = f"{self._assignment.study_key}-{trial.number}"
        if self._is_offline:  # Nothing resumes an offline run, so it is written anew.
            for earlier in Path(self._settings.wandb_dir).glob(f"offline-run-*-{run_id}"):
                shutil.rmtree(earlier)
        run = wandb.init(
            id=run_id,
            resume=None if self._is_offline else "allow",
            name=trial.name,
            config=trial.params,
            project=self._project,
            group=self._settings.run_group or self._assignment.sweep[:128],
            job_type=self._settings.run_job_type or "trial",
            tags=[*(self._settings.run_tags or ()), trial.facts["outcome"]],
            settings=_ONLY_THE_TRIAL,
        )
        rows: dict[int, dict[str, float]] = {}
        for name, points in trial.curves.items():
            for step, value, _ in points:
                rows.setdefault(step, {})[name] = value
        for step in sorted(rows):  # A resumed run ignores the steps that it has.
            run.log(rows[step], step=step, commit=True)
        run.summary.update({f"freshsweep.{name}": one for name, one in trial.facts.items()})
        run.summary.update(trial.results)
        run.finish(exit_code=int(trial.ending == "failed"))
        self._receipts.parent.mkdir(exist_ok=True)
        with self._receipts.open("a") as receipts:
            receipts.write(f"trial {trial.number} sent\n")
