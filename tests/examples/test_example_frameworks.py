"""Each framework example, swept for real: a good trial completes, and a bad one is pruned."""

import json
from pathlib import Path
from typing import Any

import optuna
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "frameworks"
EPOCHS = 8
GOOD, BAD = {"lr": 0.01, "width": 64}, {"lr": 0.00002, "width": 64}
GPUS = [0, pytest.param(1, marks=pytest.mark.gpu)]

Record = dict[str, Any]


def sweep(cli: Any, folder: Path, name: str, points: list[Record], *more: str) -> list[Record]:
    """Runs exactly these points, in order, with pruning from the second on."""
    settings = [f"dir={folder}", f"enqueue={json.dumps(points)}", f"trials={len(points)}"]
    settings += ["parallel=1", "seed=0", "pruner.n_startup_trials=1"]
    if "gpus=1" not in more:
        cli.without_ray()
        settings += ["cpus=1"]
    cli.ok("run", EXAMPLES / f"{name}.yaml", *settings, *more)
    return cli.records(folder)


def reports(folder: Path) -> list[dict[int, float]]:
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{folder}/study.db")
    return [trial.intermediate_values for trial in study.trials]


def outcomes(records: list[Record]) -> list[str]:
    return [record["outcome"] for record in records]


def wrapped(folder: Path, example: str, body: str) -> str:
    """The setting that runs `body` in the worker, and then the example's objective."""
    file = folder / "wrapped.py"
    file.write_text(
        f"import os, signal, sys\nsys.path.insert(0, {str(EXAMPLES)!r})\n"
        f"import freshsweep, {example}\n"
        f"def objective(trial):{body}\n    return {example}.objective(trial)\n"
    )
    return f"objective={file}:objective"


@pytest.mark.parametrize(
    ("name", "gpus"),
    [
        ("lightning", 0),
        pytest.param("lightning", 1, marks=pytest.mark.gpu),
        ("argparse", 0),
        ("hydra", 0),
    ],
)
def test_a_bad_trial_is_pruned_at_its_first_epoch(
    cli: Any, tmp_path: Path, name: str, gpus: int
) -> None:
    points = [GOOD, BAD]
    if name == "hydra":
        points = [{"optimizer.lr": point["lr"], "width": point["width"]} for point in points]
    records = sweep(cli, tmp_path, name, points, f"gpus={gpus}")
    assert outcomes(records) == ["complete", "pruned"]
    assert records[0]["values"][0] > 0.8
    assert [list(steps) for steps in reports(tmp_path)] == [list(range(EPOCHS)), [0]]
    assert bool(records[0]["memory"]["gpu_peak_allocated_bytes"]) == bool(gpus)
    if name == "hydra":
        overrides = tmp_path / "trials" / "0" / ".hydra" / "overrides.yaml"
        assert "optimizer.lr=0.01" in overrides.read_text()


def test_the_trainer_fine_tunes_and_is_pruned(cli: Any, tmp_path: Path) -> None:
    """fetch_model.py, beside this file, puts the model in the local cache."""
    cli.env["HF_HUB_OFFLINE"] = "1"
    points = [{"learning_rate": rate, "weight_decay": 0.0} for rate in (0.0003, 0.000002)]
    records = sweep(cli, tmp_path, "transformers", points, "gpus=0", "trial_seed=same")
    assert outcomes(records) == ["complete", "pruned"]
    assert records[0]["values"][0] < 0.5  # Chance is 0.69.
    assert [list(steps) for steps in reports(tmp_path)] == [[3, 6, 9], [3]]


@pytest.mark.parametrize("gpus", GPUS)
def test_accelerate_computes_in_each_trials_own_precision(
    cli: Any, tmp_path: Path, gpus: int
) -> None:
    points = [{"lr": 0.01, "mixed_precision": "bf16"}, {"lr": 0.00002, "mixed_precision": "no"}]
    records = sweep(cli, tmp_path, "accelerate", points, f"gpus={gpus}")
    assert outcomes(records) == ["complete", "pruned"]
    assert [record["profile"]["compute_dtype"] for record in records] == ["bfloat16", "float32"]


KILL_AFTER_THE_FOURTH_EPOCH = """
    report = freshsweep.report
    def report_and_die(value, step):
        report(value, step)
        if (trial.number, freshsweep.attempt(), step) == (0, 1, 3):
            os.kill(os.getpid(), signal.SIGKILL)
    freshsweep.report = report_and_die"""


def test_a_killed_trial_goes_on_from_its_checkpoint(cli: Any, tmp_path: Path) -> None:
    objective = wrapped(tmp_path, "with_checkpoints", KILL_AFTER_THE_FOURTH_EPOCH)
    folder = tmp_path / "sweep"
    records = sweep(cli, folder, "checkpoints", [GOOD, GOOD, BAD], objective, "trial_seed=same")
    killed, undisturbed, _ = records
    assert outcomes(records) == ["complete", "complete", "pruned"]
    assert (killed["attempts"], undisturbed["attempts"]) == (2, 1)
    assert "attempt 2 resumes after 4 epochs" in (folder / killed["log"]).read_text()
    assert killed["values"] == undisturbed["values"]
    assert reports(folder)[0] == reports(folder)[1]


NEVER_CLOSE_IN_LATER_TRIALS = """
    if trial.number:
        with_tensorboard.SummaryWriter.close = lambda self: None"""


def test_tensorboard_files_are_complete_closed_or_not(cli: Any, tmp_path: Path) -> None:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    objective = wrapped(tmp_path, "with_tensorboard", NEVER_CLOSE_IN_LATER_TRIALS)
    folder = tmp_path / "sweep"
    records = sweep(cli, folder, "tensorboard", [GOOD, GOOD, BAD], objective, "trial_seed=same")
    assert outcomes(records) == ["complete", "complete", "pruned"]
    for number, reported in enumerate(reports(folder)):
        events = EventAccumulator(str(folder / "trials" / str(number))).Reload()
        assert {one.step: one.value for one in events.Scalars("accuracy")} == reported
