"""Which interpreter runs a launcher, where a venv is laid over a base."""

import subprocess
import sys
from pathlib import Path

import pytest

from freshsweep.trials.command.interpreters import launcher_warnings
from freshsweep.trials.command.script import Script, resolve_python

PLAIN = "#!{}\n"
LONG = "#!/bin/sh\n'''exec' \"{}\" \"$0\" \"$@\"\n' '''\n"


def install(prefix, name="torchrun", header=PLAIN, python=None):
    (file := prefix / "bin" / name).write_text(
        header.format(python or prefix / "bin/python") + "import sys; print(sys.executable)\n"
    )
    file.chmod(0o755)
    return file


@pytest.fixture
def layers(tmp_path, monkeypatch):
    """The sweep runs in the first, which sees the second's packages and not the third's."""
    prefixes = upper, base, _ = [tmp_path / name for name in ("upper", "base", "other")]
    for prefix in prefixes:
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/python").symlink_to(Path(sys.executable).resolve())
    for prefix in (base, upper):
        monkeypatch.syspath_prepend(prefix / "lib/python3.11/site-packages")
    monkeypatch.setattr(sys, "executable", str(upper / "bin/python"))
    monkeypatch.setenv("PATH", f"{upper}/bin:{base}/bin")
    return prefixes


@pytest.mark.parametrize(("name", "header"), [("torchrun", PLAIN), ("anything", LONG)])
def test_the_bases_program_runs_in_the_sweeps_interpreter(layers, name, header):
    upper, base, _ = layers
    install(base, name, header)
    ran_in = subprocess.check_output(resolve_python([name, "train.py"]), text=True)
    assert ran_in == f"{upper}/bin/python\n"
    assert Script.parse([name, "train.py"]) is None
    assert launcher_warnings(name) == []


@pytest.mark.parametrize("on_path", ["base/bin", "nowhere"])
def test_the_venv_need_not_be_active(layers, tmp_path, monkeypatch, on_path):
    upper, base, _ = layers
    install(base)
    monkeypatch.setenv("PATH", str(tmp_path / on_path))
    assert resolve_python(["torchrun"])[1:] == [str(install(base))]
    own = install(upper)
    assert resolve_python(["torchrun", "x"]) == [sys.executable, str(own), "x"]


def test_a_launcher_that_is_named_by_its_path_is_left_alone(layers):
    for prefix in layers:
        name = str(install(prefix))
        assert (resolve_python([name, "x"]), launcher_warnings(name)) == ([name, "x"], [])


def test_one_that_path_finds_in_another_environment_runs_there_with_a_warning(layers, monkeypatch):
    _, base, other = layers
    install(base)
    theirs = install(other)
    monkeypatch.setenv("PATH", f"{other}/bin:{base}/bin")
    assert resolve_python(["torchrun"]) == ["torchrun"]
    (warning,) = launcher_warnings("torchrun")
    assert f"runs {other}/bin/python" in warning and f"write {theirs}" in warning


def test_what_else_lies_among_the_bases_programs_is_left_alone(layers):
    _, base, other = layers
    (base / "bin/linked").symlink_to(install(other))
    install(base, "older", python=base / "bin/python3.8")
    install(base, "isolated", "#!{} -I\n")
    install(base, "shell", "#!/bin/sh\n")
    for name in ("linked", "older", "isolated", "shell", "missing"):
        assert resolve_python([name]) == [name]
