"""Every sampler and pruner that Optuna ships, built from a config and put to work."""

import inspect

import optuna
import pytest

from freshsweep.config import grid_points, make_pruner, make_sampler, suggest_space
from freshsweep.config.algorithms import CROSSOVERS, MUTATIONS, PRUNERS, SAMPLERS

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

SPACE = "space: {x: {low: -5, high: 5, step: 0.01}, n: {low: 1, high: 9}}\n"
SAMPLER_CASES = [
    ("{name: tpe, n_startup_trials: 2, constant_liar: yes}", "TPESampler", "_n_startup_trials", 2),
    ("{name: tpe, multivariate: false}", "TPESampler", "_group", False),
    ("Random", "RandomSampler", None, None),
    ("{name: brute-force, avoid_premature_stop: on}", "BruteForceSampler", None, None),
    ("{name: CMA-ES, popsize: 4, with_margin: true}", "CmaEsSampler", "_popsize", 4),
    ("{name: gp, n_startup_trials: 50}", "GPSampler", "_n_startup_trials", 50),
    ("{name: qmc, qmc_type: Halton, scramble: true}", "QMCSampler", "_qmc_type", "halton"),
    (
        "{name: nsgaii, population_size: 3, crossover: {name: sbx, eta: 2}, mutation: polynomial}",
        "NSGAIISampler",
        "population_size",
        3,
    ),
    ("{name: NSGA-III, reference_points: [[1]]}", "NSGAIIISampler", None, None),
    (
        "{name: partial_fixed, fixed_params: {n: 3}, base_sampler: random}",
        "PartialFixedSampler",
        "_fixed_params",
        {"n": 3},
    ),
]
PRUNER_CASES = [
    ("{name: median, n_startup_trials: 1}", "MedianPruner", "_n_startup_trials", 1),
    ("none", "NopPruner", None, None),
    ("{name: percentile, percentile: 25}", "PercentilePruner", "_percentile", 25),
    ("{name: SuccessiveHalving, min_resource: 2}", "SuccessiveHalvingPruner", "_min_resource", 2),
    ("{name: hyperband, max_resource: auto}", "HyperbandPruner", "_max_resource", "auto"),
    ("{name: hyperband, max_resource: 1e2}", "HyperbandPruner", "_max_resource", 100),
    ("{name: threshold, upper: 1e1}", "ThresholdPruner", "_upper", 10),
    ("{name: patient, wrapped_pruner: median, patience: 1}", "PatientPruner", "_patience", 1),
    ("{name: patient, wrapped_pruner: null, patience: 1}", "PatientPruner", "_patience", 1),
    ("{name: wilcoxon, p_threshold: 0.2}", "WilcoxonPruner", "_p_threshold", 0.2),
]


