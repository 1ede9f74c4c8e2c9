"""configs/slurm.sbatch on a real Slurm with two nodes."""

from pathlib import Path

import optuna
import pytest

import freshsweep
from tests.support.slurm import Slurm
from tests.support.waiting import until

SCRIPT = Path(__file__).parents[2] / "configs/slurm.sbatch"
OBJECTIVE = """
import signal, socket
import freshsweep

def objective(trial):
    checkpoint = freshsweep.trial_dir() / "checkpoint"
    if checkpoint.exists() and trial.number < 2:
        return trial.suggest_float("x", 0, 1)
    checkpoint.write_text(socket.gethostname())
    signal.pause()
"""


@pytest.fixture
def slurm(network, tmp_path_factory):
    for _ in range(2):
        network.add()
    with Slurm(network, tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


def test_a_job_uses_both_nodes_resumes_after_a_requeue_and_can_be_cancelled(
    slurm, network, tmp_path
):
    (tmp_path / "train.py").write_text(OBJECTIVE)
    site = ("--parsable", "--gpus-per-node=0", "--cpus-per-task=1")
    job = slurm.run("sbatch", *site, SCRIPT, "train.py:objective", "dir=sweep", cwd=tmp_path)

    def hosts():
        assert slurm.job(job)["JobState"] != "FAILED", (tmp_path / f"slurm-{job}.out").read_text()
        return sorted(
            filter(None, map(Path.read_text, tmp_path.glob("sweep/trials/**/checkpoint")))
        )

    until(lambda: hosts() == ["node1", "node2"])
    slurm.run("scancel", "--batch", "--signal=USR1", job)  # As Slurm does before the time limit.
    until(lambda: len(hosts()) == 4)
    slurm.run("scancel", job)
    until(lambda: slurm.job(job)["JobState"] == "CANCELLED")

    assert slurm.job(job)["Restarts"] == "1"
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/sweep/study.db")
    states = [record.state for record in freshsweep.records(study)]
    assert states == ["COMPLETE", "COMPLETE", "WAITING", "WAITING"]
    for node in network.nodes:
        until(lambda node=node: len(node.processes()) == 1, 30)  # Its slurmd.
        assert [*node.stores(), *node.path("/tmp").glob("ray*")] == []
