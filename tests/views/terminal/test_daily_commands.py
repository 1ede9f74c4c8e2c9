import json
import random

import pytest
from typer.testing import CliRunner

from freshsweep import Refused
from freshsweep.cli import app
from freshsweep.storage.lookup import find_sweep
from freshsweep.storage.notices.requests import unanswered
from freshsweep.system import trial_files
from freshsweep.system.trial_files import LogReader, TrialFiles
from tests.support.steered import Steered

SPACE = {"lr": {"low": 1e-4, "high": 1.0, "log": True}, "tag": {"choices": ["1", "b"]}}


def objective(trial):
    trial.suggest_int("layers", 1, 4)
    assert trial.number != 1
    return trial.params["lr"]


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr("freshsweep.cli.commands._keep_garbage", lambda: None)
    monkeypatch.chdir(tmp_path)
    Steered(objective, tmp_path / "sweeps" / "one").sweep_with(space=SPACE, trials=4, gpus=0)
    return "sweeps/one"


def command(*words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_best_gives_exact_values_and_an_absolute_folder(sweep, tmp_path):
    record = json.loads(command("best", sweep, "--format", "json"))
    exported = json.loads(command("export", sweep))
    assert record.pop("dir") == str(tmp_path / sweep / "trials" / str(record["number"]))
    assert record == min((one for one in exported if one["values"]), key=lambda one: one["values"])
    assert f"lr      {record['params']['lr']!r}\n" in command("best", sweep)


def test_list_shows_each_sweep_and_what_it_cannot_read(sweep, tmp_path):
    for place in ("broken", ".venv/hidden", f"{sweep}/trials/0"):
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / place / "sweep.json").write_text("{")
    _, broken, one, _, problem = command("list").splitlines()
    assert broken.split()[:4] == ["broken", "cannot", "be", "read"] and "sweep.json" in problem
    assert one.split()[:4] == [sweep, "b", "4/4", "1"] and "done" in one
    with pytest.raises(Refused, match="not a folder"):
        command("list", "nowhere")


def test_without_a_driver_requests_wait_and_status_says_so(sweep):
    assert "nothing to stop" in command("stop", sweep)
    assert "No driver is running" in command("add", sweep, "tag=1", "lr=1e-3", "layers=2")
    assert "No driver is running" in command("set", sweep, "trial_timeout=2m")
    added, changed = unanswered(find_sweep(sweep).study)
    assert added.values == {"tag": "1", "lr": 0.001, "layers": 2}
    assert changed.values == {"trial_timeout": 120}
    status = command("status", sweep)
    assert "add tag=1 lr=0.001 layers=2" in status and "# 1 failed trial" in status


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("add lr=2", "not in the range"),
        ("add tag=c", "not among the choices"),
        ("add layers=many", "not a number"),
        ("add layers=1.5", "not a value of"),
        ("add lr", "gives no value"),
        ("add lr=0.1 lr=0.2", "twice"),
        ("set paralel=2", 'did you mean "parallel"'),
        ("set cpus=2", "stop the sweep and resume"),
        ("set parallel=0", "parallel"),
        ("set trials=null", "needs a number"),
        ("set per_gpu=2", "gpus is 0"),
        ("stop 0", "already ended"),
        ("stop 7", "no trial 7"),
        ("retry 7", "no trial 7"),
        ("retry 1 trails=3", "trails"),
        ("logs 0", "not on this machine"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_stored(sweep, words, cause):
    name, *rest = words.split()
    with pytest.raises(Refused, match=cause):
        command(name, sweep, *rest)
    assert not unanswered(find_sweep(sweep).study)


def test_a_name_that_no_trial_has_asked_for_is_doubted(sweep):
    assert 'did you mean "layers"' in command("add", sweep, "layer=2")


@pytest.mark.parametrize("lines_a_read", [7, 900])
def test_a_log_is_followed_past_its_cap(tmp_path, monkeypatch, lines_a_read):
    monkeypatch.setattr(trial_files, "HEAD_BYTES", 5000)
    monkeypatch.setattr(trial_files, "TAIL_BYTES", 4000)
    files, draw = TrialFiles(tmp_path, 0), random.Random(0)
    log, reader, written, read = files.open_log(1), LogReader(files.log), b"", b""
    for index in range(2700):
        log.write(line := f"line {index} {'x' * draw.randrange(9)}\n".encode())
        written += line
        if (index + 1) % lines_a_read == 0:
            log.save_tail()
            read += reader.read_new()
    log.close()
    read += reader.read_new()
    if lines_a_read == 7:
        assert read == written
    else:
        assert read.endswith(written[-4000:]) and read.count(b"left out") == 3


def test_a_retry_waits_once_for_the_program_that_called_optimize(tmp_path):
    Steered(lambda trial: 1 / trial.number, tmp_path).optimize_with(None, 2)
    for words in ([], ["0"]):
        assert "run that program again" in command("retry", str(tmp_path), *words)
    records = Steered(lambda trial: 1.0, tmp_path).optimize_with(None, 0)
    assert [(one.outcome, one.retry_of) for one in records[2:]] == [("complete", 0)]
