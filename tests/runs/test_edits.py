"""Code that is edited while a sweep runs. Trial 0 stands in for the editor."""

import json
import os
import sys

import pytest

from freshsweep.system.import_graph import reachable

EDITOR = """
import pathlib

def edit_everything():
    for file in pathlib.Path().glob("**/[a-z]*.py"):
        if "sweeps" not in file.parts:
            file.write_text(file.read_text().replace("VALUE = 1", "VALUE = 2"))
    pathlib.Path("doomed.py").unlink(missing_ok=True)
"""
OBJECTIVE = """
import importlib, inspect, os, pathlib, runpy, signal, subprocess, sys
import freshsweep, _editor

VALUE = 1

def objective(trial):
    if trial.number == 0:
        importlib.import_module("plug" + "ins.far")
        _editor.edit_everything()
        pathlib.Path("made.py").write_text("NUMBER = 0")
        return 0
    if trial.number == 1 and freshsweep.attempt() == 1 and not os.environ.get("RANK"):
        os.kill(os.getppid(), signal.SIGKILL)  # The template, which is replaced.
    from package import late
    import doomed
    pathlib.Path("made.py").write_text(f"NUMBER = {trial.number}" + " " * trial.number)
    child = subprocess.run([sys.executable, "-O", "child.py"], capture_output=True, check=True)
    trial.set_user_attr("seen", {
        "own": VALUE,
        "late": late.VALUE,
        "deleted": doomed.VALUE,
        "by a computed name": importlib.import_module("be" + "side").VALUE,
        "far away": importlib.import_module("plug" + "ins.far").VALUE,
        "source": int(inspect.getsource(late)[-2]),
        "run_path": runpy.run_path("package/late.py")["VALUE"],
        "child": int(child.stdout),
    })
    return runpy.run_path("made.py")["NUMBER"]
"""


@pytest.fixture
def project(cli):
    cli.write("_editor.py", EDITOR)
    for name in ("package/__init__", "package/late", "doomed", "beside", "plugins/far"):
        cli.write(f"{name}.py", "VALUE = 1\n")
    cli.write("child.py", "import beside\nVALUE = 1\nprint(max(VALUE, beside.VALUE))\n")
    return cli


@pytest.mark.parametrize("keys", [[], ["ranks=1"]])
def test_every_trial_runs_the_code_that_the_run_began_with(project, keys):
    if keys:  # One sweep of this file goes through Ray.
        project.without_ray()
    project.write("train.py", OBJECTIVE)
    said = project.ok("run", "train.py:objective", "trials=3", "parallel=1", *keys).stderr
    _, *records = project.records("sweeps/objective")
    for record in records:
        assert set(record["user_attrs"]["seen"].values()) == {1}, record
        assert record["values"] == [record["number"]], "a file that a trial writes is its own"
    edits = [line for line in said.splitlines() if "takes effect on the next run" in line]
    assert "".join(edits).count("late.py") == 1 and "made.py is newer than this run" in said
    assert not list(project.folder.glob("sweeps/objective/.code*"))


@pytest.mark.parametrize("command", [["python", "train.py"], ["sh", "run.sh"]])
def test_a_scripts_edit_takes_effect_on_the_next_run_and_its_records_tell(project, command):
    project.write("run.sh", '"$PYTHON" train.py\n')
    project.write(
        "train.py",
        """
        import os, sys
        import _editor, beside
        VALUE = 1
        assert (__name__, __spec__, sys.path[0]) == ("__main__", None, os.getcwd())
        assert os.path.samefile(__file__, "train.py") and sys.hooked
        _editor.edit_everything()
        print("loss", VALUE + beside.VALUE)
        """,
    )
    hooks = project.write("_hooks/sitecustomize.py", "import sys; sys.hooked = True").parent
    config = {"command": command, "metric": r"loss (\d)", "parallel": 1}
    project.write("sweep.json", json.dumps(config))
    path = os.pathsep.join(filter(None, [str(hooks), os.environ.get("PYTHONPATH")]))
    env = {"PYTHON": sys.executable, "PYTHONPATH": path}
    project.without_ray().ok("run", "sweep.json", "trials=2", env=env)
    said = project.ok("run", "sweep.json", "trials=3", env=env).stderr
    assert "changed since the earlier trials ran: beside.py, train.py" in said
    records = project.records("sweeps/sweep")
    assert [record["values"] for record in records] == [[2], [2], [4]]
    first, second, third = (record["code"] for record in records)
    assert first == second != third and first and third


