"""Reports, metrics and the objectives' names in `show`, the exports and the DataFrame."""

import csv
import io
import json
import math

import optuna
import pytest

import freshsweep
from freshsweep import Report
from freshsweep.views.export import to_csv, to_json
from freshsweep.views.terminal.show import print_trial
from tests.support.sample_sweeps import sweep, trial

NAMES = ["loss", "seconds"]
REPORTS = [
    Report(step=n, value=1 / (n + 1), time_s=n, host_bytes=n << 20, values=[1 / (n + 1), n])
    for n in range(100)
]
METRICS = {"=lr": [(0, 0.5), (5, math.nan), (9, 0.25)]}
RECORD = trial(3, [0.01, 99.0], reports=REPORTS, steps=100, metrics=METRICS, retry_of=1)


def test_show(capsys):
    print_trial(sweep(metric_names=NAMES), RECORD)
    print_trial(sweep(), trial(4, None, "stopped", error="Stopped: on request"))
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"loss 0.01", "seconds 99.0", "retry of trial 1", "Reports (20 of 100)"} <= lines
    assert {"step loss seconds time host", "99 0.01 99 1m39s 99 MiB"} <= lines
    assert {"=lr 0 to 9 0.5 0.25 0.25 0.5", "Reason", "Stopped: on request"} <= lines


def test_json():
    [named], [unnamed] = (json.loads(to_json([RECORD], names)) for names in (NAMES, None))
    assert named.pop("named_values") == {"loss": 0.01, "seconds": 99} and named == unnamed
    assert named["metrics"] == {"=lr": [[0, 0.5], [5, "NaN"], [9, 0.25]]}
    assert [Report(**fields) for fields in named["reports"]] == REPORTS


def test_csv_has_the_last_of_each_or_a_row_for_every_value():
    [row] = csv.DictReader(io.StringIO(to_csv([RECORD], NAMES)))
    assert (row["values.0"], row["objectives.loss"], row["metrics.=lr"]) == ("0.01", "0.01", "0.25")
    assert (row["retry_of"], row["last_report.step"]) == ("1", "99")
    lines = to_csv([RECORD], NAMES, steps=True).splitlines()
    assert lines[0] == "number,source,name,step,value,time_s,host_bytes,gpu_bytes"
    assert lines[4] == "3,report,seconds,1,1.0,1.0,1048576,"
    assert (len(lines), lines[-1]) == (204, "3,log,'=lr,9,0.25,,,")


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_dataframe_of_a_plain_study():
    study = optuna.create_study()
    study.set_metric_names(["loss"])
    study.add_trial(optuna.create_trial(value=1.0, intermediate_values={0: 3.0, 1: 2.0}))
    [row] = freshsweep.dataframe(study).to_dict("records")
    assert (row["value"], row["objectives.loss"], row["last_report.value"]) == (1, 1, 2)
    steps = freshsweep.dataframe(study, steps=True)
    assert steps[["name", "step", "value"]].values.tolist() == [["loss", 0, 3], ["loss", 1, 2]]
    assert steps["host_bytes"].isna().all()
