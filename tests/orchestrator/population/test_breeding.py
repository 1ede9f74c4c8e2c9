"""Whole populations, with the real driver and an imaginary clock."""

import json
import random
import shutil

import optuna
import pytest

import freshsweep
from freshsweep.errors import ConfigError, Halted, Interrupted, Refused
from tests.support.populations import (
    UNIT,
    WithFolders,
    assert_descent,
    assert_whole,
    line_in,
    trained,
    with_files,
)
from tests.support.simulation import Job
from tests.support.steered import answers


def bred(folder, objective=trained, size=4, generations=4, slots=1, script=(), **keys):
    population = {"size": size, "generations": generations} | keys.pop("population", {})
    sweep = WithFolders(objective, folder, script, slots=slots)
    sweep.records = sweep.sweep_with(**{"space": {"x": UNIT}, "population": population} | keys)
    return sweep


def starting_at(*values):
    return [{"x": value} for value in values]


def of_generation(records, generation):
    return [one for one in records if one.generation == generation and one.outcome != "skipped"]


def toy(trial):
    """Figure 2 of Jaderberg et al., 2017."""
    file = trial.dir / "theta.json"
    a, b = json.loads(file.read_text()) if file.exists() else (0.9, 0.9)
    (trial.dir / "start.json").write_text(json.dumps([a, b]))
    for _ in range(4):
        a, b = a - 0.05 * 2 * trial.params["h0"] * a, b - 0.05 * 2 * trial.params["h1"] * b
    file.write_text(json.dumps([a, b]))
    return 1.2 - a * a - b * b


TOY = {"space": {"h0": UNIT, "h1": UNIT}, "enqueue": [{"h0": 1, "h1": 0}, {"h0": 0, "h1": 1}]}


@pytest.mark.parametrize(("seed", "slots"), [(0, 1), (1, 1), (2, 2), (3, 2)])
def test_the_papers_toy_problem_is_solved_and_each_child_starts_from_its_parent(
    tmp_path, seed, slots
):
    records = bred(tmp_path, toy, 2, 25, slots, direction="maximize", seed=seed, **TOY).records
    assert max(one.values[0] for one in of_generation(records, 24)) >= 1.19
    for child in records[2:]:
        start = tmp_path / f"trials/{child.number}/start.json"
        assert start.read_text() == (tmp_path / f"trials/{child.parent}/theta.json").read_text()


def test_without_selection_the_toy_problem_ends_at_the_papers_baseline(tmp_path):
    keys = {"direction": "maximize", "population": {"fraction": 0}, **TOY}
    records = bred(tmp_path, toy, 2, 25, **keys).records
    assert [round(one.values[0], 2) for one in of_generation(records, 24)] == [0.39, 0.39]


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_the_bottom_continues_from_the_top_and_the_others_from_themselves(tmp_path, direction):
    records = bred(tmp_path, size=8, direction=direction).records
    assert_whole(records, 8, 4)
    assert_descent(records, tmp_path)
    for generation in range(3):
        sign = 1 if direction == "minimize" else -1
        ranked = sorted(of_generation(records, generation), key=lambda r: sign * r.values[0])
        children = {one.member: one for one in of_generation(records, generation + 1)}
        for one in ranked[:6]:
            assert (children[one.member].parent, children[one.member].params) == (
                one.number,
                one.params,
            )
        for child in (children[one.member] for one in ranked[6:]):
            assert child.parent in (ranked[0].number, ranked[1].number)
            assert child.params != records[child.parent].params


def summary(records):
    return [(one.parent, one.generation, one.params, one.seed) for one in records]


def test_a_seed_repeats_it_whether_or_not_it_is_stopped_extended_or_cleaned(tmp_path):
    straight = bred(tmp_path / "a", generations=6).records
    with pytest.raises(Interrupted):
        bred(tmp_path / "b", generations=3, keep=1, script={6: [{"action": "stop"}]})
    assert bred(tmp_path / "b", generations=3, keep=1).sweep.target == 12
    pieced = bred(tmp_path / "b", generations=6, keep=1)
    assert summary(pieced.records) == summary(straight) and pieced.sweep.target == 24
    assert_descent(pieced.records, tmp_path / "b")
    assert summary(bred(tmp_path / "c", generations=6, seed=1).records) != summary(straight)


@pytest.mark.parametrize("slow_x", [0.0, 0.5, 1.0])
def test_nobody_waits_for_one_slow_member(tmp_path, slow_x):
    began = {}

    def objective(trial):
        began[trial.number] = sweep.now
        return trained(trial, seconds=100 if trial.number == 0 else 1)

    sweep = WithFolders(objective, tmp_path, slots=4)
    population, enqueue = {"size": 4, "generations": 5}, starting_at(slow_x, 0.2, 0.4, 0.8)
    records = sweep.sweep_with(space={"x": UNIT}, population=population, enqueue=enqueue, keep=1)
    assert_whole(records, 4, 5)
    assert_descent(records, tmp_path)
    assert max(began[one.number] for one in records if one.member) == 4
    assert any(
        one.member and one.parent and records[one.parent].member != one.member for one in records
    )


