"""The files of Hydra's Optuna sweeper, converted and loaded."""

import json

import hydra
import pytest

from freshsweep.config import grid_points, make_sampler, render_command
from freshsweep.config.converting.converter import convert
from freshsweep.errors import ConfigError


def sweeper(**keys):
    return json.dumps({"hydra": {"sweeper": {"n_trials": 5, "params": {"x": "1,2"}, **keys}}})


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("interval(0, 1)", {"low": 0.0, "high": 1.0}),
        ("int(interval(1, 8))", {"low": 1, "high": 8}),
        ("tag(log, interval(1e-4, 1))", {"low": 0.0001, "high": 1.0, "log": True}),
        ("tag(log, int(interval(1, 64)))", {"low": 1, "high": 64, "log": True}),
        ("range(1, 5)", {"low": 1, "high": 5}),
        ("range(0, 10, step=4)", {"low": 0, "high": 8, "step": 4}),
        ("range(0.1, 0.3, 0.1)", {"low": 0.1, "high": 0.3, "step": 0.1}),
        ("shuffle(range(1, 5))", {"low": 1, "high": 4}),
        ("a, '1', 2.5, true, null", {"choices": ["a", "1", 2.5, True, None]}),
        ("16, 32", {"choices": [16, 32]}),
        ("choice([64, 'a b'], {k: 1})", {"choices": [[64, "a b"], {"k": 1}]}),
        (7, {"choices": [7]}),
        ("choice(${hydra.sweeper.n_trials}, 6)", {"choices": [5, 6]}),
    ],
)
def test_params(converted, written, expected):
    assert repr(converted(sweeper(params={"+x": written})).space) == repr({"+x": expected})


def test_the_older_search_space(converted):
    space = {
        "a": {"type": "float", "low": 0, "high": 1, "step": 0.5},
        "b": {"type": "int", "low": 1, "high": 9, "log": True},
        "c": {"type": "categorical", "choices": ["relu", "[1,2]"]},
    }
    assert converted(sweeper(params=None, search_space=space)).space == {
        "a": {"low": 0.0, "high": 1.0, "step": 0.5},
        "b": {"low": 1, "high": 9, "log": True},
        "c": {"choices": ["relu", [1, 2]]},
    }


def test_typed_entries_under_params_are_ranges_and_choices(converted):
    params = {
        "a": {"type": "int", "low": 1, "high": 9},
        "b": {"type": "categorical", "choices": [1, 2]},
    }
    done = converted(sweeper(params=params | {"c": [1, 2]}))
    assert done.space == {
        "a": {"low": 1, "high": 9},
        "b": {"choices": [1, 2]},
        "c": {"choices": [[1, 2]]},
    }
    assert "a: it has a type" in done.said and "c: the list is one value" in done.said


@pytest.mark.parametrize(
    ("defaults", "trials"),
    [("middle", 3), ("middle.yaml, _self_", 3), ("/search/middle", 3), ("_self_, middle", 7)],
)
def test_the_files_that_it_extends_are_merged_in(converted, project, defaults, trials):
    head = "# @package _global_\ndefaults: "
    (folder := project / "conf/search").mkdir(parents=True)
    (folder / "base.yaml").write_text(
        head + "[{override /hydra/sweeper: optuna}, {override /log: quiet}]\n"
        "hydra: {sweeper: {direction: maximize, n_trials: 7, params: {x: '1,2', y: '1,2'}}}"
    )
    (folder / "middle.yaml").write_text(head + "[base]\nepochs: 2")
    own = "hydra: {sweeper: {n_trials: 3, params: {z: '3,4'}}}"
    done = converted(f"{head}[{defaults}]\n{own}", "conf/search/wide.yaml")
    config = done.config
    assert (config.direction, config.trials, config.sampler.name) == (["maximize"], trials, "tpe")
    assert sorted(done.space) == ["x", "y", "z"] and "base.yaml are merged in" in done.said
    assert config.command[2:-2] == ["log=quiet", "++epochs=2"]


def test_bases_that_are_missing_empty_or_circular(converted, project):
    (project / "empty.yaml").touch()
    (project / "loop.yaml").write_text("defaults: [theirs]")
    done = converted("defaults: [gone, empty, loop]\nhydra: {sweeper: {params: {x: '1,2'}}}")
    assert [*done.space] == ["x"] and '"gone" is no file' in done.said


def test_a_primary_config_must_drop_the_plugin(converted):
    done = converted("defaults: [{override hydra/sweeper: optuna}]\nhydra: {sweeper: {params: {}}}")
    assert "# FILL IN theirs.yaml: " in done.text and "FILL IN hydra.sweeper.params" in done.text


