"""docs/config.md is complete, and its examples load."""

import re
from pathlib import Path

import pytest

from freshsweep.config import Config
from freshsweep.config.algorithms import CROSSOVERS, MUTATIONS, PRUNERS, SAMPLERS
from freshsweep.config.strict_model import DERIVED_KEYS

PAGE = (Path(__file__).parents[2] / "docs/config.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


def first_column(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"^\| `'?(.*?)'?` \|", section, re.MULTILINE)


def test_every_key_and_algorithm_is_listed():
    keys = first_column("Sweep keys") + first_column("Run keys")
    assert sorted([*keys, *DERIVED_KEYS]) == sorted(Config.model_fields)
    for family in (SAMPLERS, PRUNERS, CROSSOVERS, MUTATIONS):
        assert [name for name in family.classes if f"`{name}`" not in PAGE] == []


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_examples_load(load, example):
    assert load(example).name == "digits"


@pytest.mark.parametrize("override", first_column("Overrides"))
def test_overrides_change_the_first_example(load, override):
    assert load(EXAMPLES[0], override) != load(EXAMPLES[0])
