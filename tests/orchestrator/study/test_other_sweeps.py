import shlex
import shutil

import pytest

from freshsweep import ConfigError
from freshsweep.config.reading.overrides import read_overrides
from tests.support.steered import Steered, leave


def asks(choices, high):
    def objective(trial):
        act = trial.suggest_categorical("act", choices)
        return trial.suggest_float("x", 0, high) + len(act)

    return objective


@pytest.fixture
def earlier(tmp_path):
    records = Steered(asks(["a", "bb"], 1), tmp_path / "old").sweep_with(trials=12)
    return sorted(records, key=lambda record: record.values)


def test_the_best_sets_are_tried_first_and_only_once(tmp_path, earlier):
    keys = {"warm_start": tmp_path / "old", "seed": 1}
    records = Steered(asks(["a", "bb"], 1), tmp_path / "new").sweep_with(trials=6, **keys)
    assert [one.params for one in records[:5]] == [one.params for one in earlier[:5]]
    shutil.rmtree(tmp_path / "old")
    records = Steered(asks(["a", "bb"], 1), tmp_path / "new").sweep_with(trials=9, **keys)
    assert len({one.params["x"] for one in records}) == 9


def test_a_value_that_the_new_sweep_cannot_take_is_sampled(tmp_path, earlier):
    high = sorted(one.params["x"] for one in earlier[:3])[1]
    sweep = Steered(asks(["bb", "ccc"], high), tmp_path / "new")
    records = sweep.sweep_with(trials=3, warm_start=tmp_path / "old")
    assert [one.outcome for one in records] == ["complete"] * 3
    kept = [new.params["x"] == old.params["x"] for new, old in zip(records, earlier, strict=False)]
    assert sum(kept) == 2 and max(one.params["x"] for one in records) <= high


@pytest.mark.parametrize("key", ["warm_start", "extends"])
def test_a_sweep_that_is_not_there_is_named(tmp_path, key):
    with pytest.raises(ConfigError, match=f"{key}: There is no sweep"):
        Steered(asks(["a"], 1), tmp_path / "new").sweep_with(**{key: tmp_path / "nowhere"})


def grid(*acts):
    return {"sampler": "grid", "space": {"act": {"choices": list(acts)}, "n": {"choices": [1, 2]}}}


def length(trial):
    return len(trial.params["act"]) * trial.params["n"]


@pytest.mark.parametrize("more", [{}, {"trials": 4}])
def test_the_refusal_of_a_new_choice_gives_the_command_for_the_new_points(tmp_path, more):
    old = tmp_path / "my grid"
    Steered(length, old).sweep_with(**grid("a", "bb"), **more)
    leave(old, action="retry", numbers=[3])
    before = Steered(length, old).sweep_with(**grid("a", "bb"), **more)
    (old / "trials" / "2").mkdir(parents=True)
    (old / "trials" / "2" / "log.txt").write_text("of trial 2")
    with pytest.raises(ConfigError, match="run only the new points") as refusal:
        Steered(length, old).sweep_with(**grid("ccc", "bb"), **more)
    words = shlex.split(str(refusal.value).splitlines()[-1])
    assert words[:3] == ["freshsweep", "run", "a.yaml"]
    keys = grid("ccc", "bb") | more | dict(read_overrides(words[3:]))
    folder = tmp_path / keys.pop("dir")
    for _ in range(2):
        records = Steered(length, folder).sweep_with(**keys)
        assert [one.params["act"] for one in records] == ["bb"] * 3 + ["ccc"] * 2
    assert [one.history for one in records[:3]] == [one.history for one in before[2:]]
    assert records[2].retry_of == 1
    assert (folder / records[0].log).read_text() == "of trial 2"
    assert len(Steered(length, old).sweep_with(**grid("a", "bb"), **more)) == 5


def test_a_sweep_with_trials_of_its_own_extends_nothing(tmp_path, earlier):
    Steered(length, tmp_path / "new").sweep_with(**grid("a"))
    with pytest.raises(ConfigError, match="for a new sweep"):
        Steered(length, tmp_path / "new").sweep_with(**grid("a"), extends=tmp_path / "old")


def test_each_further_choice_extends_the_newest_sweep(tmp_path):
    def offered(*acts):
        with pytest.raises(ConfigError) as refusal:
            Steered(length, tmp_path / "b").sweep_with(**grid(*acts))
        keys = dict(read_overrides(shlex.split(str(refusal.value).splitlines()[-1])[3:]))
        records = Steered(length, tmp_path / keys.pop("dir")).sweep_with(**grid(*acts), **keys)
        return keys["name"], keys["extends"], len(records)

    Steered(length, tmp_path / "b").sweep_with(**grid("a"))
    assert offered("a", "bb") == offered("a", "bb") == ("b-2", str(tmp_path / "b"), 4)
    assert offered("a", "bb", "ccc") == ("b-3", str(tmp_path / "b-2"), 6)
