"""Reading back what the trackers hold."""

import json
import struct

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}
_BLOCK = 1 << 15


def wandb_runs(folder):
    """Of W&B's offline files. Its Python package has their messages, but no reader."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in items}

    runs = []
    for file in folder.glob("wandb/offline-run-*/*.wandb"):
        run = {"config": {}, "summary": {}, "history": [], "exit": None}
        for record in map(Record.FromString, _messages(file.read_bytes())):
            match record.WhichOneof("record_type"):
                case "run":
                    run["run"] = record.run
                    run["config"] |= values(record.run.config.update)
                case "config" | "summary" as kind:
                    run[kind] |= values(getattr(record, kind).update)
                case "history":
                    run["history"].append(values(record.history.item))
                case "exit":
                    run["exit"] = record.exit.exit_code
        runs.append(run)
    return sorted(runs, key=lambda run: run["summary"].get("freshsweep.trial", -1))


def _messages(data):
    at, message = 7, b""
    while at + 7 <= len(data):
        if (room := _BLOCK - at % _BLOCK) < 7:
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        message += data[at + 7 : (at := at + 7 + length)]
        if kind in (1, 4):  # Whole, or a last piece.
            yield message
            message = b""


def tensorboard_runs(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    runs = sorted((folder / "tensorboard").iterdir(), key=lambda run: (len(run.name), run.name))
    return {run.name: EventAccumulator(str(run)).Reload() for run in runs}
