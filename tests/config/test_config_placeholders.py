"""A command's placeholders."""

import random
from pathlib import Path

import pytest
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
