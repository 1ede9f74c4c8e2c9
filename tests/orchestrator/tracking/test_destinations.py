"""Each tracker's real library, on a local store. They stay in a process of their own."""

import json

import pytest

from tests.support.trackers import QUIET, tensorboard_runs, wandb_runs

SCRIPT = """
import json, math, os, pathlib, warnings
from unittest import mock
import mlflow, optuna, wandb
from optuna.distributions import CategoricalDistribution
from freshsweep import passwords
from freshsweep.model.record import Memory
from freshsweep.orchestrator.tracking.run_contents import tracked
from freshsweep.orchestrator.tracking.deliveries import Assignment, Point
from freshsweep.orchestrator.tracking.sender import Sender
from freshsweep.storage.format import KEY, TrialEntry
from freshsweep.storage.outside import state_of

passwords.know_url("postgresql://me:hunter2222@db/x")
warnings.simplefilter("ignore")

def trial(number, outcome):
    params = {"lr": 0.5, "a (b)": [1, 2], "a [b]": None, "../up": "x" * 9000}
    entry = TrialEntry(seed=7, sweep_seed=0, outcome=outcome, memory=Memory(host_peak_bytes=2048),
                       error="Lost: hunter2222" if outcome == "oom" else None)
    made = optuna.create_trial(
        state=optuna.trial.TrialState[state_of(outcome)],
        value=0.25 if outcome == "complete" else None,
        params=params,
        distributions={name: CategoricalDistribution([one]) for name, one in params.items()},
        user_attrs={"note": object, "url": {"db": "hunter2222"}},
        system_attrs={KEY: entry.stored()},
        intermediate_values={0: 3.0, 5: 2.0},
    )
    made.number = number
    packed = tracked(made, "a/b: c", ["loss"])
    packed.curves["odd"] = [Point(0, math.nan, 1.0), Point(1, math.inf, 2.0)]
    return packed

trials = [trial(*pair) for pair in enumerate(OUTCOMES)]
LAST_STEPS = {
    "mlflow": "mlflow.MlflowClient.set_terminated",
    "wandb": "wandb.Run.finish",
    "tensorboard": "pathlib.Path.replace",
}
here, found = pathlib.Path.cwd(), {}
for tracker, last_step in LAST_STEPS.items():
    assignment = Assignment(tracker, "a/b: c", "key", here, here)
    sender = Sender(assignment)
    sender.deliver(trials[1])
    with mock.patch(last_step, side_effect=OSError("cut off")):
        assert sender.deliver(trials[0]).cause == "OSError: cut off"
    for one in (trials[0], *trials[2:]):
        assert one.number in sender.deliver(one).numbers
    found[tracker] = sorted(Sender(assignment).deliver(trials[0]).numbers)

client, found["runs"] = mlflow.MlflowClient(), []
for run in client.search_runs([client.get_experiment_by_name("team").experiment_id]):
    curve = client.get_metric_history(run.info.run_id, "report/loss")
    found["runs"].append(run.to_dictionary() | {"curve": [[m.step, m.value] for m in curve]})
found["runs"].sort(key=lambda run: run["info"]["run_name"])
(here / "found.json").write_text(json.dumps(found, default=str))
"""
OUTCOMES = ["complete", "pruned", "skipped", "stopped", "oom"]


@pytest.fixture(scope="module")
def sent(shared_cli):
    """Trial 0 is cut off before its last step and sent again, then once more by a new sender."""
    shared_cli.write("send.py", f"OUTCOMES = {OUTCOMES}\n{SCRIPT}")
    env = {k: v for k, v in shared_cli.env.items() if not k.startswith(("MLFLOW_", "WANDB_"))}
    shared_cli.env = env | QUIET | {"MLFLOW_EXPERIMENT_NAME": "team", "WANDB_TAGS": "mine"}
    done = shared_cli.python("send.py")
    assert done.returncode == 0, done.stderr
    return shared_cli.folder, json.loads((shared_cli.folder / "found.json").read_text())


def test_a_new_sender_finds_what_each_tracker_has_and_none_has_a_password(sent):
    folder, found = sent
    assert found["mlflow"] == found["wandb"] == found["tensorboard"] == [0, 1, 2, 3, 4]
    files = [file for file in folder.rglob("*") if file.is_file() and file.name != "send.py"]
    assert [file for file in files if b"hunter2222" in file.read_bytes()] == []


def test_mlflow(sent):
    runs = sent[1]["runs"]
    assert [run["info"]["status"] for run in runs] == ["FINISHED"] * 3 + ["KILLED", "FAILED"]
    assert [run["data"]["tags"]["freshsweep.outcome"] for run in runs] == OUTCOMES
    params, metrics = runs[0]["data"]["params"], runs[0]["data"]["metrics"]
    assert (params["lr"], params["a _b_"], params["a _b__2"]) == ("0.5", "[1, 2]", "None")
    assert metrics["value"] == metrics["loss"] == 0.25 and metrics["memory/host_peak_bytes"] == 2048
    assert runs[0]["curve"] == [[0, 3.0], [5, 2.0]]
    assert runs[4]["data"]["tags"]["freshsweep.error"] == "Lost: ***"


def test_wandb(sent):
    runs = wandb_runs(sent[0])
    assert [run["exit"] for run in runs] == [0, 0, 0, 0, 1]
    assert [list(run["run"].tags) for run in runs] == [["mine", outcome] for outcome in OUTCOMES]
    first = runs[0]
    assert (first["run"].project, first["run"].display_name) == ("a_b_ c", "trial-0")
    assert (first["config"]["lr"], first["config"]["a (b)"]) == (0.5, [1, 2])
    assert (first["summary"]["loss"], first["summary"]["memory/host_peak_bytes"]) == (0.25, 2048)
    curve = [(row["_step"], row["report/loss"]) for row in first["history"] if "report/loss" in row]
    assert curve == [(0, 3), (5, 2)]


def test_tensorboard(sent):
    from tensorboard.plugins.hparams import api_pb2, metadata

    runs = list(tensorboard_runs(sent[0]).values())
    contents = [run.PluginTagToContent("hparams") for run in runs]
    ends = [
        metadata.parse_session_end_info_plugin_data(c[metadata.SESSION_END_INFO_TAG])
        for c in contents
    ]
    assert [end.status == api_pb2.STATUS_FAILURE for end in ends] == [False] * 4 + [True]
    start = contents[1][metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(start).hparams
    assert (hparams["lr"].number_value, hparams["outcome"].string_value) == (0.5, "pruned")
    assert [(one.step, one.value) for one in runs[0].Scalars("report/loss")] == [(0, 3), (5, 2)]
    assert [one.value for one in runs[0].Scalars("loss")] == [0.25]
