"""The best trial, the causes of failures, and the bounds on what the page holds."""

import itertools
import json
import math
import random
import textwrap

import optuna
import pytest

from freshsweep import passwords
from freshsweep.model import standings
from freshsweep.model.record import Memory, Report
from freshsweep.storage.lookup import read_study
from freshsweep.storage.trial_sources import source_of
from freshsweep.views import digest, gauges
from freshsweep.views.page import (
    answer,
    memory_use,
    parameters,
    search_progress,
    step_charts,
    table,
    trial_details,
)
from freshsweep.views.page.columns import distinct_labels
from freshsweep.views.page.failure_causes import group_failures
from freshsweep.views.page.trial_details import DetailWriter
from tests.support.sample_sweeps import (
    GIB,
    GROWTH,
    error_text,
    gpu_memory,
    sweep,
    training_sweep,
    trial,
    with_curves,
    write_log,
)


def test_in_a_tie_the_earliest_is_the_best_also_beside_a_smaller_one():
    records = [trial(n, 0.5, memory=gpu_memory(gib * GIB)) for n, gib in enumerate([16, 4])]
    assert (
        memory_use.against_value(sweep(records))
        .sentences[0]
        .startswith(
            "The best trial, number 0, reached 0.5 in 18.5 GiB. Trial 1 reached the same in 5 GiB."
        )
    )
    assert answer.tie_in_words(sweep(records), records[0]).startswith("Trial 1 reached the same")


def test_the_best_of_a_study_begun_in_plain_optuna(tmp_path):
    url = f"sqlite:///{tmp_path}/study.db"
    study = optuna.create_study(storage=url)
    study.add_trials(optuna.create_trial(value=value) for value in (2.0, 1.0, 1.0))
    whole = read_study(study)
    whole.records.append(trial(3, 1.0, memory=gpu_memory(GIB)))
    assert digest.pick(source_of(study, url), whole.directions, "best").number == 1
    assert table.of(whole, [])["best"] == [1]
    assert search_progress.section(whole).sentences[0].startswith("Trial 1 brought value to 1,")
    words = memory_use.against_value(whole).sentences[0]
    assert words.startswith("The best trial, number 1, has no measured peak. Trial 3 reached 1 in")


def test_the_leader_in_one_objective_is_on_the_front():
    rng = random.Random(0)
    for _ in range(50):
        directions = rng.choices(["minimize", "maximize"], k=3)
        records = [trial(n, rng.choices([0.0, 1.0], k=3)) for n in range(6)]
        front = standings.best_trials(records, directions)
        assert all(standings.leader(records, directions, index) in front for index in range(3))


def test_the_size_that_a_trial_needs_has_the_context_in_it():
    assert gauges.need_in_words(gpu_memory(4 * GIB)) == "needs 5 GiB of GPU memory"
    unseen = Memory(gpu_peak_allocated_bytes=GIB, gpu_peak_reserved_bytes=2 * GIB)
    assert gauges.need_in_words(unseen) == "needs about 2.75 GiB of GPU memory"
    assert gauges.need_in_words(Memory(host_peak_bytes=GIB)) == "needs 1 GiB of host memory"


def test_the_best_so_far_passes_over_what_cannot_be_the_best():
    records = [trial(n, value) for n, value in enumerate([0.5, 0.4, 0.6, math.nan, 0.6, 0.1])]
    records += [trial(6, 0.9, feasible=False), trial(7, 0.7), trial(8, 0.9, "pruned")]
    section = search_progress.section(sweep(records, directions=["maximize"], metric_names=["f1"]))
    assert section.charts[0].traces[-1]["x"] == [0, 2, 7]
    assert section.sentences == [
        "Trial 7 brought f1 to 0.7, and 1 trial since then did no better. "
        "The last 2 trials improved it from 0.6."
    ]


def test_failures_are_grouped_by_message_and_place_but_not_by_their_numbers():
    def raised(message, line, code):
        frames = f'  File "/work/train.py", line {line}, in fit\n    {code}\n'
        frames += '  File "/env/site-packages/torch/nn.py", line 9, in forward\n    go()\n'
        return f"{message}\n\nTraceback (most recent call last):\n{frames}{message}"

    exited = "CommandFailed: it exited with status {}\n\nepoch 3\n{}".format
    ended = [
        ("error", raised("AssertionError", 5, "assert lr < 1")),
        ("error", raised("AssertionError", 8, "assert width % 8 == 0")),
        *(("error", raised(f"ValueError: got {n}", 3, "check()")) for n in ("7", "-0.5", "1e-05")),
        (
            "error",
            exited(1, textwrap.indent(raised("KeyError: 'depth'", 2, "config[name]"), "[rank1]: ")),
        ),
        ("error", exited(1, "cannot open shard 12")),
        ("error", exited(1, "cannot open shard 7")),
        ("error", exited(2, "cannot open shard 7")),
        ("oom", raised("OutOfMemoryError: Full. Tried 2 GiB. GPU 0 has more.", 1, "a()")),
        ("oom", raised("OutOfMemoryError: Full. Tried 20 MiB. GPU 0 has more.", 2, "b()")),
        ("stopped", "Stopped by `freshsweep stop`."),
        ("skipped", "It is forbidden."),
    ]
    groups = group_failures(trial(n, None, end, error=text) for n, (end, text) in enumerate(ended))
    assert [(group.trials, group.evidence) for group in groups] == [
        ([2, 3, 4], "train.py:3 in fit: check()"),
        ([6, 7], "cannot open shard 7"),
        ([9, 10], ""),
        ([0], "train.py:5 in fit: assert lr < 1"),
        ([1], "train.py:8 in fit: assert width % 8 == 0"),
        ([5], "KeyError: 'depth'\ntrain.py:2 in fit: config[name]"),
        ([8], "cannot open shard 7"),
    ]
    assert groups[2].message == "OutOfMemoryError: Full. Tried 20 MiB."


