"""The model of memory, on real peaks and on formulas."""

import math
import random

import numpy as np
import pytest

from benchmarks.prediction import judge, records_of
from freshsweep.model.record import Memory, TrialRecord
from freshsweep.prediction.observations import Figure, observed
from freshsweep.prediction.predictor import Predictor

MIB, GIB = 1 << 20, 1 << 30


def fitted(params, gpu=None, host=None, outcome="complete"):
    start, peak = (GIB, GIB + int(host)) if host is not None else (None, None)
    memory = Memory(
        gpu_peak_allocated_bytes=gpu and int(gpu), host_start_bytes=start, host_peak_bytes=peak
    )
    return TrialRecord(number=0, state="COMPLETE", outcome=outcome, params=params, memory=memory)


def ran_out(params, **fields):
    fields = {"exhausted": "gpu"} | fields
    return TrialRecord(number=0, state="PRUNED", outcome="oom", params=params, **fields)


def draw(rng):
    sizes = {name: round(2 ** rng.uniform(4, 10)) for name in ("batch", "width")}
    return sizes | {"dropout": rng.random(), "act": rng.choice(["relu", "gelu"])}


def peak(params):
    return 40_000 * params["batch"] * params["width"] + 200 * MIB


def under(limit, count, seed=0):
    rng = random.Random(seed)
    points = [draw(rng) for _ in range(count)]
    return [fitted(p, peak(p)) if peak(p) <= limit else ran_out(p) for p in points]


@pytest.mark.parametrize("family", ["transformer", "language", "convolutional"])
def test_after_40_real_trials_the_bounds_hold_and_the_reserve_is_small(family):
    runs = [judge(records_of(family), Figure.GPU_NEEDED, 40, seed) for seed in range(8)]
    _, under_high, over_low, reserve, ninth_decile = np.mean(runs, 0)
    assert under_high > 0.92 and over_low > 0.92
    assert reserve < 1.5 < 3 < ninth_decile


def test_it_finds_the_parameters_that_matter():
    fit = Predictor(under(math.inf, 40)).peaks(Figure.GPU_NEEDED)
    assert set(fit.shares) == {"batch", "width"}


def test_the_host_is_predicted_where_there_is_no_gpu():
    rng = random.Random(0)
    predictor = Predictor(fitted(p, host=peak(p)) for p in (draw(rng) for _ in range(40)))
    assert predictor.main_figure is Figure.HOST and predictor.peaks(Figure.GPU_NEEDED) is None
    point = draw(rng)
    assert predictor.peaks(Figure.HOST)([point]).typical[0] == pytest.approx(GIB + peak(point), 0.1)


def test_an_oom_is_a_lower_bound():
    flat = [fitted({"size": size}, GIB) for size in range(1, 20)]
    ooms = [ran_out({"size": size}, limit_bytes=8 * GIB) for size in range(80, 100, 4)]
    without, with_ooms = (
        Predictor(records).peaks(Figure.GPU_NEEDED)([{"size": 90}]).typical[0]
        for records in (flat, flat + ooms)
    )
    assert without == pytest.approx(GIB, rel=0.05) and with_ooms > GIB


def test_the_request_that_failed_adds_to_what_the_trial_reached():
    error = "OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has..."
    memory = Memory(gpu_peak_allocated_bytes=4 * GIB)
    seen = observed(ran_out({}, error=error, memory=memory, exhausted=None))
    assert seen.ran_out == "gpu" and seen.at_least(Figure.GPU_NEEDED, GIB) == 5.5 * GIB


@pytest.mark.parametrize("outcome", ["error", "crashed", "timeout", "skipped", "pruned"])
def test_a_trial_that_did_not_get_going_teaches_nothing(outcome):
    assert observed(fitted({"size": 1}, host=MIB, outcome=outcome)) is None


def test_conditional_parameters():
    def sample(rng):
        layers = rng.randint(1, 4)
        units = {f"units_{at}": round(2 ** rng.uniform(6, 12)) for at in range(layers)}
        return {"layers": layers, **units}, 50 * MIB + MIB * sum(units.values())

    rng = random.Random(0)
    fit = Predictor(fitted(*sample(rng)) for _ in range(60)).peaks(Figure.GPU_NEEDED)
    points, peaks = zip(*(sample(rng) for _ in range(100)), strict=True)
    assert np.median(abs(fit(points).typical / peaks - 1)) < 0.05


