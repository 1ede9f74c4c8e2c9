"""`dataframe` and `write_report`."""

import csv
import io
import math
import sys

import numpy as np
import optuna
import pandas
import pytest

import freshsweep
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.opening import open_study
from freshsweep.views.export import to_csv
from freshsweep.views.frame import to_frame
from tests.support.sample_sweeps import hostile_sweep, training_sweep, trial

TEXT = pandas.Series(dtype=str).dtype  # Before pandas 3, it is object.


def plain_study(**options):
    def objective(trial):
        x = trial.suggest_int("x", 1, 9)
        return math.nan if trial.number == 1 else [x] * len(trial.study.directions)

    study = optuna.create_study(**options)
    study.optimize(objective, n_trials=3)
    return study


def test_the_frame_has_the_csvs_columns_and_its_gaps(tmp_path):
    sweeps = training_sweep(30), training_sweep(9, objectives=3), hostile_sweep(tmp_path)
    for records in ([], *(sweep.records for sweep in sweeps)):
        header, *rows = csv.reader(io.StringIO(to_csv(records), newline=""))
        frame = to_frame(records)
        assert list(frame.columns) == header
        assert frame.isna().to_numpy().tolist() == [[not cell for cell in row] for row in rows]
        assert "hunter2" not in str(frame.to_dict())


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([1, 2], "int64"),
        ([2**62 + 1, None], "Int64"),
        ([2**64, None], "object"),
        ([2**62 + 1, 0.5], "object"),
        ([1, -math.inf, np.float32(0.5), None], "float64"),
        ([True, False], "bool"),
        ([True, None], "boolean"),
        ([True, 2, "auto"], "object"),
        (["=1+1", "007", "", None], TEXT),
        ([[1, 2], [3, math.inf]], "object"),
        ([{"a": [1]}, None], "object"),
    ],
)
def test_a_column_keeps_its_values_and_has_their_type(cells, dtype):
    column = to_frame([trial(user_attrs={"a": cell}) for cell in cells])["user_attrs.a"]
    assert column.dtype == dtype
    assert column.dropna().tolist() == [cell for cell in cells if cell is not None]


def test_an_empty_study_has_typed_columns():
    frame = freshsweep.dataframe(optuna.create_study())
    assert len(frame) == 0
    assert frame.dtypes[["number", "value", "state"]].tolist() == ["int64", "float64", TEXT]


def test_trials_of_plain_optuna_with_several_objectives():
    study = plain_study(directions=["minimize", "maximize"])
    frame = freshsweep.dataframe(study)
    assert frame["values.1"].dropna().tolist() == [study.trials[n].params["x"] for n in (0, 2)]
    assert frame[frame.outcome != "complete"].state.tolist() == ["FAIL"]
    assert frame.seed.dtype == "Int64" and frame.seed.isna().all()


def test_the_frame_is_a_copy_without_the_environments_secrets(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "k3y-of-the-frame")
    study = optuna.create_study()
    study.ask().set_user_attr("keys", ["k3y-of-the-frame"])
    hidden = freshsweep.dataframe(study)["user_attrs.keys"][0]
    assert hidden.pop() == "***"
    assert study.trials[0].user_attrs == {"keys": ["k3y-of-the-frame"]}


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(TypeError, match=r"optuna\.Study, not str"):
        freshsweep.write_report("sweeps/digits", "report.html")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        freshsweep.dataframe(optuna.create_study())


def test_neither_loads_its_libraries_before_it_is_called(cli):
    code = "import sys; from freshsweep import dataframe, write_report; print(*sys.modules)"
    loaded = set(cli.python("-c", code).stdout.split())
    assert "freshsweep.results" in loaded
    assert not loaded & {"pandas", "plotly", "jinja2", "IPython", "ray", "torch"}


@pytest.mark.parametrize(("make", "count"), [(optuna.create_study, 0), (plain_study, 3)])
def test_the_report_of_a_study_that_freshsweep_never_ran(tmp_path, make, count):
    freshsweep.write_report(make(), str(tmp_path / "new" / "page.html"))
    page = (tmp_path / "new" / "page.html").read_text()
    assert f"{count} trials finished" in page and "in memory" in page and "<p>Folder" not in page


def test_the_report_of_a_stored_study_knows_its_folder_and_its_driver(tmp_path):
    url, folder, page = f"sqlite:///{tmp_path}/study.db", tmp_path / "out", tmp_path / "page.html"
    study = plain_study(study_name="stored", storage=url)
    with open_study(study, folder, Observer(), 0) as run:
        run.begin(1, None, None)
        freshsweep.write_report(study, page)
        assert all(text in page.read_text() for text in ("was still running", url))
    loaded = optuna.load_study(study_name="stored", storage=url)
    freshsweep.write_report(loaded, page)
    assert f">{folder}<" in page.read_text() and "was still running" not in page.read_text()
    for own in (tmp_path / "study.db", folder / "sweep.json"):
        with pytest.raises(freshsweep.Refused, match="the sweep's own files"):
            freshsweep.write_report(loaded, own)