def draws(config, sampler, pruner=None, trials=6):
    def objective(trial):
        suggest_space(config.space, trial)
        for step in range(3):
            trial.report(trial.params["x"] + step, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return trial.params["x"]

    study = optuna.create_study(sampler=sampler, pruner=pruner)
    study.optimize(objective, n_trials=trials)
    return [trial.params for trial in study.trials]


@pytest.mark.parametrize("family", [SAMPLERS, PRUNERS, CROSSOVERS, MUTATIONS], ids=lambda f: f.kind)
def test_no_class_of_optunas_is_missing(family):
    module = __import__(family.module, fromlist=["__all__"])
    classes = [name for name in module.__all__ if inspect.isclass(getattr(module, name))]
    shipped = {n for n in classes if n.lower().endswith(family.kind) and not n.startswith("Base")}
    assert shipped == set(family.classes.values())


@pytest.mark.parametrize(("written", "cls", "attribute", "value"), SAMPLER_CASES)
def test_samplers_take_their_arguments_and_the_seed(load, written, cls, attribute, value):
    config = load(f"{SPACE}sampler: {written}")
    sampler = make_sampler(config, 7, 0)
    assert type(sampler).__name__ == cls
    assert attribute is None or getattr(sampler, attribute) == value
    first = draws(config, sampler)
    assert first == draws(config, make_sampler(config, 7, 0))
    assert first != draws(config, make_sampler(config, 8, 0))


@pytest.mark.parametrize(("written", "cls", "attribute", "value"), PRUNER_CASES)
def test_pruners_take_their_arguments(load, written, cls, attribute, value):
    config = load(f"{SPACE}pruner: {written}")
    pruner = make_pruner(config)
    assert type(pruner).__name__ == cls
    assert attribute is None or getattr(pruner, attribute) == value
    assert len(draws(config, make_sampler(config, 7, 0), pruner)) == 6


@pytest.mark.parametrize("name", CROSSOVERS.classes)
def test_crossovers(load, name):
    config = load(f"{SPACE}sampler: {{name: nsgaii, population_size: 4, crossover: {name}}}")
    assert len(draws(config, make_sampler(config, 7, 0), optuna.pruners.NopPruner(), 10)) == 10


@pytest.mark.parametrize("sampler", ["tpe", "random", "{name: random, seed: 1}", "nsgaii"])
def test_a_resumed_sampler_does_not_repeat_its_first_draws(load, sampler):
    config = load(f"{SPACE}sampler: {sampler}")
    first, resumed = (draws(config, make_sampler(config, 7, before)) for before in (0, 6))
    assert not any(point in first for point in resumed)


def test_a_samplers_own_seed_wins(load):
    config = load(SPACE + "sampler: {name: random, seed: 1}")
    expected = draws(config, optuna.samplers.RandomSampler(seed=1))
    assert draws(config, make_sampler(config, 7, 0)) == expected


def test_the_grid(load):
    config = load("""
sampler: grid
space:
  momentum: {low: 0.1, high: 0.35, step: 0.1, when: {opt: sgd}}
  opt: {choices: [adam, sgd]}
""")
    sgd = [{"opt": "sgd", "momentum": momentum} for momentum in (0.1, 0.2, 0.3)]
    assert grid_points(config) == [{"opt": "adam"}, *sgd]
    assert grid_points(load(SPACE)) is None


def test_a_grid_for_an_objective_that_suggests_by_itself(load):
    config = load("sampler: {name: grid, search_space: {lr: [1e-3, 1e-2], norm: [no]}}")
    assert grid_points(config) == [{"lr": 1e-3, "norm": "no"}, {"lr": 1e-2, "norm": "no"}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sampler: tpee", 'sampler: unknown sampler "tpee"; did you mean "tpe"?'),
        ("sampler: {n_startup_trials: 1}", "needs a name"),
        ("sampler: {name: tpe, n_startup: 1}", 'did you mean "n_startup_trials"'),
        ("sampler: {name: tpe, n_startup_trials: few}", "sampler.n_startup_trials: expected"),
        ("sampler: {name: tpe, gamma: 3}", "freshsweep.optimize"),
        ("sampler: {name: gp, independent_sampler: grid}", "make it the sampler itself"),
        ("sampler: {name: qmc, qmc_type: other}", "qmc refuses its arguments"),
        ("sampler: cmaes\ndirection: [min, min]", "takes one objective"),
        (SPACE + "sampler: {name: partial_fixed, fixed_params: {n: 0}}", "fixed_params.n: 0 is"),
        ("sampler: grid", "grid has no points"),
        ("sampler: grid\nspace: {x: {low: 0.0, high: 1}}", "space.x: a grid needs a step"),
        ("sampler: brute_force\nspace: {x: {low: 0.0, high: 1}}", "space.x: brute_force needs"),
        ("pruner: percentile", "percentile needs percentile"),
        ("pruner: {name: percentile, percentile: 200}", "percentile refuses its arguments"),
        ("pruner: threshold", "threshold refuses its arguments"),
    ],
)
def test_mistakes(refusal, text, expected):
    assert expected in refusal(text)
