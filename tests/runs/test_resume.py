"""Stopping, killing and resuming a sweep, on each storage."""

import json
import signal

import optuna
import psutil
import pytest

import freshsweep
from freshsweep.storage.lookup import find_sweep
from tests.support.family import find

GATED = """
import json, os, time
from pathlib import Path
import freshsweep

def objective(trial):
    x, y = trial.params["x"], trial.suggest_float("y", 0, 1)
    with open(freshsweep.trial_dir() / "seen", "a") as seen:
        print(json.dumps([x, y, __import__("torch").rand(1).item()]), file=seen)
    while trial.number >= 2 and not Path("open").exists():
        Path(f"waiting-{trial.number}-{freshsweep.attempt()}").touch()
        time.sleep(0.05)
    return x + y
"""


def configure(cli, **keys):
    cli.write("train.py", GATED)
    config = {
        "objective": "train.py:objective",
        "space": {"x": {"low": 0.0, "high": 1.0}},
        "sampler": "random",
        "trials": 6,
        "seed": 1,
        "parallel": 2,
        "gpus": 0,
        "retries": 0,
    }
    cli.write("s.json", json.dumps(config | keys))


def wait_at_the_gate(cli, attempt=1):
    cli.until(lambda: all((cli.folder / f"waiting-{n}-{attempt}").exists() for n in (2, 3)))


def assert_whole(cli, trials):
    records = cli.records("sweeps/s")
    assert [record["outcome"] for record in records] == ["complete"] * trials
    assert len({record["params"]["x"] for record in records}) == trials
    for record in records:
        seen = (cli.folder / f"sweeps/s/trials/{record['number']}/seen").read_text().splitlines()
        assert len(set(seen)) == 1, "every attempt has the same parameters and seed"
        assert json.loads(seen[0])[:2] == list(record["params"].values())
    return records


def assert_stopped_midway(cli):
    cli.until(lambda: not cli.processes(), 15)
    assert [r["outcome"] for r in cli.records("sweeps/s")] == ["complete"] * 2 + [None] * 2


def test_killed_helpers_are_replaced_and_ctrl_c_stops_until_the_same_command(cli):
    configure(cli)
    driver = cli.start("run", "s.json")
    wait_at_the_gate(cli)
    second = cli("run", "s.json")
    assert second.returncode == 2 and f"pid {driver.pid}" in second.stderr
    for attempt, role in ((2, "template"), (3, "supervisor")):
        find(driver.pid, role)[0].kill()
        wait_at_the_gate(cli, attempt)
    driver.send_signal(signal.SIGINT)
    stopped = cli.finish(driver)
    assert stopped.returncode == 130 and "freshsweep run s.json" in stopped.stderr
    assert_stopped_midway(cli)

    (cli.folder / "open").touch()
    cli.ok("run", "s.json")
    ends = [attempt["end"] for attempt in assert_whole(cli, 6)[2]["history"]]
    assert ends == ["lost", "lost", "interrupted", "complete"]
    assert "6 of 6" in cli.ok("run", "s.json").stdout


def test_on_postgres_a_killed_driver_is_followed_at_once_and_a_restart_waited_for(cli, postgres):
    configure(cli, storage=postgres.new_database())
    first = cli.start("run", "s.json")
    wait_at_the_gate(cli)
    second = cli("run", "s.json")
    assert second.returncode == 2 and f"pid {first.pid}" in second.stderr
    assert find_sweep(cli.folder / "sweeps/s").read().driver_alive
    first.kill()
    assert_stopped_midway(cli)
    status = cli.ok("status", "sweeps/s").stdout
    assert "gone" in status

    with open(cli.folder / "stderr", "w") as stderr:
        driver = cli.start("run", "s.json", stderr=stderr)
    wait_at_the_gate(cli, attempt=2)
    postgres.stop()
    try:
        (cli.folder / "open").touch()
        cli.until(lambda: "Waiting for the database" in (cli.folder / "stderr").read_text())
    finally:
        postgres.start()
    done = cli.finish(driver)
    assert done.returncode == 0
    assert [record["attempts"] for record in assert_whole(cli, 6)] == [1, 1, 2, 2, 1, 1]
    kept = [file.read_text() for file in (cli.folder / "sweeps").rglob("*") if file.is_file()]
    shown = [status, done.stdout, cli.finish(first).stderr, (cli.folder / "stderr").read_text()]
    assert postgres.password not in "".join(kept + shown)


def fill_the_disk(cli, file, attempt):
    driver = cli.start("run", "s.json", "trials=500")
    wait_at_the_gate(cli, attempt)
    limit = (cli.folder / file).stat().st_size + 9000
    psutil.Process(driver.pid).rlimit(psutil.RLIMIT_FSIZE, (limit, limit))
    (cli.folder / "open").touch()
    done = cli.finish(driver)
    assert done.returncode == 1 and "disk may be full" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr
    stored = sum(record["outcome"] == "complete" for record in cli.records("sweeps/s"))
    return stored, done.stderr.count(" complete after ")