RESHAPED = """
import subprocess

def values():
    import to_package, to_module, relinked, replaced_link, to_link
    from renamed import inner
    return [m.VALUE for m in (to_package, to_module, relinked, replaced_link, to_link, inner)]

def objective(trial):
    if trial.number == 0:
        subprocess.run(open("edit").read(), shell=True, check=True)
    trial.set_user_attr("seen", values())
    return 0
"""
RESHAPE = """
set -e
mkdir to_package; echo VALUE = 2 > to_package/__init__.py; rm to_package.py
rm -r to_module; echo VALUE = 2 > to_module.py
ln -sf common/new.py relinked.py
sed -i s/1/2/ replaced_link.py
ln -sf common/new.py to_link.py
mv renamed elsewhere
"""


def test_so_it_is_when_modules_packages_and_links_change_their_shape(cli):
    for name in (
        "to_package",
        "to_link",
        "to_module/core",
        "common/a",
        "common/b",
        "renamed/inner",
    ):
        cli.write(f"{name}.py", "VALUE = 1\n")
    cli.write("to_module/__init__.py", "from .core import VALUE\n")
    cli.write("common/new.py", "VALUE = 2\n")
    (cli.folder / "relinked.py").symlink_to("common/a.py")
    (cli.folder / "replaced_link.py").symlink_to("common/b.py")
    cli.write("edit", RESHAPE)
    cli.write("train.py", RESHAPED)
    said = cli.without_ray().ok("run", "train.py:objective", "trials=2", "parallel=1").stderr
    first, second = cli.records("sweeps/objective")
    assert first["user_attrs"] == second["user_attrs"] == {"seen": [1] * 6}
    assert first["code"] == second["code"] and "relinked.py" in said


def test_so_it_is_for_a_script_without_a_suffix(cli):
    script = f"#!{sys.executable}\nimport os\nprint('loss', 1)\nos.system('sed -i 3s/1/2/ train')\n"
    cli.write("train", script).chmod(0o755)
    cli.write("s.json", json.dumps({"command": ["./train"], "metric": r"loss (\d)"}))
    said = cli.without_ray().ok("run", "s.json", "trials=2", "parallel=1").stderr
    assert [record["values"] for record in cli.records("sweeps/s")] == [[1], [1]]
    assert "train has changed. This run's trials keep" in said


CLEANING = """
import glob, shutil

def objective(trial):
    shutil.rmtree(*glob.glob("sweeps/objective/.code-*") or ["none"], ignore_errors=True)
    if trial.number == 1:
        open("helper.py", "w").write("VALUE = 22")
    import helper
    return helper.VALUE
"""


def test_without_its_copy_a_run_goes_on_only_until_the_code_changes(cli):
    cli.write("helper.py", "VALUE = 1")
    cli.write("train.py", CLEANING)
    done = cli.without_ray()("run", "train.py:objective", "trials=3", "parallel=1")
    assert done.returncode == 1 and "has been deleted" in done.stderr
    assert "trials keep the code" not in done.stderr
    records = cli.records("sweeps/objective")
    assert [(r["state"], r["values"]) for r in records] == [("COMPLETE", [1]), ("WAITING", None)]


def test_the_files_that_code_could_load_are_found_without_running_it(cli):
    files = {
        "go.sh": "python -m tools.prepare && python 'train.py'",
        "tools/prepare.py": "def broken(:",
        "train.py": "import json, torch\nif False:\n    from nets import resnet\nraise SystemExit",
        "nets/__init__.py": "",
        "nets/resnet.py": "def late():\n    from . import layers\n    from .deep.act import gelu",
        "nets/layers.py": "run(['python', 'export.py'])",
        "nets/deep/act.py": "from ..resnet import late",
        "export.py": "",
    }
    for name, text in (files | {"unrelated.py": "", "nets/unused.py": ""}).items():
        cli.write(name, text)
    found = reachable([cli.folder / "go.sh"], cli.folder)
    assert found == {str(cli.folder / name): text.encode() for name, text in files.items()}
