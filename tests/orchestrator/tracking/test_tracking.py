"""The real driver and real senders, on imaginary supervisors."""

import os
import signal
import sys
from collections import deque

import psutil
import pytest

from freshsweep import Refused
from freshsweep.errors import Interrupted
from freshsweep.model.record import Report, TrialRecord
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.tracking import outbox, run_contents, session
from freshsweep.orchestrator.tracking.deliveries import Delivered, Undelivered
from freshsweep.orchestrator.tracking.last_round import Allowance
from freshsweep.storage.mirror import running_trial
from tests.support.simulation import Simulation
from tests.support.trackers import tensorboard_runs


def square(trial):
    return trial.suggest_float("x", -1, 1) ** 2


def below_us():
    return {child.pid for child in psutil.Process().children(recursive=True)}


def test_a_tracker_that_was_down_gets_each_trial_once_later(tmp_path):
    before = below_us()
    (tmp_path / "tensorboard").write_text("in the way")
    down = Simulation(square)
    records = down.run(tmp_path, trials=3, track="tensorboard")
    assert [record.outcome for record in records] == ["complete"] * 3
    warning, remark = down.said
    assert warning.startswith("Warning: TensorBoard is not taking trials. NotADirectoryError")
    assert remark.startswith("TensorBoard may lack 3 trial(s).")
    (tmp_path / "tensorboard").unlink()
    Simulation(square).run(tmp_path, trials=3, track="tensorboard")
    written = {file: file.stat().st_ino for file in tmp_path.rglob("*tfevents*")}
    records = (later := Simulation(square)).run(tmp_path, trials=5, track="tensorboard")
    values = [run.Scalars("value") for run in tensorboard_runs(tmp_path).values()]
    assert [one.value for [one] in values] == pytest.approx([r.values[0] for r in records])
    assert len(written) == 3 and all(file.stat().st_ino == ino for file, ino in written.items())
    assert not [text for text in later.said if "Sending" not in text] and below_us() == before


@pytest.fixture
def hanging(tmp_path):
    """Through `env`, a library that starts a process and then never answers."""
    (library := tmp_path / "site/tensorboard").mkdir(parents=True)
    code = "import subprocess; subprocess.run(['sleep', '600'], start_new_session=True)"
    (library / "__init__.py").write_text(code)
    return {"track": "tensorboard", "env": {"PYTHONPATH": str(library.parent)}}


def test_a_hung_tracker_holds_up_nothing_and_leaves_no_process(tmp_path, hanging, monkeypatch):
    monkeypatch.setattr(session, "AT_THE_END", Allowance(idle_s=0.5, total_s=1e9))
    monkeypatch.setattr(outbox, "SILENCE_S", 0.0)
    before, simulation = below_us(), Simulation(square)
    assert len(simulation.run(tmp_path / "sweep", trials=20, **hanging)) == 20
    assert sum("has not answered" in text for text in simulation.said) == 1
    assert "may lack 20 trial(s)" in simulation.said[-1] and below_us() == before


def test_ctrl_c_does_not_wait_for_a_hung_tracker(tmp_path, hanging, monkeypatch):
    def interrupted(trial):
        return os.kill(os.getpid(), signal.SIGINT) or 0 if trial.number == 2 else 0

    monkeypatch.setattr(session, "AT_THE_END", Allowance(idle_s=1e9, total_s=1e9))
    monkeypatch.setattr(session, "AFTER_A_SIGNAL", Allowance(idle_s=1e9, total_s=0.1))
    before, simulation = below_us(), Simulation(interrupted)
    with pytest.raises(Interrupted):
        simulation.run(tmp_path / "sweep", trials=5, **hanging)
    assert "may lack 2 trial(s)" in simulation.said[-1] and below_us() == before


def test_a_missing_library_is_refused_though_a_folder_has_its_name(tmp_path, monkeypatch):
    (tmp_path / "wandb").mkdir()
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    with monkeypatch.context() as patch, pytest.raises(Refused, match="run: pip install wandb"):
        patch.setattr(sys, "path", [str(tmp_path)])
        session._check_library("wandb")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(Refused, match="MLflow is not installed"):
        Simulation(lambda trial: pytest.fail("a trial ran")).run(tmp_path, track="mlflow")


class Line:
    """A sender that answers at once, with what `answer` gives for a number."""

    def __init__(self, answer):
        self.channel, self.at_end = self, False
        self._answer, self._answers = answer, deque()

    def post(self, number):
        if (answer := self._answer(number)) is None:
            self.at_end = True
        else:
            self._answers.append(answer)

    def drain(self):
        return [self._answers.popleft()] if self._answers else []

    def flush(self):
        pass

    close = flush


def test_the_outbox_outlasts_an_outage_a_death_and_a_trial_that_is_refused(monkeypatch):
    clock, tries, arrived = [0.0], [], []
    monkeypatch.setattr(outbox, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    def answer(number):
        tries.append(clock[0])
        if clock[0] < 100 or number == 0:
            return None if len(tries) == 2 else Undelivered("no", is_unreachable=number != 0)
        arrived.append(number)
        return Delivered(frozenset({number}))

    box = outbox.Outbox(lambda: Line(answer), lambda number: number, lambda cause: None)
    for number in range(4):
        box.add(number)
    for clock[0] in range(200):
        box.advance()
    assert sorted(arrived) == [1, 2, 3] and box.missing == {0}
    assert sum(moment < 100 for moment in tries) < 10


def test_logged_names_stay_and_every_step_has_its_memory(monkeypatch):
    report = Report(step=4, value=1, values=[1, 2], host_bytes=10, gpu_bytes=20)
    metrics = {"loss": [(0, 9.0)], "duration_s": [(0, 8.0)]}
    fields = {"values": [1, 2], "duration_s": 3, "reports": [report], "metrics": metrics}
    record = TrialRecord(number=0, state="COMPLETE", outcome="complete", **fields)
    monkeypatch.setattr(run_contents, "record_of", lambda trial: record)
    packed = run_contents.tracked(running_trial(), "sweep", ["loss", "size"])
    assert packed.results == {"values.0": 1, "values.1": 2, "size": 2, "duration_s": 3}
    assert {name: point[:2] for name, [point] in packed.curves.items()} == {
        "report/loss": (4, 1),
        "report/size": (4, 2),
        "memory/host_bytes": (4, 10),
        "memory/gpu_bytes": (4, 20),
        "loss": (0, 9),
        "log/duration_s": (0, 8),
    }


def test_the_runs_own_observer_still_hears_everything():
    assert {name for name in vars(Observer) if name[0] != "_"} <= vars(session.Trackers).keys()
