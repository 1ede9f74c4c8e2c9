"""Which files are the user's."""

import json

import pytest

from freshsweep.system import user_code

INSTALLED = ["single.py", "package/__init__.py", "package/inner/deep.py"]


@pytest.fixture
def project(tmp_path):
    """A folder in which `pip install --target .` has run."""
    for name in [*INSTALLED, "train.py", "models/net.py", "models/single.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    listed = [*INSTALLED, "../../bin/tool", "__pycache__/single.cpython-311.pyc"]
    (tmp_path / "single-1.0.dist-info").mkdir()
    (tmp_path / "single-1.0.dist-info/RECORD").write_text("".join(f"{n},,\r\n" for n in listed))
    return tmp_path


@pytest.mark.parametrize("name", INSTALLED)
def test_what_pip_put_in_a_target_folder_is_a_library(project, name):
    assert not user_code.is_user_file(project / name)


@pytest.mark.parametrize("name", ["train.py", "models/net.py", "models/single.py"])
def test_the_files_beside_it_are_the_users(project, name):
    assert user_code.is_user_file(project / name)


def test_python_packages_and_freshsweep_are_not_the_users():
    assert not any(user_code.is_user_file(m.__file__) for m in (json, pytest, user_code))
