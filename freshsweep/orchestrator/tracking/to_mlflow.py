"""MLflow. A run's tags say whose it is, and it is whole once it has ended."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from sqlalchemy import make_url

from freshsweep.orchestrator.tracking.deliveries import Assignment, Point, TrackedTrial

STUDY_TAG, TRIAL_TAG = "freshsweep.study", "freshsweep.trial"
_STATUSES = {"finished": "FINISHED", "killed": "KILLED", "failed": "FAILED"}
_NOT_IN_A_KEY = re.compile(r"[^/\w.\- :]")
_LONGEST_KEY = 240


class MlflowRuns:
    def __init__(self, assignment: Assignment) -> None:
        self._key = assignment.study_key
        _create_database(mlflow.get_tracking_uri())
        self._client = mlflow.MlflowClient()
        self._experiment = self._experiment_for(assignment.sweep)
        self._runs = {int(run.data.tags[TRIAL_TAG]): run for run in self._stored_runs()}

    def delivered(self) -> set[int]:
        """A run that somebody has deleted stays deleted."""
        infos = ((number, run.info) for number, run in self._runs.items())
        return {n for n, info in infos if info.end_time or info.lifecycle_stage == "deleted"}

    def send(self, trial: TrackedTrial) -> None:
        client, ours = self._client, {STUDY_TAG: self._key, TRIAL_TAG: str(trial.number)}
        run = self._runs.pop(trial.number, None) or client.create_run(
            self._experiment, int(trial.started * 1000), ours, run_name=trial.name
        )
        run_id = run.info.run_id
        finals = {name: [Point(0, one, trial.ended)] for name, one in trial.results.items()}
        metrics = []
        for key, points in _by_key(finals | trial.curves).items():
            stored = client.get_metric_history(run_id, key) if key in run.data.metrics else ()
            for step, value, time in points[len(stored) :]:
                metrics.append(Metric(key, float(value), int(time * 1000), step))
        params = [Param(key, _as_text(one)) for key, one in _by_key(trial.params).items()]
        facts = _by_key({f"freshsweep.{name}": one for name, one in trial.facts.items()})
        tags = [RunTag(key, _as_text(one)) for key, one in facts.items()]
        client.log_batch(run_id, metrics, params, tags, synchronous=True)
        client.set_terminated(run_id, _STATUSES[trial.ending], int(trial.ended * 1000) or None)

    def _experiment_for(self, sweep: str) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return chosen
        found = self._client.get_experiment_by_name(name or sweep)
        return str(found.experiment_id if found else self._client.create_experiment(name or sweep))

    def _stored_runs(self) -> Iterator[Run]:
        ours, token = f"tags.`{STUDY_TAG}` = '{self._key}'", None
        while True:
            page = self._client.search_runs(
                [self._experiment], ours, ViewType.ALL, page_token=token
            )
            yield from (run for run in page if TRIAL_TAG in run.data.tags)
            if not (token := page.token):
                return


def _create_database(uri: str) -> None:
    """MLflow makes its tables one by one, and cannot open a database that has only some of them.

    So a new SQLite file gets its name once it is whole.
    """
    name = make_url(uri).database if uri.startswith("sqlite:///") else None
    if not name or name.startswith((":memory:", "file:")) or (file := Path(name)).exists():
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        mlflow.MlflowClient(f"sqlite:///{scratch}/mlflow.db").search_experiments(max_results=1)
        draft = file.with_name(f".{file.name}.{os.getpid()}.db")
        shutil.copyfile(Path(scratch, "mlflow.db"), draft)
    with suppress(OSError):  # Another has made it meanwhile, or else MLflow will.
        os.link(draft, file)
    draft.unlink()


def _by_key(values: dict[str, Any]) -> dict[str, Any]:
    """MLflow takes few characters in a key, and only what would be a plain relative path."""
    keyed: dict[str, Any] = {}
    for name, value in values.items():
        parts = _NOT_IN_A_KEY.sub("_", name)[:_LONGEST_KEY].split("/")
        key = first = "/".join(re.sub(r"^(\.+|$)", "_", part) for part in parts)
        twins = 1
        while key in keyed or (key != name and key in values):
            key = f"{first}_{(twins := twins + 1)}"
        keyed[key] = value
    return keyed


def _as_text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, list | dict) else str(value)
