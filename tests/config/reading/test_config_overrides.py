"""key=value on the command line, and keywords in Python."""

import pytest

from freshsweep.config import parse_value, with_overrides

BASE = """
trials: 10
sampler: {name: tpe, n_startup_trials: 5}
space:
  opt: {choices: [sgd, adam]}
  model.lr: {low: 0.001, high: 1, log: true}
"""


@pytest.mark.parametrize(
    ("override", "key", "expected"),
    [
        ("trials=1_000", "trials", 1000),
        ("trials=null", "trials", None),
        ("direction=[min, Maximize]", "direction", ["minimize", "maximize"]),
        ("gpu_memory=8 GiB", "gpu_memory", 8 * 2**30),
        ("name=1e-5", "name", "1e-5"),
        ("name=a: b #c", "name", "a: b #c"),
        ("sampler=random", "sampler", {"name": "random"}),
        ("sampler.n_startup_trials=2", "sampler", {"name": "tpe", "n_startup_trials": 2}),
        ("pruner.n_warmup_steps=2", "pruner", {"name": "median", "n_warmup_steps": 2}),
        ("enqueue=[{opt: sgd}]", "enqueue", [{"opt": "sgd"}]),
    ],
)
def test_a_key_is_replaced(load, override, key, expected):
    assert load(BASE, override).model_dump()[key] == expected


@pytest.mark.parametrize(
    ("overrides", "name", "expected"),
    [
        (["space.model.lr.high=0.1"], "model.lr", {"low": 0.001, "high": 0.1, "log": True}),
        (["space.model.lr={choices: [no]}"], "model.lr", {"choices": ["no"]}),
        (["space.n.low=1", "space.n.high=3"], "n", {"low": 1, "high": 3}),
        (
            ["space.m.choices=[1]", "space.m.when.opt=sgd"],
            "m",
            {"choices": [1], "when": {"opt": ["sgd"]}},
        ),
        (["space.opt=null"], "opt", None),
    ],
)
def test_a_parameter_is_changed_added_or_removed(load, overrides, name, expected):
    space = load(BASE, *overrides).model_dump(exclude_defaults=True)["space"]
    assert space.get(name) == expected


def test_a_pattern_needs_no_quotes(load):
    config = load("command: [echo]", r"metric=loss: (\S+)", "command=[echo, 1e-5, no]")
    assert (config.metric, config.command) == ([r"loss: (\S+)"], ["echo", "1e-5", "no"])


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("trials", 'command line: "trials" is not key=value'),
        ("trails=3", 'command line: unknown key "trails"; did you mean "trials"?'),
        ("trials=many", "digits.yaml, as changed on the command line: trials: expected"),
        ("trials.x=1", "only env, space, sampler, pruner and population have keys"),
        ("space.model.lr.hgih=1", 'space.model.lr: unknown key "hgih"; did you mean "high"?'),
        ("space.model.lr.high=1e-9", "command line: space.model.lr: the range is empty"),
        ("space.op=null", 'no parameter "op"'),
    ],
)
def test_a_mistake_names_the_command_line(refusal, override, expected):
    assert expected in refusal(BASE, override)


def test_the_last_word_wins(load):
    assert load(BASE, "trials=2", "trials=3").trials == 3
    assert load(BASE, "trials=2", trials=4).trials == 4


def test_with_overrides_changes_only_what_it_is_given(load):
    config = load(BASE)
    changed = with_overrides(config, **{"trials": 3, "space.model.lr.high": 0.5})
    assert changed == load(BASE, "trials=3", "space.model.lr.high=0.5")
    assert with_overrides(config) == config == load(BASE)


def test_parse_value():
    texts = ["1e-5", "32", "no", "true", "'7'", "[1, a]"]
    assert list(map(parse_value, texts)) == [1e-5, 32, "no", True, "7", [1, "a"]]
