"""What the report concludes from records."""

import math
import random

import pytest

from freshsweep.model import standings
from freshsweep.model.record import Attempt, Memory, Worker
from freshsweep.views.page import memory_use, parameters, timeline
from freshsweep.views.page.report import render
from tests.support.sample_sweeps import EPOCH, GIB, gpu_memory, sweep, training_sweep, trial


def sized(number, value, gib, outcome="complete", **params):
    return trial(number, value, outcome, memory=gpu_memory(int(gib * GIB)), params=params)


def ran(number, start, end, worker="w0", before=0, gpus=("0",), node="a"):
    place = Worker(id=worker, node=node, pid=1, gpus=list(gpus), trials_before=before)
    ended = None if end is None else EPOCH + end
    outcome = None if end is None else "complete"
    attempt = Attempt(started=EPOCH + start, ended=ended, end=outcome, worker=place)
    return trial(number, None, outcome, history=[attempt])


@pytest.mark.parametrize("objectives", [2, 3])
def test_the_pareto_front_is_what_nothing_dominates(objectives):
    rng = random.Random(objectives)
    for _ in range(100):
        directions = rng.choices(["minimize", "maximize"], k=objectives)
        levels = [0.0, 1.0, 2.0, 3.0, math.inf]
        records = [trial(n, rng.choices(levels, k=objectives)) for n in range(12)]
        losses = [standings.losses(record, directions) for record in records]
        expected = {
            number
            for number, own in enumerate(losses)
            if not any(other != own and all(map(float.__le__, other, own)) for other in losses)
        }
        assert {r.number for r in standings.best_trials(records, directions)} == expected


def test_only_a_feasible_complete_trial_is_the_best():
    records = [trial(0, 0.0, "pruned"), trial(1, 0.0, feasible=False), trial(2, math.nan)]
    records += [trial(3, 2.0), trial(4, 1.0), trial(5, 1.0)]
    assert standings.best_trials(records, ["minimize"]) == [records[4]]
    assert standings.best_trials(records, ["maximize"]) == [records[3]]


def test_the_best_trial_for_each_size():
    records = [sized(0, 0.9, 16), sized(1, 0.8, 4), sized(2, 0.7, 8), sized(3, 0.5, 2)]
    section = memory_use.against_value(sweep(records, directions=["maximize"]))
    assert [row[0] for row in section.blocks[1].rows] == ["0", "1", "3"]
    assert section.sentences == [
        "The best trial, number 0, reached 0.9 in 18.5 GiB. "
        "In half of that or less, trial 1 reached 0.8 in 5 GiB."
    ]


def test_a_diverged_trial_does_not_flatten_the_chart():
    records = [sized(n, value, 8 - n) for n, value in enumerate([0.1, 0.2, 0.3, 2.3, 1e30])]
    section = memory_use.against_value(sweep(records))
    assert {y for trace in section.charts[0].traces for y in trace["y"]} == {0.1, 0.2, 0.3, 2.3}
    assert "not drawn" in section.footnote
    assert "not drawn" not in memory_use.against_value(sweep(records[:4])).footnote


@pytest.mark.parametrize("gpu", [True, False])
def test_the_causes_of_memory_and_of_oom_are_found(gpu):
    first, second, oom = parameters.section(training_sweep(200, gpu=gpu)).sentences
    assert first.startswith("batch_size explains") and second.startswith("width explains")
    assert oom.startswith("OOM begins at batch_size \N{MULTIPLICATION SIGN} width ≥")
    assert "against 0 of the other" in oom


def test_an_oom_that_takes_two_conditions():
    rng, records = random.Random(0), []
    for number in range(100):
        params = {"dtype": rng.choice(["fp32", "bf16"]), "batch": rng.choice([8, 16, 32])}
        too_big = params == {"dtype": "fp32", "batch": 32}
        records.append(sized(number, None, 1, "oom" if too_big else "pruned", **params))
    words = parameters.section(sweep(records)).sentences[-1]
    assert "dtype = fp32" in words and "batch ≥ 32" in words


def test_a_parameter_is_not_credited_with_what_another_causes():
    rng, records = random.Random(0), []
    for number in range(60):  # As a sampler does, it has come to pair them.
        width = rng.choice([64, 128, 256, 512])
        dropout = math.log2(width) / 20 + rng.uniform(-0.05, 0.05)
        records.append(sized(number, 1.0, width / 64, width=width, dropout=dropout))
    cause, _ = parameters.section(sweep(records)).sentences
    assert cause.startswith("width explains")