def test_a_member_that_is_quick_and_bad_is_replaced_all_the_same(tmp_path):
    def objective(trial):
        return trained(trial, seconds=0.7 if trial.params["x"] == 0.9 else 1)

    records = bred(tmp_path, objective, slots=4, enqueue=starting_at(0.9, 0.1, 0.2, 0.3)).records
    assert [one.params["x"] == 0.9 for one in records if one.member == 0] == [1, 1, 0, 0]


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_results_and_failures_gives_a_whole_population(tmp_path, seed):
    dice = random.Random(seed)
    size, slots, trouble = dice.randint(2, 6), dice.randint(1, 7), dice.choice([0, 0.2, 0.6])
    faults = []

    def objective(trial):
        if trial.task.descent.parent is not None and not (trial.dir / "line.json").exists():
            faults.append(trial.number)
        luck = random.Random(f"{seed}/{trial.number}")
        if luck.random() < trouble / 3:
            trial.skip("not this one")
        job = trained(trial, luck.random(), luck.choice([1, 1, 2, 30]))
        return 1 / 0 if luck.random() < trouble else job

    sweep = bred(tmp_path, objective, size, 5, slots, keep=1)
    assert_whole(sweep.records, size, 5)
    assert_descent(sweep.records, tmp_path)
    assert not faults and not [
        text for text in sweep.said if "Warning" in text and "anew" not in text
    ]
    for child in (one for one in sweep.records if one.parent is not None):
        parent, before = (
            sweep.records[child.parent],
            of_generation(sweep.records, child.generation - 1),
        )
        assert parent.outcome == "complete"
        assert parent in before or all(one.outcome == "error" for one in before)


def test_a_member_that_fails_or_is_stopped_goes_on_from_the_top(tmp_path):
    def objective(trial):
        return 1 / 0 if trial.number == 0 else trained(trial)

    script = {1: [{"action": "stop_trial", "numbers": [1]}]}
    enqueue = starting_at(0.1, 0.2, 0.3, 0.4)
    records = bred(tmp_path, objective, generations=2, script=script, enqueue=enqueue).records
    assert [one.outcome for one in records] == ["error", "stopped"] + ["complete"] * 6
    assert {one.member: one.parent for one in records[4:]} == {0: 2, 1: 2, 2: 2, 3: 3}


@pytest.mark.parametrize("slower", [3, 10])
def test_selection_goes_on_when_the_better_half_is_much_slower(tmp_path, slower):
    def objective(trial):
        return trained(trial, seconds=slower if trial.params["x"] < 0.5 else 1)

    enqueue = starting_at(0.1, 0.2, 0.7, 0.9)
    records = bred(tmp_path, objective, generations=6, slots=4, enqueue=enqueue).records
    assert {one.member for one in records[4:] if one.member != records[one.parent].member} >= {2, 3}


def test_a_fault_that_halts_the_sweep_costs_no_member_once_it_is_mended(tmp_path):
    def broken(trial):
        return 1 / 0 if trial.task.descent.generation else trained(trial)

    keys = {"generations": 3, "halt_after": 3, "keep": 1, "population": {"fraction": 0}}
    with pytest.raises(Halted):
        bred(tmp_path, broken, **keys)
    sweep = bred(tmp_path, **keys)
    assert [one.retry_of for one in sweep.records[7:10]] == sorted(
        range(4, 7), key=lambda number: sweep.records[number].member
    )
    assert_whole([one for one in sweep.records if one.outcome != "error"], 4, 3)
    assert_descent(sweep.records, tmp_path)
    assert all(one.member == sweep.records[one.parent].member for one in sweep.records[4:])
    assert sweep.sweep.target == len(sweep.records) == 15


def test_a_population_whose_last_generation_failed_can_be_extended_under_keep(tmp_path):
    def objective(trial):
        return 1 / 0 if trial.task.descent.generation == 2 else trained(trial, trial.number)

    bred(tmp_path, objective, generations=3, keep=1)
    records = bred(tmp_path, objective, generations=4, keep=1).records
    assert [len(line_in(tmp_path / f"trials/{one.number}")) for one in records[12:]] == [3] * 4


