"""Sweeps on nodes that cannot see the project."""

import os

TRAIN = """
import os, subprocess
from pathlib import Path
from mine import scale

def objective(trial):
    trial.set_user_attr("node", os.environ["NODE"])
    if trial.number == 0:
        open("../data/large.bin")
    Path("result.txt").write_text("lost")
    offset = subprocess.check_output("../examples/offset.sh")
    return scale * int((Path(__file__).parent / "../data/rows").read_text()) + int(offset)
"""
CONFIG = """
objective: ../examples/train.py:objective
direction: minimize
env: {PYTHONPATH: ../src}
trials: 4
gpus: 0
cpus: 2
"""
CALLER = """
from functools import partial
from pathlib import Path
import freshsweep, optuna, helper

DATA = Path(__file__).parent / "data"

def objective(file, trial):
    return sum(int(Path(one).read_text()) for one in (DATA / "rows", file, helper.FILE))

helper.FILE = DATA / "rows"
study = optuna.create_study(study_name="s")
freshsweep.optimize(study, partial(objective, str(DATA / "rows")), n_trials=1, gpus=0)
print("best", study.best_value)
"""


def test_a_config_runs_on_a_copy_and_hears_what_is_missing_and_lost(cluster, cli):
    files = {".git/HEAD": "", "data/rows": "7", "src/mine/__init__.py": "scale = 10"}
    for name, text in (files | {"examples/train.py": TRAIN, "configs/s.yaml": CONFIG}).items():
        cli.write(name, text)
    cli.write("examples/offset.sh", "#!/bin/sh\necho 2").chmod(0o755)
    os.truncate(cli.write("data/large.bin", ""), 3 << 30)
    refused = cli("run", "configs/s.yaml", "dir=sweeps/s")
    assert refused.returncode == 2 and '"!../data/large.bin"' in refused.stderr

    done = cli.ok("run", "configs/s.yaml", "dir=sweeps/s", 'ship=["!../data/large.bin"]')
    said = " ".join((done.stdout + done.stderr).split())
    assert said.count("is sent a copy: 5 files") == 1 and "Left out: ../data/large.bin" in said
    assert "A trial wrote result.txt" in said
    failed, *others = cli.records("sweeps/s")
    assert "../data/large.bin was left out" in failed["error"]
    assert f'File "{cli.folder}/examples/train.py"' in failed["error"]
    assert [one["values"] for one in others] == [[72.0]] * 3
    assert len({one["code"] for one in (failed, *others)}) == 1
    cli.until(lambda: not any(node.stores() for node in cluster.nodes))


def test_the_caller_of_optimize_has_its_paths_translated(cluster, cli):
    cli.write("data/rows", "7")
    cli.write("helper.py", "FILE = None")
    done = cli.python(cli.write("caller.py", CALLER))
    assert "best 21.0" in done.stdout, done.stderr
