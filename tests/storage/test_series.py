"""Reports and metrics, from a trial's calls to its record."""

import json
import math
import pickle

import optuna
import pytest

from freshsweep import records
from freshsweep.orchestrator.study.answers import Responder
from freshsweep.orchestrator.study.series_log import MOST_METRICS
from freshsweep.storage import backends
from freshsweep.storage.format import record_of
from freshsweep.storage.trial_sources import source_of
from freshsweep.wire.calls import LogMetrics, ReportStep
from freshsweep.wire.messages import Call

LOCAL = pytest.mark.parametrize("storage", ["sqlite", "journal"], indirect=True)
IN_MEMORY = pytest.mark.parametrize("storage", ["memory"], indirect=True)


class Attempt:
    def __init__(self, run, trial=None):
        self.run, self.trial = run, trial or run.study.ask()
        self.responder = Responder(self.trial, run.mirror, lambda *_: None)

    def send(self, *requests, rank=0):
        for request in requests:
            self.responder.respond(Call((0, 1), rank, 1, pickle.dumps(request), False))
        return self

    def save(self, is_last=False):
        self.responder.series.save(is_last=is_last)
        self.run.mirror.flush()

    def end(self):
        self.save(is_last=True)
        return record_of(self.run.mirror.trials[self.trial.number])


def report(step, value=0.5):
    return ReportStep(value, step, (step / 4, 1000 + step, None))


def test_every_storage_gives_back_odd_names_and_numbers(storage, hold):
    names = {f"{'é' * 190}{n}": float(n) for n in range(90)} | {'"\\\n\0': -math.inf}
    with hold(storage) as run:
        attempt = Attempt(run).send(report(0, math.inf), LogMetrics(names, 2**70))
        attempt.save()
        attempt.send(report(2**70), LogMetrics({"nan": math.nan}, None)).end()
    [record] = records(run.study)
    assert [(one.step, one.value, one.host_bytes) for one in record.reports] == [
        (0, math.inf, 1000),
        (2**70, 0.5, 1000 + 2**70),
    ]
    assert math.isnan(record.metrics.pop("nan")[0][1])
    assert record.metrics == {name: [(2**70, value)] for name, value in names.items()}


@LOCAL
def test_a_long_trial_keeps_its_start_its_extremes_and_its_latest(storage, hold, tmp_path):
    url, values = backends.url_of(storage), {4321: -1.0, 5555: 9.0}
    with hold(storage) as run:
        attempt = Attempt(run)
        for step in range(8000):
            value = values.get(step, 0.5)
            attempt.send(report(step, value), LogMetrics({"loss": value}, None))
            if step % 200 == 0:
                attempt.save()
        attempt.save()
        outside = optuna.load_study(study_name="a", storage=storage)
        assert source_of(outside, url).record(0).reports[-1].step == 7999
        attempt.end()
    [record] = records(run.study)
    assert record == source_of(outside, url).record(0)
    steps = [one.step for one in record.reports]
    assert steps == [step for step, _ in record.metrics["loss"]] == sorted(steps)
    assert {*range(1000), *values, 7999} <= set(steps) and len(steps) < 1800
    assert all(one.host_bytes == 1000 + one.step for one in record.reports)
    assert record.steps == len(run.study.trials[0].intermediate_values) == 8000


@pytest.mark.parametrize("storage", ["journal"], indirect=True)
def test_a_journal_is_not_written_for_a_point_that_is_thinned_out(storage, hold, tmp_path):
    with hold(storage) as run:
        attempt = Attempt(run).send(*(LogMetrics({"loss": 0.5}, None) for _ in range(16_384)))
        attempt.save()
        before = (tmp_path / "study").stat().st_size
        for _ in range(640):
            attempt.send(LogMetrics({"loss": 0.5}, None)).save()
        assert (tmp_path / "study").stat().st_size - before < 10 * 300


@LOCAL
def test_what_was_saved_outlives_the_driver_and_is_not_repeated(storage, hold):
    def steps(count, value):
        return [r for n in range(count) for r in (report(n, value), LogMetrics({"a": value}, n))]

    with hold(storage) as run:
        Attempt(run).send(*steps(2, 1.0)).save()
    with hold(storage) as run:
        again = Attempt(run, optuna.Trial(run.study, run.mirror.trials[0]._trial_id))
        record = again.send(*steps(3, 2.0)).end()
    expected = [(0, 1.0), (1, 1.0), (2, 2.0)]
    assert [(one.step, one.value) for one in record.reports] == record.metrics["a"] == expected
    assert again.responder.repeated == 0


@IN_MEMORY
@pytest.mark.parametrize("first_fold", [0, 1])
def test_a_metric_keeps_every_fold_also_across_attempts(storage, hold, first_fold):
    logs = [LogMetrics({"a": fold + epoch / 2}, epoch) for fold in range(3) for epoch in range(2)]
    with hold(storage) as run:
        first = Attempt(run).send(*logs[:3])
        first.end()
        record = Attempt(run, first.trial).send(*logs[2 * first_fold :]).end()
    assert record.metrics["a"] == [(log.step, log.metrics["a"]) for log in logs]


@IN_MEMORY
def test_steps_from_before_the_series_have_nulls_beside_the_new_ones(storage, hold):
    with hold(storage) as run:
        trial = run.study.ask()
        trial.report(1.0, 0)
        assert json.loads(records(run.study)[0].model_dump_json())["reports"] == [
            {"step": 0, "value": 1.0, "time_s": None, "host_bytes": None, "gpu_bytes": None}
        ]
        record = Attempt(run, trial).send(report(0), report(1)).end()
    assert [(one.step, one.host_bytes) for one in record.reports] == [(0, None), (1, 1001)]


@IN_MEMORY
def test_only_rank_0_logs_and_names_are_bounded_and_hide_passwords(storage, hold):
    with hold(storage) as run:
        attempt = Attempt(run).send(LogMetrics({"other": 1.0}, 0), rank=1)
        attempt.send(LogMetrics({"postgresql://me:hunter2@db/x": 1.0}, 0))
        record = attempt.send(*(LogMetrics({f"a{n}": 1.0}, 0) for n in range(600))).end()
    assert len(record.metrics) == MOST_METRICS and attempt.responder.series.has_left_out_names
    assert "other" not in record.metrics and "hunter2" not in str(record.metrics)


@IN_MEMORY
def test_another_attempt_does_not_add_what_was_thinned_out_for_several_objectives(storage, hold):
    reports = [ReportStep(0.5, step, values=(0.5, 1.0)) for step in range(1300)]
    with hold(storage, directions=["minimize"] * 2) as run:
        first = Attempt(run).send(*reports[:1200])
        first.end()
        record = Attempt(run, first.trial).send(*reports).end()
    steps = [one.step for one in record.reports]
    assert (record.steps, steps, steps[-1]) == (1300, sorted(steps), 1299)
