"""A config gives the same sweep however it was saved."""

import json
import subprocess
import sys

import pytest

from freshsweep.config import Config, limits, load_config
from freshsweep.errors import ConfigError

SAMPLES = {
    "digits.yaml": """\
# Réglages
objective: train.py:objective
trials: 1_000
direction: Maximize
host_memory: 8 gb
trial_timeout: 1h30m
sampler: {name: TPE, n_startup_trials: 5}
space:
  lr: {low: 1e-5, high: 1e-1, log: yes}
  model.norm:
    choices: [no, off, café]
""",
    "digits.toml": """\
# Réglages
objective = "train.py:objective"
trials = 1_000
direction = "maximize"
host_memory = "8GB"
trial_timeout = 01:30:00
sampler = {name = "tpe", n_startup_trials = 5}
[space]
lr = {low = 1e-5, high = 0.1, log = true}
model.norm.choices = ["no", "off", "café"]
""",
    "digits.json": """\
{"objective": "train.py:objective", "trials": 1e3, "direction": ["MAX"],
 "host_memory": 8000000000, "trial_timeout": 5400,
 "sampler": {"name": "TPESampler", "n_startup_trials": 5},
 "space": {"lr": {"low": "1e-5", "high": 0.1, "log": true},
           "model": {"norm": {"choices": ["no", "off", "café"]}}}}
""",
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_every_format_encoding_and_line_ending(load, project, name, newline, encoding):
    config = load(SAMPLES[name].replace("\n", newline).encode(encoding), name=name)
    assert config.model_dump(exclude_defaults=True, exclude={"root", "source"}) == {
        "name": "digits",
        "objective": f"{project}/train.py:objective",
        "trials": 1000,
        "direction": ["maximize"],
        "host_memory": 8_000_000_000,
        "trial_timeout": 5400,
        "sampler": {"name": "tpe", "n_startup_trials": 5},
        "space": {
            "lr": {"low": 1e-5, "high": 0.1, "log": True},
            "model.norm": {"choices": ["no", "off", "café"]},
        },
    }


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((word, word) for word in ("no", "off", "Yes", "on", "010", "1:30", "2026-01-02", "none")),
        *(("1e-5", 1e-5), ("1_000", 1000), ("-.5", -0.5), ("1.", 1.0), ("+3", 3)),
        *(("true", True), ("False", False), ("null", None), ("~", None)),
        *(("'1e-5'", "1e-5"), ('"true"', "true"), ("!!str 7", "7")),
    ],
)
def test_what_a_choice_means(load, written, meant):
    [choice] = load(f"space:\n  x:\n    choices:\n    - {written}").space["x"].choices
    assert (choice, type(choice)) == (meant, type(meant))


def test_anchors_merges_and_document_markers(load):
    config = load("---\nspace:\n  a: &r {low: 1, high: 4}\n  b: {<<: *r, high: 9}\n  c: *r")
    assert [(p.low, p.high) for p in config.space.values()] == [(1, 4), (1, 9), (1, 4)]


def test_defaults(load, project):
    config = load("trials:\nspace:\nseed: null")
    assert (config.trials, config.space, config.seed, config.storage_url) == (None, {}, None, None)
    assert (config.sampler.name, config.pruner.name) == ("tpe", "median")
    assert (config.isolation, config.retries, config.halt_after) == ("fresh", 2, 5)
    assert config.folder == project / "sweeps" / "digits"


def test_paths_follow_the_file_and_overrides_follow_the_current_folder(load, project):
    (project / "conf").mkdir()
    text = "objective: ../train.py:objective\ndir: out\nstorage: journal:study.log"
    config = load(text, name="conf/a.yaml")
    assert config.objective == f"{project}/train.py:objective"
    assert config.folder == project / "conf/out"
    assert config.storage_url == f"journal:{project}/conf/study.log"
    moved = load(text, "dir=out", "storage=sqlite:///s.db", name="conf/a.yaml")
    assert (moved.folder, moved.storage_url) == (project / "out", f"sqlite:///{project}/s.db")


@pytest.mark.parametrize("name", ["café 2", "1.10", "\N{WOMAN}\u200d\N{MICROSCOPE}"])
def test_names(load, name):
    assert load(f"name: {name}").folder.name == name


def test_a_function_is_a_target(project):
    config = load_config("train.py:objective", ["trials=3"])
    assert (config.name, config.objective) == ("objective", f"{project}/train.py:objective")
    assert load_config("lab.models:fit").objective == "lab.models:fit"


def test_a_command_names_the_sweep_after_its_script():
    assert Config(command=["python", "train.py"]).name == "train"
    assert Config(command=["python", "-m", "lab.fit"]).name == "lab.fit"
    assert Config(command=["/bin/echo"]).name == "echo"


def test_storage_reads_the_environment_only_when_it_is_opened(load, monkeypatch):
    monkeypatch.delenv("SECRET", raising=False)
    config = load("storage: postgresql://me:${SECRET}@db/sweeps")
    with pytest.raises(ConfigError, match=r"digits\.yaml: storage: .* SECRET is not set"):
        _ = config.storage_url
    monkeypatch.setenv("SECRET", "p@ss")
    assert config.storage_url == "postgresql://me:p%40ss@db/sweeps"
    assert "p@ss" not in config.model_dump_json()


def test_a_stored_config_is_restored_without_its_files(load, project):
    config = load(SAMPLES["digits.yaml"])
    (project / "train.py").unlink()
    assert Config.restore(json.loads(config.model_dump_json())) == config


def test_reading_a_config_imports_nothing_heavy(load):
    load("space: {lr: {low: 1, high: 2}}")
    script = (
        "import sys; from freshsweep.config import load_config; load_config('digits.yaml');"
        "print({'optuna', 'ray', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


ALIAS_BOMB = "space:\n a0: &a0 [x, x]\n" + "".join(
    f" a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 31)
)
PAST_LIMITS = {
    "size": ("digits.yaml", "#" * limits.MAX_FILE_BYTES, "larger than 1 MiB"),
    "aliases": ("digits.yaml", ALIAS_BOMB, "more than 100,000 values"),
    "own alias": ("digits.yaml", "space: &a {x: *a}", "no finished anchor"),
    "yaml depth": ("digits.yaml", "space: " + "[" * 900 + "]" * 900, "32 levels"),
    "yaml open brackets": ("digits.yaml", "space: " + "[" * 100_000, "nest"),
    "json depth": ("digits.json", '{"space": ' + "[" * 100_000, "32 levels"),
    "toml depth": ("digits.toml", "space = " + "[" * 100_000, "32 levels"),
    "toml key": ("digits.toml", "a." * 100_000 + "a = 1", "32 levels"),
    "digits": ("digits.yaml", "trials: " + "9" * 100_000, "a whole number"),
    "toml digits": ("digits.toml", "trials = " + "9" * 100_000, "not valid TOML"),
    "parameters": (
        "digits.yaml",
        "space:\n" + "".join(f"  p{n}: {{choices: [1]}}\n" for n in range(1001)),
        "more than 1,000 parameters",
    ),
    "grid": (
        "digits.yaml",
        "sampler: grid\nspace: {a: {low: 0, high: 1000000000}, b: {low: 0, high: 1000000000}}",
        "more than 100,000 points",
    ),
}


@pytest.mark.parametrize("case", PAST_LIMITS)
def test_limits(refusal, case):
    name, text, expected = PAST_LIMITS[case]
    message = refusal(text, name=name)
    assert expected in message
    assert len(message) < 400
