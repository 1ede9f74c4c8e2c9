"""A command's placeholders."""

import argparse
import json
import random
from pathlib import Path

import jsonargparse
import pytest
from absl import flags
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from freshsweep.config import render_command

PARAMS = {"model.lr": 1e-5, "amp": True, "compile": False, "norm": None, "note": "a b"}


def render(*command, params=PARAMS):
    return render_command(command, params, trial_dir=Path("/t/7"), seed=42)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["--lr", "{model.lr}", "--note={note}!"], ["--lr", "1e-05", "--note=a b!"]),
        (["{amp}", "{compile}", "{norm}"], ["true", "false", "null"]),
        (["{trial_dir}/last.pt", "{seed}"], ["/t/7/last.pt", "42"]),
        (["{args}"], ["--model.lr=1e-05", "--amp", "--note=a b"]),
        (
            ["{overrides}"],
            ["model.lr=1e-05", "amp=true", "compile=false", "norm=null", "note='a b'"],
        ),
        (["run", "--momentum", "{inactive}", "--momentum={inactive}", "x"], ["run", "x"]),
        (["run-{inactive}"], ["run-"]),
        (["{{seed}}", "${{HOME}}", "{}", ""], ["{seed}", "${HOME}", "{}", ""]),
        (['{"a": {"seed": {seed}}}'], ['{"a": {"seed": 42}}']),
    ],
)
def test_placeholders(command, expected):
    assert render(*command) == expected


def test_a_parameter_hides_a_built_in_name():
    assert render("{seed}", "{args}", params={"seed": 1, "args": "x"}) == ["1", "x"]


def test_a_command_keeps_its_words_as_typed(load):
    config = load("command: [python, train.py, 1e-5, 1.10, no, null, {args}]")
    assert config.command == ["python", "train.py", "1e-5", "1.10", "no", "null", "{args}"]


def awkward_texts():
    rng = random.Random(0)
    pieces = [*"a1 '\"\\${}[],:=;*é-", "${x}", "{seed}", "null", "true", "1e3", "inf", "\n"]
    return ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(400)]


def test_any_text_stays_one_argument():
    for text in awkward_texts():
        assert render("{x}", "{args}", params={"x": text}) == [text, f"--x={text}"]


def test_hydra_reads_back_any_value():
    parser = OverridesParser.create()
    for value in [*awkward_texts(), 1e-5, -3, 1e22, True, None]:
        [override] = parser.parse_overrides(render("{overrides}", params={"x": value}))
        read = OmegaConf.create({"x": override.value()}).x
        assert (read, type(read)) == (value, type(value))


def test_hydra_reads_back_lists_and_mappings():
    parser, texts = OverridesParser.create(), awkward_texts()
    for at in range(0, 400, 4):
        a, b, c, d = texts[at : at + 4]
        value = [a, {"x": b, "a b:[c]\\": [c, d, None, 1e-5, False], "y": {}}, []]
        [override] = parser.parse_overrides(render("{overrides}", params={"x": value}))
        read = OmegaConf.to_container(OmegaConf.create(override.value()), resolve=True)
        assert repr(read) == repr(value)


def test_values_and_trial():
    params = PARAMS | {"net": {"sizes": [8, None], "act": "é"}}
    assert render_command(["{trial}", "{values}"], params, trial_dir=Path(), seed=0, trial=7) == [
        *("7", "--model.lr=1e-05", "--amp=true", "--compile=false", "--norm=null", "--note=a b"),
        '--net={"sizes":[8,null],"act":"é"}',
    ]
    assert render("{x}", "{args}", params={"x": ["a"]}) == ['["a"]', '--x=["a"]']


def test_parameters_named_values_and_trial_keep_their_meaning():
    command, names = ["--trial", "{trial}", "--v={values}", "{values}"], ["trial", "values"]
    given = {"trial_dir": Path(), "seed": 0, "trial": 7, "declared": names}
    assert render_command(command, {"a": 1}, **given) == []
    active = {"trial": "x", "values": 2}
    assert render_command(command, active, **given) == ["--trial", "x", "--v=2", "2"]


SWITCHES = {"bias": False, "clip": None, "layers": [8, 8], "opt": {"lr": 1e-5, "name": "no"}}


def test_argparse_reads_values():
    parser = argparse.ArgumentParser()
    for name in SWITCHES:
        parser.add_argument(f"--{name}", type=json.loads, default=1)
    assert vars(parser.parse_args(render("{values}", params=SWITCHES))) == SWITCHES


def test_jsonargparse_reads_values():
    def train(bias: bool = True, clip: float | None = 1.0, layers: list[int] = (), opt: dict = ()):
        return {"bias": bias, "clip": clip, "layers": layers, "opt": opt}

    assert jsonargparse.auto_cli(train, args=render("{values}", params=SWITCHES)) == SWITCHES


def test_absl_reads_values():
    read = flags.FlagValues()
    flags.DEFINE_bool("bias", True, "Bias.", flag_values=read)
    flags.DEFINE_float("lr", 1.0, "Rate.", flag_values=read)
    read(["train.py", *render("{values}", params={"bias": False, "lr": 1e-5})])
    assert (read.bias, read.lr) == (False, 1e-5)
