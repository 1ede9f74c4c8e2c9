"""The key `ignore`, and what its patterns match."""

import pytest

from freshsweep.config import make_settings
from freshsweep.errors import ConfigError
from freshsweep.model.record import Finding

VARIABLE = 'os.environ["MODE"]'
COMMAND = "command: [echo]\n"


@pytest.mark.parametrize(
    ("text", "overrides", "patterns"),
    [
        ("", [], []),
        ("ignore: null", [], []),
        ("ignore: train.CACHE", [], ["train.CACHE"]),
        (f"ignore: {VARIABLE}", [], [VARIABLE]),
        (f"ignore: [thread *, '{VARIABLE}']", [], ["thread *", VARIABLE]),
        ("", [f"ignore={VARIABLE}"], [VARIABLE]),
        ("", ["ignore=*.CACHE"], ["*.CACHE"]),
        ("ignore: a", ["ignore=[b, c]"], ["b", "c"]),
        ("ignore: a", ["ignore=[]"], []),
    ],
)
def test_one_pattern_or_a_list(load, text, overrides, patterns):
    assert load(COMMAND + text, *overrides).ignore == patterns


@pytest.mark.parametrize("value", ["a", ["a"], ("a",), {"a"}])
def test_optimize_takes_it_too(value):
    assert make_settings(ignore=value).ignore == ["a"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (True, "ignore: expected a pattern"),
        ({"a": 1}, "not a mapping"),
        (["a", 3], r"ignore\[1\]: expected a pattern"),
        ([["a"]], "not a list"),
        (" ", "is empty"),
        (f"[a, {VARIABLE}]", "quote each pattern"),
    ],
)
def test_anything_else_is_refused(value, words):
    with pytest.raises(ConfigError, match=words):
        make_settings(ignore=value)


@pytest.mark.parametrize(
    ("where", "pattern", "matches"),
    [
        (VARIABLE, VARIABLE, True),
        (VARIABLE, 'os.environ["M*"]', True),
        (VARIABLE, "os.environ*", True),
        ("os.environM", VARIABLE, False),
        ("train.CACHE", "train.CACH?", True),
        ("train.CACHE", "train", False),
        ("train.CACHE", "train.cache", False),
    ],
)
def test_a_pattern_covers_the_whole_place(where, pattern, matches):
    assert Finding(kind="memory", where=where, detail="").matches([pattern]) is matches


def test_a_librarys_line_goes_by_its_name_too():
    line = Finding(kind="resource", where="wandb.sdk._service", detail="", library="wandb")
    assert line.matches(["wandb"]) and not line.matches(["mlflow"])
