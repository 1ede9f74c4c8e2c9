"""One sweep of a project with configs/, src/ and data/, which several tests read."""

import pytest

SECRET, PLAIN = "hunter2hunter", "plain-value"
TRAIN = """
import multiprocessing, os, subprocess
import joblib, torch
import freshsweep, pkg

EARLY = os.environ.get("FRESHSWEEP_TRIAL")

def variables():
    return [os.environ[f"FRESHSWEEP_{name}"] for name in ("TRIAL", "TRIAL_DIR")]

def objective(trial):
    if trial.number == 4:
        open("a.txt")
    if trial.number == 5:
        freshsweep.report({"accuracy": 0.5, "val_loss": 1.0})
    print(os.environ["MY_API_KEY"])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        trial.set_user_attr("in_pool", pool.apply(variables))
    trial.set_user_attr("in_shell", subprocess.getoutput("echo $FRESHSWEEP_TRIAL"))
    trial.set_user_attr("cpus", joblib.cpu_count())
    torch.save(trial.number, "checkpoint.pt")
    with open("data/x.txt") as file:
        return float(file.read()) + pkg.ONE + len(os.environ["MODE"])
"""
CONFIG = f"""
objective: train:objective
cwd: ..
env: {{PYTHONPATH: src, MODE: {PLAIN}}}
trials: 6
parallel: 1
cpus: 1
gpus: 0
isolation: audited
"""


@pytest.fixture(scope="module")
def done(shared_cli):
    shared_cli.write("configs/train.py", TRAIN)
    shared_cli.write("configs/a.yaml", CONFIG)
    shared_cli.write("configs/a.txt", "")
    shared_cli.write("src/pkg/__init__.py", "ONE = 1")
    shared_cli.write("data/x.txt", "1")
    return shared_cli.ok("run", "configs/a.yaml", f"env.MY_API_KEY={SECRET}")


@pytest.fixture(scope="module")
def records(shared_cli, done):
    return shared_cli.records("sweeps/a")


def test_the_first_line_says_how_many_run_at_once(shared_cli, done):
    first = f"Sweep a: 6 trials, 1 at once, in {shared_cli.folder}/sweeps/a"
    assert done.stderr.splitlines()[0] == first


def test_each_trial_and_its_children_have_its_variables_in_one_worker(shared_cli, records):
    for number, record in enumerate(records[:4]):
        folder = f"{shared_cli.folder}/sweeps/a/trials/{number}"
        expected = {"in_pool": [str(number), folder], "in_shell": str(number), "cpus": 1}
        assert record["user_attrs"] == expected
        assert record["values"] == [2 + len(PLAIN)]
        assert record["worker"]["trials_before"] == number


def test_reading_them_at_import_is_warned_of(done):
    assert done.stderr.count("reads FRESHSWEEP_TRIAL as it is imported") == 1


def test_the_shared_checkpoint_is_the_only_finding(done, records):
    found = {(one["kind"], one["where"]) for record in records[:4] for one in record["findings"]}
    assert found == {("file", "checkpoint.pt")}
    assert done.stderr.count("file: checkpoint.pt") == 1


def test_errors_say_what_to_do(done, records):
    assert done.stderr.count("Set `cwd: .` in a.yaml.") == 1
    assert "freshsweep.report(metrics['val_loss'])" in records[5]["error"]


def test_no_value_of_env_is_stored_or_shown(shared_cli, done):
    files = [file for file in (shared_cli.folder / "sweeps").rglob("*") if file.is_file()]
    everything = b"".join([*(file.read_bytes() for file in files), done.stderr.encode()])
    assert b"env.MY_API_KEY=***" in everything
    assert SECRET.encode() not in everything and PLAIN.encode() not in everything


def test_replay_takes_the_values_from_the_config_and_its_arguments(shared_cli, done):
    again = shared_cli.ok("replay", "sweeps/a", "1", "env.MY_API_KEY=another-key")
    assert "a.yaml as it is now: PYTHONPATH, MODE." in again.stderr
    assert "the same result" in again.stdout