def test_an_oom_rule_has_every_parameter_that_counts():
    rng, records = random.Random(0), []
    for number in range(150):
        params = {name: 2 ** rng.randint(2, 7) for name in ("batch", "length", "width", "seed")}
        gib = params["batch"] * params["length"] * params["width"] / 4096
        records.append(sized(number, None, min(gib, 9), "oom" if gib > 9 else "pruned", **params))
    rule = parameters.section(sweep(records)).sentences[-1].partition(":")[0]
    assert rule.endswith("≥ 65,536") and "seed" not in rule
    assert all(name in rule for name in ("batch", "length", "width"))


def test_noise_is_seldom_given_a_cause():
    claims = 0
    for seed in range(20):
        rng, records = random.Random(seed), []
        for number in range(300):
            outcome = "oom" if rng.random() < 0.2 else "pruned"
            params = {name: rng.random() for name in "abcde"}
            records.append(sized(number, None, rng.uniform(1, 8), outcome, **params))
        words = " ".join(parameters.section(sweep(records)).sentences)
        claims += ("% of the variation" in words) + ("OOM begins" in words)
    assert claims <= 3


def test_attempts_at_the_same_time_get_lanes_of_their_own():
    records = [ran(0, 0, 10), ran(1, 0, 4, "w1"), ran(2, 5, 9, "w2"), ran(3, 11, 12, "w0", 1)]
    records.append(ran(4, 13, 14, "w3", gpus=("0", "1"), node="b"))
    lanes = timeline.lanes_of(timeline.spans_of(sweep(records)))
    assert [(lane.place, [span.number for span in lane.spans]) for lane in lanes] == [
        ("a GPU 0", [0, 3]),
        ("a GPU 0", [1, 2]),
        ("b GPU 0", [4]),
        ("b GPU 1", [4]),
    ]
    assert "1 reused a worker, with 1 recycle" in timeline.section(sweep(records)).sentences[0]


def test_the_night_between_two_runs_is_left_out():
    section = timeline.section(sweep([ran(0, 0, 10), ran(1, 36_010, 36_020, "w1")]))
    assert section.sentences[0].startswith("2 attempts ran in 20s, not counting 10h00m")
    assert [trace["name"] for trace in section.charts[0].traces] == ["complete"]


@pytest.mark.parametrize(("alive", "name"), [(True, "running"), (False, "end unknown")])
def test_an_attempt_without_an_end(alive, name, monkeypatch):
    monkeypatch.setattr(timeline.time, "time", lambda: EPOCH + 5)
    section = timeline.section(sweep([ran(0, 0, None)], driver_alive=alive))
    assert [trace["name"] for trace in section.charts[0].traces] == [name]


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_any_records_make_a_page(monkeypatch):
    monkeypatch.setattr("freshsweep.views.page.report.get_plotlyjs", str)
    rng = random.Random(0)
    floats = [0.0, 1.0, -2.5, 1e-300, 1e99, -1e308, 1e308, math.inf, -math.inf, math.nan]
    pools = [floats, [0, 1, 2, 3], [1e-300, 1e-200, 1e99], ["a", None, True, 2, 10**400], [1, 64]]
    for _ in range(40):
        objectives, records = rng.randint(1, 2), []
        space = {name: rng.choice(pools) for name in "abc"}
        sizes = rng.choice([[None], [0], [None, 0, GIB], [1, 80 * GIB], [GIB, 2 * GIB]])
        for number in range(rng.choice([1, 2, 8, 40])):
            outcome = rng.choice(["complete", "complete", "pruned", "oom", "crashed", None])
            records.append(
                trial(
                    number,
                    rng.choice([None, *[rng.choices(floats, k=objectives)] * 3]),
                    outcome,
                    params={n: rng.choice(v) for n, v in space.items() if rng.random() < 0.8},
                    memory=Memory(**{name: rng.choice(sizes) for name in Memory.model_fields}),
                    history=ran(0, rng.randrange(9), rng.choice([None, 0, 9])).history,
                )
            )
        assert "</html>" in render(sweep(records, directions=["minimize"] * objectives))