def test_long_choices_keep_different_labels():
    rng = random.Random(0)
    parts = ["sentence-transformers/", "MiniLM", "-L6", "-L12", "x" * 30, "a", "b"]
    for _ in range(300):
        texts = sorted({"".join(rng.choices(parts, k=rng.randint(1, 5))) for _ in range(8)})
        labels = distinct_labels(texts, 20)
        assert len(set(labels)) == len(texts) and max(map(len, labels)) <= 24
    names = [f"sentence-transformers/paraphrase-MiniLM-L{n}-v2-finetuned-on-mail" for n in (12, 6)]
    records = [
        trial(n, 1.0, params={"model": name}, memory=gpu_memory((1 + n % 2) * GIB))
        for n, name in zip(range(12), itertools.cycle(names))
    ]
    ticks = parameters.section(sweep(records)).charts[0].x["ticktext"]
    assert ticks == ["…L12…", "…L6…"]


def test_a_thinned_curve_keeps_its_ends_and_its_spike():
    samples = [(step, {4321: 99.0, 777: -1.0}.get(step, 1.0)) for step in range(9999)]
    steps, values = step_charts.sketch([*samples, (9999, math.nan)], 20)
    assert len(steps) <= 20 and {0, 777, 4321, 9999} <= set(steps) and values[-1] is None


def test_each_objective_that_is_reported_has_its_curve():
    reports = [Report(step=step, value=0.5, values=[0.5, step]) for step in range(2)]
    whole = sweep([trial(reports=reports)], directions=["minimize"] * 2, metric_names=["a", "b"])
    drawn = {chart.title: chart.traces[0]["y"] for chart in step_charts.section(whole).charts}
    assert drawn == {"reported a by step": [0.5, 0.5], "reported b by step": [0, 1]}


def test_a_trial_whose_memory_grows_is_among_the_curves():
    reports = [Report(step=0, value=1, gpu_bytes=GIB), Report(step=1, value=1)]
    records = [
        trial(n, float(n), reports=reports, findings=[GROWTH] * (n == 151)) for n in range(300)
    ]
    section = step_charts.section(sweep(records))
    assert [c.title for c in section.charts] == ["reported value by step", "GPU memory by step"]
    assert {0, 151} <= {trace["meta"] for trace in section.charts[1].traces}
    assert "trial 151" in section.sentences[1]


def test_all_trials_share_a_budget_and_the_best_keeps_its_whole_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(trial_details, "ALL_POINTS", 4000)
    monkeypatch.setattr(trial_details, "ALL_CHARACTERS", 12_000)
    whole = with_curves(training_sweep(40), 200, tmp_path)
    details = DetailWriter(whole).write()
    best = details["trials"].pop(standings.best_trials(whole.records, whole.directions)[0].number)
    assert len(best["curves"][0][2]) == 200 and "thinned" not in best
    others = details["trials"].values()
    assert 3000 < sum(len(curve[2]) for one in others for curve in one["curves"]) <= 4000
    logs = [details["texts"][one["log"][0]] for one in others if "failed" not in one]
    assert 6000 < sum(map(len, logs)) <= 12_000 and all(log.startswith("epoch") for log in logs)


@pytest.mark.parametrize("separator", ["\n", "\r", " "])
def test_a_password_is_hidden_wherever_a_text_is_cut(tmp_path, monkeypatch, separator):
    monkeypatch.setattr(passwords, "_spellings", {"QZ" * 10: True})
    records = []
    for number in range(24):
        text = f"{'QZ' * 10}{separator}" * 2000 + "." * number + "\x1b[31m the end\x1b[0m"
        write_log(tmp_path, number, text)
        error = text + error_text()
        records.append(trial(number, None, "error", error=error, log="log", user_attrs={"a": text}))
    details = DetailWriter(sweep(records, dir=tmp_path)).write()
    assert "QZ" not in json.dumps(details) and "ZQ" not in json.dumps(details)
    assert details["texts"][details["trials"][0]["log"][0]].endswith(" the end")
    assert max(map(len, details["texts"])) < trial_details.MOST_CHARACTERS + 100
