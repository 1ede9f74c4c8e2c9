"""JSON and CSV, read back by strict readers."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np
import pytest

from freshsweep.model.record import Attempt, Finding, Memory, Profile, Report, TrialRecord, Worker
from freshsweep.views.export import to_csv, to_json
from tests.support.sample_sweeps import LEAK, hostile_sweep, training_sweep, trial


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def rows(records):
    return list(csv.DictReader(io.StringIO(to_csv(records), newline=""), strict=True))


def test_json_gives_the_records_back():
    records = training_sweep(30).records
    assert [TrialRecord(**item) for item in strict_json(to_json(records))] == records
    assert [Finding(**item) for item in strict_json(to_json([LEAK]))] == [LEAK]
    assert strict_json(to_json([])) == []


def test_what_json_has_no_form_for():
    loop = []
    loop.append(loop)
    attrs = {"nan": math.nan, "array": np.arange(2), "f32": np.float32(0.5), "set": {2, 1}}
    record = trial(0, [math.inf, -math.inf], user_attrs=attrs | {"loop": loop, "type": int})
    [item] = strict_json(to_json([record]))
    assert item["values"] == ["Infinity", "-Infinity"]
    assert item["memory"]["host_peak_bytes"] is None
    assert item["user_attrs"] == {
        "nan": "NaN",
        "array": [0, 1],
        "f32": 0.5,
        "set": [1, 2],
        "loop": ["..."],
        "type": "<class 'int'>",
    }


def test_csv_has_a_row_for_each_trial_and_every_digit():
    records = training_sweep(30).records
    for record, row in zip(records, rows(records), strict=True):
        assert float(row["params.lr"]) == record.params["lr"]
        assert row["value"] == (repr(record.values[0]) if record.values else "")
        assert (row["params.momentum"] == "") == (record.params["optimizer"] == "adamw")
        assert int(row["gpu_peak_allocated_bytes"]) == record.memory.gpu_peak_allocated_bytes


def test_new_columns_come_last_so_that_no_other_has_moved():
    [row] = rows([trial(0, 1.0, log="log.txt", code="1a2b3c", predicted_bytes=5)])
    assert list(row.items())[list(row).index("log") :][:5] == [
        ("log", "log.txt"),
        ("code", "1a2b3c"),
        ("predicted_bytes", "5"),
        ("retry_of", ""),
        ("steps", "0"),
    ]


def test_csv_for_several_objectives_and_for_no_trials():
    first, second = rows([trial(0, [-1.5, -math.inf]), trial(1, None, None, state="FAIL")])
    assert (first["values.0"], first["values.1"]) == ("-1.5", "-inf")
    assert (second["values.0"], second["outcome"], second["host_peak_bytes"]) == ("", "", "")
    assert to_csv([]).startswith("number,state,outcome,") and to_csv([]).count("\n") == 1


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\n=1"])
def test_a_cell_cannot_become_a_formula(text):
    [row] = rows([trial(0, params={"x": text}, user_attrs={"x": text}, log=text)])
    assert row["params.x"] == row["user_attrs.x"] == row["log"] == f"'{text}"


@pytest.mark.parametrize("text", ["-1", "+1e-5", 'a,"b"\nc', "é漢"])
def test_other_cells_are_left_alone(text):
    assert rows([trial(0, params={"x": text})])[0]["params.x"] == text


@pytest.mark.parametrize("export", [to_json, to_csv])
def test_hostile_text_is_harmless_on_a_terminal(export, tmp_path):
    text = export(hostile_sweep(tmp_path).records)
    assert text.replace("\n", "").isprintable()
    assert "[bold red]" in text and "hunter2" not in text


def test_the_docs_name_every_field():
    docs = Path(__file__).parents[2] / "docs"
    page = "".join((docs / f"{name}.md").read_text() for name in ("report", "memory", "metrics"))
    models = (TrialRecord, Memory, Worker, Attempt, Profile, Finding, Report)
    assert [name for m in models for name in m.model_fields if f"`{name}`" not in page] == []
