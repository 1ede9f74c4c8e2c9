"""Samplers and pruners that are the user's own classes."""

import sys

import optuna
import pytest

from freshsweep.config import load_config, make_pruner, make_sampler, named_code
from freshsweep.storage.lookup import find_sweep
from tests.support.local_runs import run_locally

CLASSES = """
import optuna

class Counting(optuna.samplers.RandomSampler):
    def __init__(self, start: int, seed=None, loud=False, rest=None):
        super().__init__(seed)
        self.start, self.seed, self.loud, self.rest = start, seed, loud, rest

    def sample_independent(self, study, trial, name, distribution):
        return self.start + trial.number

class Passing(optuna.samplers.TPESampler):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.kwargs = kwargs

class Odd(optuna.pruners.BasePruner):
    def __init__(self, seed, inner: optuna.pruners.BasePruner | None = None):
        self.seed, self.inner = seed, inner

    def prune(self, study, trial):
        return trial.number % 2 == 1

class Unfinished(optuna.samplers.BaseSampler): ...

class Failing(optuna.samplers.RandomSampler):
    def __init__(self):
        open("missing.csv")
"""


@pytest.fixture(autouse=True)
def classes(project, monkeypatch):
    (project / "own_search.py").write_text(CLASSES)
    (project / "own_broken.py").write_text("x = 1\nimport not_installed\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in named_code.ORIGINS:
        sys.modules.pop(name, None)
    named_code.ORIGINS.clear()


def test_asha_and_optunas_own_paths_are_the_short_names(load):
    config = load("pruner: {name: ASHA, min_resource: 2}\nsampler: optuna.samplers:GridSampler\n"
                  "space: {x: {low: 1, high: 2}}")  # fmt: skip
    assert isinstance(make_pruner(config), optuna.pruners.SuccessiveHalvingPruner)
    assert (config.pruner.name, config.sampler.name) == ("successive_halving", "grid")


@pytest.mark.parametrize("source", ["own_search", "own_search.py"])
def test_arguments_and_the_seed(load, source):
    first = sys.path[0]
    config = load(
        f"sampler: {{name: '{source}:Counting', start: 1e2, loud: no, rest: [A, {{b: 1}}]}}\n"
        f"pruner: {{name: '{source}:Odd', inner: median}}"
    )
    sampler, pruner = make_sampler(config, 7, 0), make_pruner(config, 7)
    assert repr((sampler.start, sampler.loud, sampler.rest)) == "(100, False, ['A', {'b': 1}])"
    assert sampler.seed == pruner.seed == 7 != make_sampler(config, 7, 3).seed
    assert isinstance(pruner.inner, optuna.pruners.MedianPruner) and sys.path[0] == first


def test_a_subclass_gets_the_seed_through_its_keywords(load):
    config = load("", "sampler=own_search:Passing", "sampler.n_startup_trials=2")
    assert make_sampler(config, 7, 0).kwargs == {"n_startup_trials": 2, "seed": 7}


def test_a_file_on_the_command_line_is_found_from_the_current_folder(project):
    (project / "configs").mkdir()
    (project / "configs/a.yaml").write_text("objective: ../train.py:objective")
    config = load_config("configs/a.yaml", ["pruner=own_search.py:Odd"])
    assert type(make_pruner(config)).__name__ == "Odd"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("own_search.Counting", "write package.module:Class or file.py:Class"),
        ("nowhere.py:A", 'nowhere.py": no such file'),
        ("no.where:A", "there is no module no; install it"),
        ("own_broken:A", "No module named 'not_installed' ("),
        ("own_search:Countng", 'did you mean "Counting"?'),
        ("own_search:Odd", "is no sampler; name a subclass of optuna.samplers.BaseSampler"),
        ("own_search:optuna", "is no sampler"),
        ("own_search:Unfinished", "it must define infer_relative_search_space, sample_"),
        ("own_search:Counting", "needs start"),
        ("own_search:Counting, strat: 1", 'did you mean "start"?'),
        ("own_search:Counting, start: few", "sampler.start: expected a whole number"),
        ("own_search:Passing, odd: 1", "unexpected keyword argument 'odd'"),
        ("own_search:Failing", "cannot be created: FileNotFoundError"),
    ],
)
def test_mistakes(refusal, written, expected):
    assert expected in refusal(f"sampler: {{name: {written}}}")


def test_an_argument_that_cannot_be_stored_is_refused(refusal):
    assert "freshsweep.optimize" in refusal("", sampler={"name": "a:B", "function": print})


def test_a_sweep_resumes_and_is_read_without_its_classes(load, project):
    (project / "far").mkdir()
    far = (project / "own_search.py").rename(project / "far/own_search.py")
    (project / "train.py").write_text(
        "import freshsweep\n"
        "trial = freshsweep.current_trial()\n"
        "freshsweep.report(trial.study.sampler.start + trial.study.pruner.seed)\n"
    )
    text = """
command: [python, train.py]
sampler: {name: far/own_search.py:Counting, start: 10}
pruner: far/own_search.py:Odd
space: {x: {low: 0, high: 99}}
seed: 5
gpus: 0
"""
    run_locally(load(text, trials=1))
    run_locally(load(text, trials=3))
    far.unlink()
    records = find_sweep("digits.yaml").read().records
    seen = [(record.params["x"], record.outcome) for record in records]
    assert seen == [(10, "complete"), (11, "pruned"), (12, "complete")]
    assert list(records[2].values) == [15]