def test_a_full_disk_stops_the_sweep_and_the_study_still_opens(cli):
    configure(cli)
    stored, shown = fill_the_disk(cli, "sweeps/s/study.db", attempt=1)
    assert stored == shown >= 2


def test_a_journal_survives_sigterm_a_torn_line_and_a_full_disk(cli):
    configure(cli, storage="journal:study.log")
    driver = cli.start("run", "s.json")
    wait_at_the_gate(cli)
    driver.terminate()
    assert cli.finish(driver).returncode == 143
    assert_stopped_midway(cli)
    with open(cli.folder / "study.log", "a") as journal:
        journal.write('{"op_code": 5, "cut off')
    stored, shown = fill_the_disk(cli, "study.log", attempt=2)
    assert stored == 2 + shown > 2


def test_a_plain_study_is_continued_unless_its_direction_or_space_differs(cli):
    storage = f"sqlite:///{cli.folder}/plain.db"
    plain = optuna.create_study(study_name="s", storage=storage)
    plain.optimize(lambda t: t.suggest_float("x", 0, 1) + t.suggest_int("z", 1, 9), n_trials=2)
    plain.ask()
    configure(cli, storage=storage, trials=9, parallel=1, enqueue=[{"x": 0.5}])
    for change, said in (
        ({"direction": "maximize"}, "minimize"),
        ({"space.x": {"choices": [0.5]}}, '"x"'),
    ):
        with pytest.raises(freshsweep.ConfigError, match=said):
            freshsweep.run(cli.folder / "s.json", dir=cli.folder / "sweeps/s", **change)
    assert len(plain.trials) == 3

    objective = "lambda t: 0 if t.number == 3 else t.suggest_int('z', 1, 9, log=True)"
    cli.write("train.py", f"objective = {objective}\n")
    done = cli.without_ray()("run", "s.json")
    assert done.returncode == 2 and '"z"' in done.stderr and "left alone" in done.stderr
    states = [trial.state.name for trial in plain.trials]
    assert states == ["COMPLETE", "COMPLETE", "RUNNING", "COMPLETE", "WAITING"]
    assert plain.trials[3].params["x"] == 0.5


DRAWS = """
import os, random
import numpy as np, torch
SPLIT = random.random() + np.random.rand() + torch.rand(1).item()
ORDER = list({str(n) for n in range(50)}).index("7")

def objective(trial):
    trial.set_user_attr("import", [SPLIT, ORDER])
    drift = float(os.environ.get("DRIFT", 0))
    return SPLIT + torch.rand(1).item() + trial.params["a"] + trial.number + drift
"""


def test_a_grid_is_visited_once_across_resumes_and_its_trials_replay(cli):
    cli.write("train.py", DRAWS)
    space = {
        "a": {"choices": [1, 2, 3]},
        "b": {"low": 0.1, "high": 0.3, "step": 0.1, "when": {"a": [2, 3]}},
    }
    config = {"objective": "train.py:objective", "sampler": "grid", "parallel": 4, "space": space}
    cli.write("s.json", json.dumps(config | {"enqueue": [{"a": 2, "b": 0.3}], "gpus": 0}))
    cli.ok("run", "s.json", "trials=3")
    cli.ok("run", "s.json")
    records = cli.records("sweeps/s")
    points = [(record["params"]["a"], record["params"].get("b", 0)) for record in records]
    assert sorted(points) == [(1, 0), *((a, b) for a in (2, 3) for b in (0.1, 0.2, 0.3))]
    assert len({str(record["user_attrs"]) for record in records}) == 1, "each template drew alike"

    before = (cli.folder / "sweeps/s/study.db").read_bytes()
    same, drifted = (
        cli.start("replay", "s.json", n, env={"DRIFT": d}) for n, d in (("5", "0"), ("best", "1"))
    )
    same, drifted = cli.finish(same), cli.finish(drifted)
    assert same.returncode == 0 and "same result" in same.stdout
    assert drifted.returncode == 1 and "differs" in drifted.stdout
    assert (cli.folder / "sweeps/s/study.db").read_bytes() == before


def test_a_typo_halts_the_sweep_with_one_traceback(cli):
    cli.write("train.py", "def objective(trial):\n    return trial.sugest_float('x', 0, 1)\n")
    done = cli.without_ray()("run", "train.py:objective", "parallel=1")
    assert done.returncode == 1 and "halt_after" in done.stderr
    assert (done.stdout + done.stderr).count("Traceback") == 1
    assert len(cli.records("sweeps/objective")) == 5