def test_it_does_not_go_on_without_its_checkpoints_nor_from_one_that_is_gone(tmp_path):
    bred(tmp_path, generations=3, keep=1)
    (tmp_path / "trials").rename(tmp_path / "moved")
    with pytest.raises(Refused, match=r"checkpoints are not in .*trials\. Set dir"):
        bred(tmp_path, generations=4)
    (tmp_path / "moved").rename(tmp_path / "trials")
    sweep = bred(tmp_path, lambda t: 1 / 0 if t.number == 12 else trained(t), 5, 2)
    assert sweep.records[13].parent is None and "started anew in generation 1" in sweep.said[0]


def test_a_trial_that_is_enqueued_meanwhile_takes_no_members_turn(tmp_path):
    def objective(trial):
        if trial.number == 1:
            sweep.held.study.enqueue_trial({"x": 0.5})
        return trained(trial)

    sweep = WithFolders(objective, tmp_path)
    records = sweep.sweep_with(space={"x": UNIT}, population={"size": 2, "generations": 2})
    assert [one.generation for one in records] == [0, 0, None, 1, 1] and sweep.sweep.target == 5


def test_trials_that_are_copied_to_another_study_are_of_no_population_there(tmp_path):
    trials = bred(tmp_path, size=2, generations=2).held.study.trials
    (other := optuna.create_study()).add_trials(trials[2:])
    assert [(one.parent, one.generation) for one in freshsweep.records(other)] == [(None, None)] * 2


def test_segments_that_do_not_train_on_are_noticed(tmp_path):
    def objective(trial):
        return trained(trial) and trial.params["x"]

    assert ["{3*segments}" in text for text in bred(tmp_path, objective).said] == [True]


def test_a_parameter_whose_every_mutation_is_forbidden_halts_nothing(tmp_path):
    keys = {"space": {"x": UNIT, "o": {"choices": ["a", "b"]}}, "forbid": [{"o": "b"}]}
    population = {"mutate": ["x", "o"], "resample": 0}
    assert_whole(bred(tmp_path, size=2, population=population, **keys).records, 2, 4)


def test_a_trial_without_a_checkpoint_is_no_donor_and_is_named(tmp_path):
    def objective(trial):
        return 0.0 if trial.number == 0 else trained(trial)

    sweep = bred(tmp_path, objective, generations=2, enqueue=starting_at(0.1, 0.2, 0.3, 0.4))
    assert {one.member: one.parent for one in sweep.records[4:]} == {0: 1, 1: 1, 2: 2, 3: 1}
    assert ["Trial 0 has left no file" in text for text in sweep.said] == [True]


def test_where_nobody_saves_parameters_are_still_bred(tmp_path):
    sweep = bred(tmp_path, lambda trial: trial.params["x"], enqueue=starting_at(0.1, 0.2, 0.3, 0.4))
    assert [one.parent for one in sweep.records[4:8]] == [0, 1, 2, 0]
    assert ["has left no file" in text for text in sweep.said] == [True]


def test_a_checkpoint_that_was_deleted_by_hand_is_not_continued(tmp_path):
    bred(tmp_path, generations=1, enqueue=starting_at(0.1, 0.2, 0.3, 0.4))
    shutil.rmtree(tmp_path / "trials/0")
    records = bred(tmp_path, generations=2).records
    assert 0 not in [one.parent for one in records]
    assert_descent(records, tmp_path)


def test_keep_spares_the_ancestors_of_what_runs_and_at_last_the_final_generation(tmp_path):
    def objective(trial):
        job = trained(trial, trial.params["x"] + trial.number)
        assert {*json.loads((trial.dir / "line.json").read_text())} <= {*with_files(tmp_path)}
        return job

    sweep = bred(tmp_path, objective, keep=1, slots=2)
    assert {one.outcome for one in sweep.records} == {"complete"}
    assert with_files(tmp_path) == [0] + [one.number for one in of_generation(sweep.records, 3)]
    assert "11 trial(s). Beside the best, the population needs those of 4" in sweep.said[-1]


def test_an_objective_that_suggests_by_itself_stays_in_ranges_that_depend_on_each_other(tmp_path):
    def objective(trial):
        most = trial.suggest_float("most", 0.1, 1)
        trial.suggest_float("x", 0, most)
        if trial.suggest_categorical("kind", ["plain", "fancy"]) == "fancy":
            trial.suggest_int("extra", 1, 9)
        return trained(trial, -trial.params["x"] / most)

    population = {"mutate": ["most", "kind"], "fraction": 0.5}
    records = bred(tmp_path, objective, 6, 6, space={}, population=population).records
    for one in records:
        assert 0 <= one.params["x"] <= one.params["most"] <= 1
        assert ("extra" in one.params) == (one.params["kind"] == "fancy")
        if one.parent is not None:
            inherited = min(records[one.parent].params["x"], one.params["most"])
            assert one.params["x"] == pytest.approx(inherited)
    assert len({one.params["most"] for one in records}) > 12


