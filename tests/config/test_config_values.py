"""Constants, lists and mappings in the space."""

import json
import warnings

import optuna
import pytest

from freshsweep.config import Config, grid_points, make_sampler, suggest_space, with_overrides
from freshsweep.storage.backends import connect, sqlite_url
from freshsweep.storage.optuna_compat.containers import quiet_about_containers, teach_samplers

ADAM = {"name": "adam", "betas": [0.9, 0.99], "clip": {"norm": 1.0}}
SPACE = """
space:
  layers: {choices: [[64, 64], [128], []]}
  opt: {choices: [{name: adam, betas: [0.9, 0.99], clip: {norm: 1.0}}, {name: sgd}]}
  epochs: {value: 3}
  head: {value: {kind: mlp, step: 2}}
  lr: {low: 1, high: 2}
"""


@pytest.mark.parametrize(
    "value", [3, 1.0, True, False, None, "[8,8]", [], {}, [1, True, 1.0], ADAM, {"a": {"b": {}}}]
)
def test_a_constant_is_kept_as_it_is_written(load, value):
    config = load(f"sampler: grid\nspace: {{x: {{value: {json.dumps(value)}}}}}")
    restored = Config.restore(json.loads(config.model_dump_json()))
    assert repr(grid_points(config)) == repr(grid_points(restored)) == repr([{"x": value}])


def test_a_parameter_may_still_be_named_value(load):
    text = "space: {loss: {value: {low: 1, high: 2}}, net: {value: {width: {choices: [1]}}}}"
    space = load(text, "space.loss.value.high=3", "space.a.value.choices=[1]").space
    assert list(space) == ["loss.value", "net.value.width", "a.value"]
    assert space["loss.value"].high == 3


@pytest.mark.parametrize(
    ("when", "parent", "values"),
    [
        ("{layers: [64, 64]}", "layers", [[64, 64]]),
        ("{layers: [[64, 64], [128]]}", "layers", [[64, 64], [128]]),
        ("{layers: []}", "layers", [[]]),
        ("{opt: {name: sgd}}", "opt", [{"name": "sgd"}]),
        ("{opt: {clip: {norm: 1}, betas: [0.9, 0.99], name: adam}}", "opt", [ADAM]),
        ("{opt: [{name: sgd}]}", "opt", [{"name": "sgd"}]),
    ],
)
def test_a_condition_names_a_list_or_a_mapping(load, when, parent, values):
    config = load(f"{SPACE}  x: {{value: 1, when: {when}}}\nsampler: grid")
    points = grid_points(with_overrides(config, trials=5))
    assert len(points) == 12 and all(("x" in p) == (p[parent] in values) for p in points)


def test_enqueued_values_take_the_form_of_their_choices(load):
    point = "{layers: [64.0, 64], opt: {betas: [0.9, 0.99], clip.norm: 1, name: adam}, own: [1]}"
    config = load(f"{SPACE}enqueue: [{point}]")
    expected = [{"layers": [64, 64], "own": [1], "opt": ADAM}]
    assert repr(config.enqueue) == repr(with_overrides(config, trials=5).enqueue) == repr(expected)


@pytest.mark.parametrize(
    ("key", "text", "choices"),
    [
        ("epochs.value", "5", [5]),
        ("epochs.value", "null", [None]),
        ("epochs.value", '{"a": [1]}', [{"a": [1]}]),
        ("epochs.choices", "[[1], [2]]", [[1], [2]]),
        ("lr.value", "0.5", [0.5]),
        ("head.value.step", "4", [{"kind": "mlp", "step": 4}]),
        ("new.value", "[1, 2]", [[1, 2]]),
    ],
)
def test_overrides(load, key, text, choices):
    typed = load(SPACE, f"space.{key}={text}")
    assert typed.space[key.partition(".")[0]].choices == choices
    assert with_overrides(load(SPACE), **{f"space.{key}": json.loads(text)}) == typed


@pytest.mark.parametrize(
    ("sampler", "space"),
    [
        ("{name: tpe, n_startup_trials: 2}", SPACE),
        ("brute_force", SPACE),
        ("{name: partial_fixed, fixed_params: {opt: {name: sgd}, layers: [128]}}", SPACE),
        ("{name: nsgaii, population_size: 2}", "space: {betas: {choices: [[1, 2], [3, 4]]}}"),
    ],
)
def test_samplers_draw_them_from_a_stored_study_without_a_warning(load, project, sampler, space):
    config = load(f"sampler: {sampler}\n{space}")
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        storage = connect(sqlite_url(project / "s.db"), create=True)
        teach_samplers()
        study = optuna.create_study(storage=storage, sampler=make_sampler(config, 0, 0))
        study.optimize(lambda trial: suggest_space(config.space, trial) or 0, n_trials=6)
        drawn = [trial.params for trial in study.trials]
    assert all(p[name] in config.space[name].choices for p in drawn for name in p.keys() - {"lr"})
    if sampler == "brute_force":
        assert len(set(map(repr, drawn))) == 6


def test_other_odd_choices_keep_their_warning():
    with pytest.warns(UserWarning, match="of type set"):
        quiet_about_containers()
        optuna.distributions.CategoricalDistribution([{1}])


@pytest.mark.parametrize(
    ("entry", "ours"),
    [
        ("{distribution: log_uniform_values, min: 2.e-5, max: 1}", "high: 1.0, log: true}"),
        ("{distribution: log_uniform, min: -5, max: -1}", "the values themselves"),
        ("{min: 1, max: 4}", "{low: 1, high: 4}"),
        ("{values: [1, [2]]}", "{choices: [1, [2]]}"),
        ("{type: float, low: 0, high: 0.2}", "{low: 0.0, high: 0.2}"),
        ("'interval(0, 1)'", "{low: 0.0, high: 1.0}"),
        ("'tag(log, int(interval(1, 8)))'", "{low: 1, high: 8, log: true}"),
        ("'range(1, 8)'", "high is included"),
        ("'choice(a, b)'", "{choices: [...]}"),
    ],
)
def test_another_tools_spelling_is_translated(refusal, entry, ours):
    message = refusal(f"space: {{x: {entry}}}")
    assert message.startswith("digits.yaml: space.x: ")
    assert ours in message and "freshsweep convert" in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("command: [echo, '${args}']", 'write "{values}". `freshsweep convert'),
        ("command: ['${env}', echo]", "leave it out"),
        ("space: {x: 3}", "{value: ...}"),
        ("space: {x: {valeu: 3}}", 'did you mean "value"'),
        ("space: {x: {value: 3, low: 1}}", "both value and low"),
        ("space: {x: {value: [{a: .nan}]}}", "space.x.value[0].a: NaN"),
        (SPACE + "enqueue: [{layers: [64]}]", "[64] is not among the choices; use one of [64, 64]"),
        (SPACE + "enqueue: [{opt: {name: adam}}]", 'opt: {"name": "adam"} is not among'),
        ("command: [echo, '{overrides}']\nspace: {x: {value: {é: 1}}}", 'spell the key "é"'),
    ],
)
def test_mistakes_in_values(refusal, text, expected):
    assert expected in refusal(text)
