from functools import partial

import optuna
import pytest

from freshsweep.errors import Interrupted
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.control.desk import Desk
from freshsweep.storage.lookup import find_sweep
from tests.support.simulation import GIB, Job
from tests.support.steered import Steered, answers, leave, plain_study

SPACE = {"x": {"low": 0.0, "high": 1.0}}
GRID = {"space": {"act": {"choices": ["relu", "gelu"]}}, "sampler": "grid"}


def value_of_x(trial):
    return trial.params["x"]


def fails_on_gelu(trial):
    assert trial.params["act"] != "gelu"
    return 1.0


def outcomes(records):
    return [record.outcome or record.state for record in records]


def stop(number):
    return {"action": "stop_trial", "numbers": [number]}


def change(**values):
    return {"action": "set", "values": values}


def test_a_stopped_trial_ends_for_good_and_the_others_go_on(tmp_path):
    sweep = Steered(value_of_x, tmp_path, {1: [stop(1)], 3: [stop(0), stop(9)]}, slots=2)
    records = sweep.sweep_with(space=SPACE, trials=5)
    assert outcomes(records) == ["complete", "stopped", "complete", "complete", "complete"]
    assert (records[1].state, records[1].attempts) == ("PRUNED", 1)
    assert records[1].error.startswith("Stopped: by freshsweep stop on ")
    assert answers(tmp_path) == [
        "Trial 1 is stopped.",
        "Trial 0 had already ended, as complete.",
        "There is no trial 9.",
    ]


def test_a_trial_that_waits_for_room_can_be_stopped(tmp_path):
    def large(trial):
        return Job(trial.params["x"], gpu=6 * GIB, seconds=1)

    sweep = Steered(large, tmp_path, {12: [stop(13)]}, cards=[10 * GIB], slots=4)
    records = sweep.sweep_with(space=SPACE, trials=16, per_gpu="auto")
    assert (records[13].outcome, records[13].attempts) == ("stopped", 0)
    assert outcomes(records).count("complete") == 15


def test_stop_puts_trials_back_and_spares_the_next_run(tmp_path):
    with pytest.raises(Interrupted) as stopped:
        Steered(value_of_x, tmp_path, {1: [{"action": "stop"}]}).sweep_with(space=SPACE, trials=3)
    assert stopped.value.exit_status == 130
    assert outcomes(find_sweep(tmp_path).read().records) == ["complete", "WAITING"]
    leave(tmp_path, action="stop", driver_started=1.0)
    leave(tmp_path, **stop(1))
    records = Steered(value_of_x, tmp_path).sweep_with(space=SPACE, trials=3)
    assert outcomes(records) == ["complete", "stopped", "complete"]
    assert [attempt.end for attempt in records[1].history] == ["interrupted"]


def test_a_drained_sweep_finishes_what_runs_and_is_still_unfinished(tmp_path):
    sweep = Steered(value_of_x, tmp_path, {1: [{"action": "drain"}]}, slots=2)
    assert outcomes(sweep.sweep_with(space=SPACE, trials=9)) == ["complete"] * 2
    assert sweep.sweep.target == 9


@pytest.mark.parametrize(("trials", "finished"), [(7, 7), (1, 3)])
def test_trials_can_be_raised_and_lowered(tmp_path, trials, finished):
    sweep = Steered(value_of_x, tmp_path, {2: [change(trials=trials)]})
    assert len(sweep.sweep_with(space=SPACE, trials=5)) == sweep.sweep.target == finished


def test_parallel_and_the_timeout_change_at_once(tmp_path):
    sweep = Steered(value_of_x, tmp_path, {1: [change(parallel=3, trial_timeout=60)]}, slots=8)
    sweep.sweep_with(space=SPACE, trials=9, parallel=1)
    assert (sweep.most_at_once, sweep.limit_s, sweep.plan.settings.parallel) == (3, 60, 3)


def test_a_change_that_contradicts_the_sweep_is_refused(tmp_path):
    sweep = Steered(value_of_x, tmp_path, {0: [change(per_gpu=2, trials=9)]})
    assert len(sweep.sweep_with(space=SPACE, trials=2, gpus=0)) == 2
    assert "gpus is 0" in answers(tmp_path)[0]


@pytest.mark.parametrize(("resumed_with", "finished"), [(3, 6), (4, 4)])
def test_a_change_outlasts_its_driver_unless_the_config_has_changed(
    tmp_path, resumed_with, finished
):
    script = {0: [change(trials=6)], 1: [{"action": "stop"}]}
    with pytest.raises(Interrupted):
        Steered(value_of_x, tmp_path, script).sweep_with(space=SPACE, trials=3)
    again = Steered(value_of_x, tmp_path)
    assert len(again.sweep_with(space=SPACE, trials=resumed_with)) == finished
    assert "freshsweep set" in again.said[0]


def test_a_change_ends_with_the_sweep(tmp_path):
    Steered(value_of_x, tmp_path, {0: [change(trials=2)]}).sweep_with(space=SPACE, trials=4)
    assert len(Steered(value_of_x, tmp_path).sweep_with(space=SPACE, trials=4)) == 4


@pytest.mark.parametrize(("during", "total"), [(0, 3), (2, 4)])
def test_an_added_set_runs_next_even_where_no_place_is_left(tmp_path, during, total):
    script = {during: [{"action": "add", "values": {"x": 0.25}}]}
    records = Steered(value_of_x, tmp_path, script).sweep_with(space=SPACE, trials=3)
    assert (len(records), records[during + 1].values) == (total, [0.25])


