"""Commands and sweeps whose output nobody reads."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

OBJECTIVE = "def objective(trial):\n    print('epoch 1')\n    return 1.0\n"
PROGRAM = """
import os, sys, optuna, freshsweep

def callback(study, trial):
    print("x" * 10_000)
    print("still in the buffer")
    assert all(os.readlink(f"/proc/self/fd/{n}") == os.devnull for n in (0, 2))

study = optuna.create_study()
freshsweep.optimize(study, lambda trial: 1.0, 2, callbacks=[callback])
sys.exit(len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE])) != 2)
"""


@pytest.fixture
def lost(cli):
    """The options that give a process such a stream, or several."""
    cli.env.pop("PYTHONUNBUFFERED", None)
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1", cli.folder / "s")
    with ExitStack() as files:

        def options(kind, *names):
            if kind == "closed":
                closing = " ".join(f"{['stdin', 'stdout', 'stderr'].index(n)}>&-" for n in names)
                return {"prefix": ["sh", "-c", f'exec "$@" {closing}', "sh"]}
            if kind == "full":
                writer = os.open("/dev/full", os.O_WRONLY)
            else:
                reader, writer = os.openpty() if kind == "hung up" else os.pipe()
                os.close(reader)
            files.callback(os.close, writer)
            return dict.fromkeys(names, writer)

        yield options


@pytest.mark.parametrize(
    ("kind", "command", "status"),
    [
        ("broken", "--help", 141),
        ("closed", "--version", 141),
        ("hung up", "run --help", 141),
        ("hung up", "status s", 141),
        ("closed", "show s 0", 141),
        ("broken", "report s -o /dev/stdout", 141),
        ("broken", "report s", 0),
    ],
)
def test_a_command_that_only_prints_ends_quietly(cli, lost, kind, command, status):
    done = cli(*command.split(), **lost(kind, "stdout"))
    assert (done.returncode, done.stderr) == (status, "")


def test_output_that_a_full_disk_loses_is_a_failure(cli, lost):
    done = cli("export", "s", **lost("full", "stdout"))
    assert done.returncode == 1
    assert done.stderr == "freshsweep: [Errno 28] No space left on device\n"


@pytest.mark.parametrize("kind", ["broken", "closed", "hung up", "full"])
def test_bad_usage_is_still_status_2(cli, lost, kind):
    done = cli("status", **lost(kind, "stderr"))
    assert (done.returncode, done.stdout) == (2, "")


def test_a_sweep_has_its_own_status(cli, lost):
    cli.write("t.py", OBJECTIVE)
    run = ("run", "t.py:objective", "trials=2")
    options = lost("broken", "stdout") | lost("closed", "stdin", "stderr")
    assert cli(*run, **options).returncode == 0
    assert [record["outcome"] for record in cli.records("sweeps/objective")] == ["complete"] * 2
    assert cli(*run, **lost("full", "stdout", "stderr")).returncode == 0


def test_optimize_goes_on(cli, lost):
    cli.write("program.py", PROGRAM)
    options = lost("hung up", "stdout") | lost("closed", "stdin", "stderr")
    assert cli.python("program.py", **options).returncode == 0


def test_the_command_that_resumes_is_printed_once(cli):
    cli.write("t.py", "import time\ndef objective(trial):\n    time.sleep(500)\n")
    driver = cli.start("run", "t.py:objective")
    assert driver.stderr.readline().startswith("Sweep objective")
    driver.send_signal(signal.SIGINT)
    done = cli.finish(driver)
    assert done.returncode == 130 and "0 of 100 trials finished" in done.stdout
    assert (done.stdout + done.stderr).count("freshsweep run t.py:objective") == 1
