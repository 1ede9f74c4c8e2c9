"""TensorBoard. A run is a folder with one file of events, which gets its name once it is whole."""

# mypy: disable-error-code="import-untyped"

import json
import re
import time
from collections.abc import Iterator
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from freshsweep.orchestrator.tracking.deliveries import Assignment, Point, TrackedTrial

_OURS = "events.out.tfevents.*.freshsweep-"


class EventFiles:
    def __init__(self, assignment: Assignment) -> None:
        self._root, self._key = assignment.folder / "tensorboard", assignment.study_key

    def delivered(self) -> set[int]:
        names = (file.parent.name for file in self._root.glob(f"trial-*/{_OURS}{self._key}"))
        return {int(found[1]) for name in names if (found := re.fullmatch("trial-([0-9]+)", name))}

    def send(self, trial: TrackedTrial) -> None:
        folder = self._root / trial.name
        if any(folder.glob(f"{_OURS}*")):  # Of another study, which had the sweep's folder before.
            folder.rename(f"{folder}.old-{time.time_ns()}")
        folder.mkdir(parents=True, exist_ok=True)
        with (draft := folder / ".draft").open("wb") as file:
            writer = RecordWriter(file)
            for event in _events(trial, f"{self._key}/{trial.name}"):
                writer.write(event.SerializeToString())
        draft.replace(folder / f"{_OURS.replace('*', str(int(trial.ended)))}{self._key}")


def _events(trial: TrackedTrial, group: str) -> Iterator[Any]:
    yield Event(wall_time=trial.started, file_version="brain.Event:2")
    columns = {"outcome": trial.facts["outcome"]} | trial.params
    hparams = {name: _as_hparam(value) for name, value in columns.items()}
    start = summary_v2.hparams_pb(hparams, group, trial.started)
    yield Event(wall_time=trial.started, summary=start)
    finals = {name: [Point(0, value, trial.ended)] for name, value in trial.results.items()}
    for tag, points in (trial.curves | finals).items():
        for step, value, moment in points:
            scalar = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
            yield Event(wall_time=moment, step=step, summary=scalar)
    for name, fact in trial.facts.items():
        block = re.sub(r"(?m)^", "    ", str(fact).replace("\r", "\n"))  # It is read as Markdown.
        yield Event(wall_time=trial.ended, summary=text_pb(f"freshsweep/{name}", block))
    yield Event(wall_time=trial.ended, summary=_end_of(trial))


def _as_hparam(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else json.dumps(value)


def _end_of(trial: TrackedTrial) -> Any:
    """TensorBoard's own function for this needs TensorFlow."""
    status = api_pb2.STATUS_FAILURE if trial.ending == "failed" else api_pb2.STATUS_SUCCESS
    end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=trial.ended)
    about = metadata.create_summary_metadata(
        plugin_data_pb2.HParamsPluginData(session_end_info=end)
    )
    tag, tensor = metadata.SESSION_END_INFO_TAG, metadata.NULL_TENSOR
    return Summary(value=[Summary.Value(tag=tag, metadata=about, tensor=tensor)])
