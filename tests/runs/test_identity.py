"""Which study a run continues, and whose folder it writes to."""

import shutil

import optuna
import pytest

from freshsweep import ConfigError, Refused, load_config
from freshsweep.config import Settings
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.folder.naming import folder_for
from freshsweep.orchestrator.opening import open_config, open_study
from freshsweep.storage.lookup import find_sweep


class Notes(Observer, list):
    note = list.append


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    for name in ("cnn.py", "xgb.py"):
        (folder / name).write_text("def objective(trial): ...")
    (folder / "sweep.yaml").write_text("command: [python, cnn.py]")
    monkeypatch.chdir(folder)
    return folder


def add_trial(run, config=None, value=1.0):
    run.begin(1, config, None)
    state = optuna.trial.TrialState.COMPLETE if value else optuna.trial.TrialState.FAIL
    run.study.add_trial(optuna.create_trial(state=state, value=value))
    (run.folder / "trials").mkdir(exist_ok=True)


def run(target, *overrides, value=1.0):
    """What the run says."""
    config, notes = load_config(target, overrides), Notes()
    with open_config(config, notes) as held:
        held.check_whose(config, name_is_chosen="name" in config.model_fields_set)
        add_trial(held, config, value)
    return notes


def test_the_command_line_refuses_another_objective_and_prints_no_best(cli, project):
    run("cnn.py:objective")
    cli.folder = project
    done = cli("run", "xgb.py:objective", "trials=1")
    assert (done.returncode, done.stdout) == (2, "")
    assert "cnn.py:objective" in done.stderr and "name=objective" in done.stderr


def test_so_is_another_command_refused():
    run("sweep.yaml")
    with pytest.raises(ConfigError, match=r"`python cnn\.py`.*`python xgb\.py`"):
        run("sweep.yaml", "command=[python, xgb.py]")


@pytest.mark.parametrize("change", ["metric=acc=(.*)", "result=best"])
def test_another_way_to_score_a_command_is_said(change):
    run("sweep.yaml", "metric=loss=(.*)")
    (said,) = run("sweep.yaml", "metric=loss=(.*)", change)
    assert change.partition("=")[2] in said


@pytest.mark.parametrize(("overrides", "value"), [(["name=objective"], 1.0), ([], None)])
def test_under_a_chosen_name_or_after_only_failures_it_is_said(overrides, value):
    run("cnn.py:objective", value=value)
    (said,) = run("xgb.py:objective", *overrides)
    assert "cnn.py:objective" in said and "xgb.py:objective" in said
    assert run("xgb.py:objective") == []


@pytest.mark.parametrize("storage", [[], ["storage=sqlite:///own.db"]])
def test_a_project_may_be_copied_and_its_file_named_as_a_module(project, monkeypatch, storage):
    run("cnn.py:objective", *storage)
    monkeypatch.chdir(shutil.copytree(project, project.with_name("copy")))
    assert run("cnn.py:objective", *storage) == run("cnn:objective", *storage) == []


@pytest.mark.parametrize("target", ["cnn.py:objective", "cnn:objective", "sweep.yaml"])
def test_two_projects_with_one_database_are_told_apart_by_their_files(project, monkeypatch, target):
    shared = f"storage=sqlite:///{project.parent}/team.db"
    other = shutil.copytree(project, project.with_name("other"))
    (other / "cnn.py").write_text("def objective(trial): return 2")
    run(target, shared)
    monkeypatch.chdir(other)
    with pytest.raises(ConfigError, match=f"in {project}, .* in {other}"):
        run(target, shared)
    shutil.rmtree(project)
    assert run(target, shared) == []


def test_a_file_in_a_package_may_be_named_as_a_module(project):
    (project / "nets").mkdir()
    (project / "nets/__init__.py").touch()
    shutil.copy("cnn.py", "nets")
    run("nets/cnn.py:objective")
    assert run("nets.cnn:objective") == []


def test_a_copy_that_has_its_own_study_may_be_edited(project, monkeypatch):
    run("cnn.py:objective")
    monkeypatch.chdir(copy := shutil.copytree(project, project.with_name("copy")))
    (copy / "cnn.py").write_text("def objective(trial): return 2")
    (said,) = run("cnn.py:objective")
    assert f"in {project}" in said and f"in {copy}" in said


@pytest.mark.parametrize("other", [["storage=sqlite:///b.db"], ["name=b", "dir=sweeps/objective"]])
def test_a_run_does_not_take_another_studys_folder(other):
    run("cnn.py:objective")
    with pytest.raises(Refused, match='belongs to the study "objective"'):
        run("cnn.py:objective", *other)
    assert len(find_sweep("sweeps/objective").study.trials) == 1


def test_the_folder_of_a_deleted_database_is_free(project):
    run("cnn.py:objective", "storage=sqlite:///a.db")
    (project / "a.db").unlink()
    assert run("cnn.py:objective", "storage=sqlite:///b.db") == []


@pytest.mark.parametrize("storage", [None, "sqlite:///other.db"])
@pytest.mark.parametrize("keys", [{}, {"dir": "out"}])
def test_optimize_gives_a_namesake_a_folder_of_its_own(storage, keys):
    def folder_of(study):
        folder = folder_for(study, Settings(**keys), notes)
        with open_study(study, folder, notes, 0) as held:
            held.check_whose(None, name_is_chosen=True)
            add_trial(held)
        return folder

    notes, real = Notes(), optuna.create_study(study_name="mine", storage="sqlite:///real.db")
    namesake = optuna.create_study(study_name="mine", storage=storage)
    first, second, *again = map(folder_of, (real, namesake, real, namesake))
    assert first != second and again == [first, second]
    assert len(notes) == 1 and str(second) in notes[0]
    assert find_sweep(first).url.endswith("real.db")