def test_an_added_set_costs_a_grid_no_point(tmp_path):
    space = {"x": {"choices": [0.0, 0.5, 1.0]}}
    script = {0: [{"action": "add", "values": {"x": 0.0}}]}
    records = Steered(value_of_x, tmp_path, script).sweep_with(space=space, sampler="grid")
    assert [record.params["x"] for record in records] == [0.0, 0.0, 0.5, 1.0]


def test_a_retry_comes_on_top_of_trials_and_is_no_duplicate(tmp_path):
    script = {2: [{"action": "retry", "numbers": [0, 1]}]}
    keys = {"space": SPACE, "trials": 4, "duplicates": "skip"}
    sweep = Steered(value_of_x, tmp_path, script)
    records = sweep.sweep_with(**keys)
    assert [record.retry_of for record in records] == [None, None, None, 0, 1, None]
    assert outcomes(records) == ["complete"] * 6 and sweep.sweep.target == 6
    assert records[3].params == records[0].params
    assert len(Steered(value_of_x, tmp_path).sweep_with(**keys | {"trials": 5})) == 7


def test_a_run_for_retries_runs_nothing_else_and_keeps_the_target(tmp_path):
    space = GRID["space"] | {"n": {"choices": [1, 2, 3]}}
    keys = {"space": dict(reversed(space.items())), "sampler": "grid"}
    with pytest.raises(Interrupted):
        Steered(fails_on_gelu, tmp_path, {2: [{"action": "stop"}]}).sweep_with(**keys)
    mended = Steered(lambda trial: 2.0, tmp_path)
    records = mended.sweep_with(partial(launch.run_retries, numbers=[1]), **keys)
    assert outcomes(records) == ["complete", "error", "WAITING", "complete"]
    assert (records[3].params, mended.sweep.target) == ({"act": "gelu", "n": 1}, 7)
    assert len(Steered(lambda trial: 2.0, tmp_path).sweep_with(**keys)) == 7


@pytest.mark.parametrize("storage", [None, "journal:{}/study.log"])
def test_a_death_before_the_answer_neither_loses_nor_repeats_a_request(
    tmp_path, monkeypatch, storage
):
    keys = GRID | ({"storage": storage.format(tmp_path)} if storage else {})
    Steered(fails_on_gelu, tmp_path).sweep_with(**keys)
    leave(tmp_path, action="retry", numbers=[1, 0])
    leave(tmp_path, action="add", values={"act": "relu"})
    answer = Desk._answer
    for survives in range(2):
        calls = iter(range(9))

        def dying(*arguments, survives=survives, calls=calls):
            if next(calls) == survives:
                raise SystemExit
            answer(*arguments)

        monkeypatch.setattr(Desk, "_answer", dying)
        with pytest.raises(SystemExit):
            Steered(fails_on_gelu, tmp_path).sweep_with(**keys)
    monkeypatch.undo()
    for _ in range(2):
        records = Steered(fails_on_gelu, tmp_path).sweep_with(**keys)
        assert [record.retry_of for record in records] == [None, None, 1, 0, None]
        assert all(record.outcome for record in records)


def test_a_trial_of_another_program_is_not_ours_to_stop(tmp_path):
    Steered(value_of_x, tmp_path).sweep_with(space=SPACE, trials=1)
    plain_study(tmp_path).ask()
    leave(tmp_path, **stop(1))
    records = Steered(value_of_x, tmp_path).sweep_with(space=SPACE, trials=2)
    assert outcomes(records) == ["complete", "RUNNING", "complete"]
    assert "another program" in answers(tmp_path)[0]


def test_the_last_trials_stop_is_answered(tmp_path):
    Steered(value_of_x, tmp_path, {0: [stop(0)]}).sweep_with(space=SPACE, trials=1)
    assert answers(tmp_path) == ["Trial 0 is stopped."]


def test_a_request_to_a_draining_run_is_said_to_wait(tmp_path):
    script = {1: [{"action": "drain"}, {"action": "retry", "numbers": [0]}]}
    records = Steered(value_of_x, tmp_path, script).sweep_with(space=SPACE, trials=5)
    assert records[2].state == "WAITING" and "left for the next" in answers(tmp_path)[1]


def pair(trial):
    return trial.suggest_int("a", 0, 1) + trial.suggest_int("b", 0, 1)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("is_grid", [True, False])
def test_optunas_exhaustive_samplers_run_retries_and_refuse_what_would_break_them(
    tmp_path, is_grid
):
    samplers = optuna.samplers
    grid = {"a": [0, 1], "b": [0, 1]}
    sampler = samplers.GridSampler(grid) if is_grid else samplers.BruteForceSampler()
    script = {3: [{"action": "retry", "numbers": [0, 1, 2]}, {"action": "add", "values": {"a": 7}}]}
    sweep = Steered(pair, tmp_path, script)
    records = sweep.optimize_with(sampler, 100)
    assert outcomes(records) == ["complete"] * 7 and sweep.held.target == 7
    assert [one.params for one in records[4:]] == [one.params for one in records[:3]]
    assert ("give b too" if is_grid else "can take no other") in answers(tmp_path)[1]


def test_a_request_does_not_charge_optimize_with_another_workers_trials(tmp_path):
    def objective(trial):
        if trial.number == 0:
            plain_study(tmp_path).optimize(lambda other: 1.0, 5)
        return 0.0

    sweep = Steered(objective, tmp_path, {6: [change(trial_timeout=60)]})
    records = sweep.optimize_with(optuna.samplers.RandomSampler(0), 4)
    assert [one.values for one in records].count([0.0]) == 4