def test_a_file_of_a_group_gives_the_application_the_same_config(converted, project):
    files = {
        "conf/train.yaml": "defaults: [_self_, {model: a}, {data: a}]\nlr: 1\nold: 1\nfit: {n: 1}",
        **{f"conf/{g}/{o}.yaml": f"kind: {o}" for g in ("model", "data", "log") for o in "abc"},
        "src/train.py": "@hydra.main()",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    text = """\
        # @package _global_
        defaults:
          - override /hydra/sweeper: optuna
          - override /hydra/sweeper/sampler: random
          - override /data: b
          - /log: c
        optimized_metric: val/acc
        fit: {n: 3, tags: [a b], rate: "${lr}"}
        hydra:
          mode: MULTIRUN
          sweeper:
            params: {model: "glob(*, exclude=a)", lr: "choice(0.5)", +new: "${fit.n}", ~old: null}
    """
    done = converted(text, "conf/search/optuna.yaml")
    config = done.config
    assert (config.sampler.name, config.trials, config.pruner.name) == ("random", 20, "none")
    assert done.space["model"] == {"choices": ["b", "c"]} and "FILL IN" not in done.text
    point = {name: parameter.choices[-1] for name, parameter in config.space.items()}
    _, script, *overrides = render_command(config.command, point, trial_dir=project / "a b", seed=0)
    with hydra.initialize_config_dir(str(project / "conf"), version_base=None):
        seen = hydra.compose("train", overrides, return_hydra_config=True)
    assert (script, seen.model.kind, seen.data.kind, seen.log.kind) == ("src/train.py", *"cbc")
    assert dict(seen.fit) == {"n": 3, "tags": ["a b"], "rate": 0.5}
    assert (seen.new, "old" in seen, seen.hydra.run.dir) == (3, False, str(project / "a b"))


def test_the_study(converted):
    keys = {"direction": ["minimize", "maximize"], "n_jobs": 3, "study_name": "s", "odd": 1}
    done = converted(sweeper(**keys, storage="sqlite:///a.db"))
    config = done.config
    assert (config.direction, config.parallel, config.trials) == (keys["direction"], 3, 5)
    assert (config.name, config.storage) == ("s", f"sqlite:///{config.root}/a.db")
    assert "hydra.sweeper.odd: left out" in done.said
    assert "# FILL IN command" in done.text and "# FILL IN metric" in done.text


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("postgresql://me:s3@cr3t@db/x", "postgresql://me:${STORAGE_PASSWORD}@db/x"),
        ("mysql://db/x?password=cr3t", "mysql://db/x?password=${STORAGE_PASSWORD}"),
        ("postgresql://me:${oc.env:PW,cr3t}@db/x", "postgresql://me:${PW}@db/x"),
        ({"_target_": "RDBStorage", "url": "${oc.env:URL}"}, "${URL}"),
        ("postgresql://me:cr3t@${db.host}/x", None),
        ("postgres://me:cr3t@db/x", None),
    ],
)
def test_a_storage_keeps_no_password(converted, written, expected):
    done = converted(sweeper(storage=written))
    assert done.config.storage == expected and "cr3t" not in done.text + done.said
    assert expected or "# FILL IN hydra.sweeper.storage" in done.text


@pytest.mark.parametrize(
    ("target", "arguments", "expected"),
    [
        ("TPESampler", {"seed": 1, "consider_prior": True}, {"name": "tpe", "seed": 1}),
        ("MOTPESampler", {"n_ehvi_candidates": 24}, {"name": "tpe"}),
        ("CmaEsSampler", {"x0": None, "sigma0": 0.5}, {"name": "cmaes", "sigma0": 0.5}),
        (
            "NSGAIISampler",
            {"crossover": {"_target_": "optuna.samplers.nsgaii.SBXCrossover"}},
            {"name": "nsgaii", "crossover": {"name": "SBXCrossover"}},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_samplers(converted, target, arguments, expected):
    done = converted(sweeper(sampler={"_target_": f"optuna.samplers.{target}", **arguments}))
    assert done.config.sampler.written() == expected and make_sampler(done.config, 0, 0)
    left_out = {key for key, value in arguments.items() if value and key not in expected}
    assert all(f"sampler.{key}: " in done.said for key in left_out)


def test_a_class_of_the_users_is_named_and_not_imported(project):
    inner = {"_target_": "not.installed.Mine", "heat": 2}
    sampler = {"_target_": "optuna.samplers.GPSampler", "independent_sampler": inner}
    for written, expected in ((inner, "sampler: "), (sampler, "independent_sampler: ")):
        (project / "theirs.yaml").write_text(sweeper(sampler=written))
        text = convert("theirs.yaml").config_text()
        assert expected + "{name: 'not.installed:Mine', heat: 2}" in text


def test_the_basic_sweeper_is_a_grid(converted):
    config = converted("hydra: {sweeper: {params: {x: 'range(1, 3)'}}}").config
    assert grid_points(config) == [{"x": 1}, {"x": 2}]


def test_what_is_in_another_file_is_asked_for(converted):
    done = converted(sweeper(params={"x": "interval(0, ${top})", "y": "glob(*)"}, n_jobs="${n}"))
    assert done.space == {}
    assert all(f"# FILL IN {key}: " in done.text for key in ("x", "y", "hydra.sweeper.n_jobs"))
    assert "none is given" not in converted(sweeper(direction="${a}", n_trials="${b}")).said


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (sweeper(params={"x": "uniform(0, 1)"}), "params.x: Hydra cannot read it"),
        (sweeper(params={"model": {"lr": "interval(0, 1)"}}), "params.model: .* dotted name"),
        (sweeper(params={"x": "range(3, 1)"}), "params.x: the range is empty"),
        (sweeper(study_name="${hydra.sweeper.study_name}"), "without end"),
        ("defaults: [{override hydra/sweeper: ax}]", "only Optuna's"),
    ],
)
def test_mistakes(converted, text, expected):
    with pytest.raises(ConfigError, match=expected):
        converted(text)


@pytest.mark.parametrize(
    "text",
    [
        sweeper(),
        "defaults: [{override /hydra/sweeper: optuna}]\nobjective: theirs",
        "{_target_: a.OptunaSweeper, n_trials: 3}",
        "{objective: train.py:objective, sampler: {_target_: optuna.samplers.TPESampler}}",
    ],
)
def test_loading_the_file_itself_names_convert(refusal, text):
    assert "freshsweep convert" in refusal(text.encode())