def test_a_choice_that_was_never_seen_has_wide_bounds():
    known = draw(random.Random(1))
    forecast = Predictor(under(math.inf, 40)).peaks(Figure.GPU_NEEDED)([known, known | {"act": 7}])
    usual, novel = forecast.high / forecast.low
    assert usual < 1.5 and novel > 4


@pytest.mark.parametrize("is_measured", [True, False])
def test_the_edge_is_found_with_or_without_peaks(is_measured):
    records = under(2 * GIB, 80)
    if not is_measured:
        records = [record.model_copy(update={"memory": Memory()}) for record in records]
    outlook, rng = Predictor(records).outlook("gpu", None), random.Random(1)
    points = [draw(rng) for _ in range(200)]
    right = (outlook(points) > 0.5) == [peak(point) > 2 * GIB for point in points]
    assert right.mean() > 0.93 and set(outlook.causes) == {"batch", "width"}


def test_a_limit_is_respected_before_any_oom():
    outlook = Predictor(under(math.inf, 30)).outlook("gpu", 60 * GIB)
    base = draw(random.Random(0)) | {"width": 1024}
    small, huge = outlook([base | {"batch": 512}, base | {"batch": 8192}])
    assert small < 0.05 and huge > 0.9


def test_ooms_under_a_smaller_limit_do_not_count_on_a_larger_card():
    limited = [r.model_copy(update={"limit_bytes": 2 * GIB}) for r in under(2 * GIB, 60)]
    point = draw(random.Random(0)) | {"batch": 400, "width": 400}
    predictor = Predictor(limited)
    assert predictor.outlook("gpu", 2 * GIB)([point])[0] > 0.9
    assert predictor.outlook("gpu", 80 * GIB)([point])[0] < 0.1


def test_a_long_sweep_fits_seldom_and_on_few_rows(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        "freshsweep.prediction.predictor.PeakFit", lambda rows, *_: sizes.append(len(rows))
    )
    records = under(2 * GIB, 11_000)
    predictor = Predictor(records[:10_000])
    for record in records[10_000:]:
        predictor.add(record)
        predictor.peaks(Figure.GPU_NEEDED)
    assert 1 <= len(sizes) <= 5 and max(sizes) <= 256
    assert len(predictor.fitted) + len(predictor.ooms["gpu"]) <= 2048


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_any_records_give_ordered_finite_bounds():
    rng = random.Random(0)
    floats = [0.0, 1.0, -2.5, 1e-300, 5e-324, 1e99, -1e99, 1e308, math.inf, math.nan]
    pools = [
        floats,
        [0, 1, 2],
        [-3, 0, 5],
        [1e-300, 1e99],
        ["a", None, True, 2, 10**400],
        [[1], {}],
    ]
    for _ in range(150):
        space = {name: rng.choice(pools) for name in ("a", "n_0", "n_1")}
        sizes = rng.choice([[None], [1], [None, 0, GIB], [1, 80 * GIB], [GIB, 2 * GIB]])

        def point(space=space):
            return {name: rng.choice(pool) for name, pool in space.items() if rng.random() < 0.9}

        predictor = Predictor(
            ran_out(point(), limit_bytes=rng.choice([None, 1, GIB]))
            if rng.random() < 0.3
            else fitted(point(), rng.choice(sizes))
            for _ in range(rng.choice([1, 2, 3, 8, 30]))
        )
        points = [*(point() for _ in range(5)), {}, {"a": "new", "other": 1}]
        chances = predictor.outlook("gpu", rng.choice([None, 1, GIB]))(points)
        assert ((chances >= 0) & (chances <= 1)).all()
        if fit := predictor.peaks(Figure.GPU_NEEDED):
            forecast = fit(points)
            assert np.isfinite(forecast.high).all()
            assert (np.diff([forecast.low, forecast.typical, forecast.high], axis=0) >= 0).all()
