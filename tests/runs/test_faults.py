"""Whole sweeps that meet a fault of their own code, of Ray, or of the machine."""

import json
import os
import resource
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from freshsweep.system import procfs
from tests.support.family import find

SAVING = """
import multiprocessing, threading, time
import freshsweep

def save(name):
    time.sleep(4)
    (freshsweep.trial_dir() / name).touch()

freshsweep.report(1.0)
if freshsweep.current_trial().number == 0:
    threading.Thread(target=lambda: (threading.main_thread().join(), save("thread"))).start()
    multiprocessing.Process(target=time.sleep, args=[600], daemon=True).start()
elif freshsweep.current_trial().number == 1:
    multiprocessing.Process(target=save, args=["child"]).start()
else:
    threading.Thread(target=time.sleep, args=[600]).start()
"""


def test_a_script_is_waited_for_as_python_would_up_to_its_timeout(cli):
    cli.write("train.py", SAVING)
    cli.write("s.json", json.dumps({"command": ["python", "train.py"], "pruner": "none"}))
    cli.ok("run", "s.json", "trials=3", "parallel=3", "trial_timeout=12")
    assert [r["outcome"] for r in cli.records("sweeps/s")] == ["complete", "complete", "timeout"]
    assert all((cli.folder / "sweeps/s/trials" / name).exists() for name in ("0/thread", "1/child"))


DYING = """
import atexit, os, signal, subprocess, threading
import freshsweep

def save():
    threading.main_thread().join()
    os.kill(os.getpid(), signal.SIGKILL)

freshsweep.report(1.0)
match freshsweep.current_trial().number:
    case 0: threading.Thread(target=save).start()
    case 1: atexit.register(os._exit, 3)
    case 2: subprocess.Popen(["sleep", "600"])
"""


def test_a_script_that_dies_as_it_exits_has_failed_and_what_it_leaves_is_named(cli):
    cli.write("train.py", DYING)
    cli.write("s.json", json.dumps({"command": ["python", "train.py"], "pruner": "none"}))
    cli.without_ray().ok("run", "s.json", "trials=3", "retries=0")
    assert [r["outcome"] for r in cli.records("sweeps/s")] == ["crashed", "error", "complete"]
    assert "cut off: sleep 600" in (cli.folder / "sweeps/s/trials/2/log.txt").read_text()


@pytest.mark.parametrize(
    "body",
    [
        "freshsweep.optimize(optuna.create_study(), lambda trial: 0, 1)",
        "lightning.Trainer(accelerator='cpu', devices=2, strategy='ddp').fit(BoringModel())",
    ],
    ids=["a sweep", "a relaunch"],
)
def test_a_trial_that_starts_a_sweep_or_its_own_file_is_refused_at_once(cli, body):
    imports = "import lightning; from lightning.pytorch.demos.boring_classes import BoringModel"
    imports = imports if "lightning" in body else "import freshsweep, optuna"
    cli.write("train.py", f"{imports}\ndef objective(trial):\n    {body}\n")
    done = cli.without_ray()("run", "train.py:objective", "parallel=1", "gpus=0")
    assert done.returncode == 2 and "set `ranks`" in done.stderr, done.stderr
    assert [record["state"] for record in cli.records("sweeps/objective")] == ["WAITING"]


def test_a_trials_own_child_cannot_start_a_sweep(cli):
    cli.write("train.py", "def objective(trial): ...")
    done = cli("run", "train.py:objective", env={"FRESHSWEEP_SWEEP": "/sweeps/outer"})
    assert done.returncode == 2 and "/sweeps/outer" in done.stderr


WAITING = """
import os, time

def objective(trial):
    open("begun", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
    return 0
"""


def test_a_dead_raylet_and_a_frozen_dispatcher_are_replaced(cli):
    cli.write("train.py", WAITING)
    driver, begun = cli.start("run", "train.py:objective", "trials=1"), cli.folder / "begun"
    for role, fault in (("raylet", "kill"), ("dispatcher", "suspend")):
        cli.until(begun.exists)
        begun.unlink()
        getattr(find(driver.pid, role)[0], fault)()
        with suppress(IndexError, psutil.Error):  # A supervisor can outlive the raylet.
            find(driver.pid, "template")[0].kill()
    cli.until(begun.exists)
    (cli.folder / "go").touch()
    done = cli.finish(driver)
    assert done.returncode == 0 and done.stderr.count("and is replaced") >= 2, done.stderr
    assert not cli.processes()


def limited(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_an_odd_temporary_folder_and_few_open_files_work_or_are_named(cli):
    cli.write("train.py", "def objective(trial): return 0")
    run = ("run", "train.py:objective", "trials=1")
    done = cli(*run, preexec_fn=limited(32, 32))
    assert done.returncode == 2 and "ulimit -n" in done.stderr
    with tempfile.TemporaryDirectory(prefix="é", dir="/tmp") as folder:
        cli.ok(*run, env={"TMPDIR": folder}, preexec_fn=limited(32, 128))


@pytest.fixture
def cgroup(cli):
    """The file that puts a process under a limit of memory."""
    paths = dict(procfs.cgroups())
    older = "memory" in paths
    own = f"/sys/fs/cgroup/memory{paths['memory']}" if older else f"/sys/fs/cgroup{paths['']}"
    group = Path(own, f"freshsweep-{os.getpid()}")
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"needs the right to make a cgroup: {error}")
    try:
        if not (limit := group / ("memory.limit_in_bytes" if older else "memory.max")).exists():
            pytest.skip("needs a cgroup whose children may limit memory")
        limit.write_text(str(1400 << 20))
        yield group / "cgroup.procs"
    finally:
        cli.close()
        cli.until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


HOG = """
import pathlib, time
import torch

def fill(_=None):
    return [b"x" * (50 << 20) for _ in range(40)]

def objective(trial):
    if trial.number == 0:
        while not pathlib.Path("go").exists():
            time.sleep(0.05)
    elif trial.number == 1:
        fill()
    else:
        list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=fill))
    return 0
"""


def test_the_kernel_kills_the_trial_that_took_the_memory_and_not_its_neighbour(cli, cgroup):
    cli.write("train.py", HOG)
    run = ("run", "train.py:objective", "trials=3", "parallel=2")
    driver = cli.start(*run, preexec_fn=lambda: cgroup.write_text("0"))
    log = cli.folder / "sweeps/objective/driver.log"
    cli.until(lambda: log.exists() and "runs again alone" in log.read_text())
    (cli.folder / "go").touch()
    assert cli.finish(driver).returncode == 0
    records = cli.records("sweeps/objective")
    assert [record["outcome"] for record in records] == ["complete", "oom", "oom"]
    assert records[0]["attempts"] == 1 and "DataLoader" in records[2]["error"]