def test_a_range_that_is_narrowed_on_resuming_holds_for_every_member(tmp_path):
    bred(tmp_path, generations=1, enqueue=starting_at(0.1, 0.2, 0.3, 0.9))
    records = bred(tmp_path, generations=3, space={"x": {"low": 0.25, "high": 0.5}}).records
    assert all(0.25 <= one.params["x"] <= 0.5 for one in records[4:])


def test_a_forbidden_mutation_is_skipped_and_drawn_again(tmp_path):
    keys = {"space": {"x": {"low": 1, "high": 3}}, "forbid": [{"x": 1}]}
    sweep = bred(tmp_path, size=2, generations=8, enqueue=starting_at(2, 3), **keys)
    assert_whole(sweep.records, 2, 8)
    assert {one.outcome for one in sweep.records if one.params["x"] == 1} == {"skipped"}
    assert not [text for text in sweep.said if "repeated" in text]


def test_a_grid_or_an_earlier_sweep_founds_it(tmp_path):
    space = {"x": {"low": 0.0, "high": 1.0, "step": 0.125}}
    first = bred(tmp_path / "a", generations=3, sampler="grid", space=space).records
    assert_whole(first, 4, 3)
    assert len({one.params["x"] for one in first[:4]}) == 4
    second = bred(tmp_path / "b", size=2, generations=2, warm_start=tmp_path / "a").records
    assert_whole(second, 2, 2)
    assert second[0].params["x"] == min(one.params["x"] for one in first)


def test_it_goes_on_in_a_sweep_that_extends_it_and_leaves_that_ones_files(tmp_path):
    bred(tmp_path / "a", generations=2)
    records = bred(tmp_path / "b", generations=3, keep=1, extends=tmp_path / "a").records
    assert_whole(records, 4, 3)
    assert_descent(records, tmp_path / "b")
    assert with_files(tmp_path / "a") == list(range(8))
    assert len(json.loads((tmp_path / "b/trials/11/line.json").read_text())) == 3


def test_it_can_follow_a_plain_search_and_grow_but_not_shrink_or_be_dropped(tmp_path):
    WithFolders(trained, tmp_path).sweep_with(space={"x": UNIT}, trials=3)
    assert bred(tmp_path, size=2, generations=2).sweep.target == 7
    records = bred(tmp_path, size=3, generations=3).records
    assert_whole(records[3:], 3, 3)
    with pytest.raises(ConfigError, match=r"population of 3, and population\.size is 2"):
        bred(tmp_path, size=2)
    with pytest.raises(ConfigError, match="the key population is not set"):
        WithFolders(trained, tmp_path).sweep_with(space={"x": UNIT})


def test_requests_retry_from_the_same_parent_add_outside_and_leave_trials_alone(tmp_path):
    def objective(trial):
        return 1 / 0 if trial.number == 3 else trained(trial)

    asked = [{"action": "retry", "numbers": [3, 2]}, {"action": "add", "values": {"x": 0.5}}]
    script = {4: [*asked, {"action": "set", "values": {"trials": 20}}]}
    records = bred(tmp_path, objective, 2, 3, script=script).records
    again, beside, added = records[5:8]
    assert (again.parent, again.params) == (records[3].parent, records[3].params)
    assert (again.member, beside.member, added.generation) == (records[3].member, None, None)
    assert_whole([one for one in records if one.member is not None and one.values], 2, 3)
    assert_descent(records, tmp_path)
    assert "outside the population" in answers(tmp_path)[1]
    assert "population.generations" in answers(tmp_path)[2]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"population": {"mutate": ["lr"]}}, 'names "lr", which no trial has had. They have: x'),
        ({"space": {"x": {"choices": [1, 2]}}}, "nothing is mutated"),
        ({"pruner": "hyperband"}, "pruner is not used"),
    ],
)
def test_a_key_that_can_have_no_effect_is_named_once(tmp_path, keys, words):
    assert [words in text for text in bred(tmp_path, generations=3, **keys).said] == [True]


def test_a_mutation_that_changes_the_models_shape_is_explained(tmp_path):
    def objective(trial):
        if trial.number == 3:
            raise RuntimeError("Error(s) in loading state_dict: size mismatch for weight")
        return trained(trial)

    [warning] = bred(tmp_path, objective, 2, 2).said
    assert "after a mutation of x. List in population.mutate only" in warning


def test_optimize_refuses_what_cannot_be_ranked_or_sampled(tmp_path):
    def optimize(**study):
        population = {"size": 2, "generations": 2}
        freshsweep.optimize(optuna.create_study(**study), Job, dir=tmp_path, population=population)

    with pytest.raises(ConfigError, match="population: ranks its members by one value"):
        optimize(directions=["minimize"] * 2)
    with pytest.raises(ConfigError, match="GridSampler takes no trial"):
        optimize(sampler=optuna.samplers.GridSampler({"x": [1, 2]}))
