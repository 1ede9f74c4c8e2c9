"""A mistake is one line that names the file, the key and the likely fix."""

import pytest

from freshsweep.config import Config, load_config, make_settings
from freshsweep.errors import ConfigError

COMMAND = "command: [python, train.py]\n"
PAIR = "population: {size: 2, generations: 5"
OPTIMIZER = "opt: {choices: [sgd, adam]}"


def test_the_whole_message(refusal):
    assert refusal("trails: 5") == 'digits.yaml: unknown key "trails"; did you mean "trials"?'


@pytest.mark.parametrize(
    ("text", "place", "fix"),
    [
        ("n_trials: 5", "unknown key", 'did you mean "trials"'),
        ("root: /", "unknown key", '"root"'),
        ("trials: 5\ntrials: 6", "line 2", 'repeated key "trials"'),
        ("space:\n\tlr: 1", "line 2", "spaces, not tabs"),
        ("trials: [1, 2", "line ", "flow sequence from line 1"),
        ("trials: 1\n---\nseed: 1", "line 3", "second document"),
        ("seed: !!python/name:os.getpid", "line 1", "tags are not supported"),
        ('metric: "loss=(\\S+)"', "line 1", "single quotes"),
        ("command: [python, train.py, --lr={lr}]", "line 1", "quote a value that holds braces"),
        *((f"trials: {bad}", "trials", "whole number") for bad in (0, 1e99, 1.5, "true", "1,000")),
        ("seed: -1", "seed", "from 0 to 4294967295"),
        ("direction: maximze", "direction", 'did you mean "maximize"'),
        ("direction: []", "direction", "minimize or maximize"),
        ("isolation: frsh", "isolation", 'did you mean "fresh"'),
        ("profile: maybe", "profile", "true or false"),
        ("host_memory: lots", "host_memory", "8GiB"),
        ("host_memory: 1,5 GB", "host_memory", "1.5 GB"),
        ("gpu_memory: 8", "gpu_memory", "with its unit"),
        ("timeout: soon", "timeout", "1h30m"),
        ("timeout: 1:30", "timeout", "01:30:00"),
        ("trial_timeout: 0", "trial_timeout", "remove it"),
        *((f"keep: {bad}", "keep", "neither all nor a whole") for bad in (0, "none", "false", 1.5)),
        ("population: 8", "population", "{size: ..., generations: ...}"),
        ("population: {size: 8}", "population.generations", "is missing"),
        ("population: {size: 1, generations: 5}", "population.size", "from 2 to 1000"),
        ("population: {size: 2, generation: 5}", "population", 'did you mean "generations"'),
        (PAIR + ", fraction: 25}", "population.fraction", "from 0 to 0.5"),
        (PAIR + ", mutate: {lr: [1, 2]}}", "population.mutate", "as in [lr]"),
        (PAIR + ", mutate: lr}\nspace: {lr: {value: 1}}", "population.mutate", "only one value"),
        (COMMAND + PAIR + ", mutate: lr}", "population.mutate", 'unknown parameter "lr"'),
        (PAIR + "}\ntrials: 100", "trials", "which is 10"),
        (PAIR + "}\nenqueue: [{x: 1}, {x: 2}, {x: 3}]", "enqueue", "raise population.size"),
        (PAIR + "}\nduplicates: skip", "duplicates", "remove it"),
        (PAIR + "}\ndirection: [min, max]", "population", "by one value"),
        ("gpus: 0.25", "gpus", "per_gpu: 4"),
        ("gpus: 0\nper_gpu: 2", "per_gpu", "gpus is 0"),
        ("gpus: 2\nper_gpu: auto", "per_gpu", "gpus is 2"),
        ("gpus: 0\ngpu_memory: 1GiB", "gpu_memory", "host_memory"),
        ("ray_address: ray://head:10001", "ray_address", "host:port"),
        ("dir: train.py", "dir", "name a folder"),
        ("name: a/b", "name", "set dir"),
        ("objective: trian.py:objective", "objective", 'trian.py": no such file'),
        ("objective: train.py", "objective", "train.py:objective"),
        ("objective:", "nothing to run", "command:"),
        (COMMAND + "objective: train.py:f", "has both", "keep one"),
        ("storage: study.db", "storage", "sqlite:///study.db"),
        ("storage: 'sqlite:///:memory:'", "storage", "could not resume"),
        ("storage: postgres://db/x", "storage", "postgresql://"),
        ("storage: ${A-B}", "storage", "${NAME}"),
        ("space: [lr]", "space", "parameter names"),
        ("space: {lr: [1, 2]}", "space.lr", "{choices: [...]}"),
        ("space: {lr: {low: 2, high: 1}}", "space.lr", "the range is empty"),
        ("space: {lr: {low: 0, high: 1, log: true}}", "space.lr", "raise low above 0"),
        ("space: {lr: {low: 0}}", "space.lr", "both low and high"),
        ("space: {lr: {min: 0, max: 1}}", "space.lr", "write {low: 0, high: 1}"),
        ("space: {lr: {low: 0, high: .inf}}", "space.lr.high", "finite"),
        ("space: {lr: {low: 0, high: 1, step: 0}}", "space.lr.step", "above 0"),
        ("space: {lr: {low: 1, high: 9, step: 2, log: true}}", "space.lr", "log and step"),
        ("space: {lr: {low: 1, high: 2, choices: [1]}}", "space.lr", "keep one"),
        ("space: {lr: {choices: []}}", "space.lr.choices", "one value or more"),
        ("space: {lr: {choices: [1, 1.0]}}", "space.lr.choices", "repeats"),
        ("space: {lr: {choices: [[1, 2], [true, 2]]}}", "space.lr.choices", "repeats [1, 2]"),
        ("space: {lr: {choices: [.nan]}}", "space.lr.choices[0]", "NaN"),
        ("space: {a.b: {choices: [1]}, a: {b: {choices: [2]}}}", "space", 'repeated key "a.b"'),
        (f"space: {{{OPTIMIZER}, m: {{choices: [1], when: {{op: sgd}}}}}}", "space.m", '"opt"'),
        (f"space: {{{OPTIMIZER}, m: {{choices: [1], when: {{opt: x}}}}}}", "space.m", '"sgd"'),
        ("space: {m: {choices: [1], when: {m: 1}}}", "space.m.when", "cycle"),
        (
            "space: {a: {low: 0.0, high: 1}, m: {choices: [1], when: {a: 1}}}",
            "space.m.when",
            "continuous",
        ),
        (
            f"space: {{{OPTIMIZER}, a: {{choices: [1], when: {{opt: sgd}}}},"
            " b: {choices: [1], when: {a: 1, opt: adam}}}",
            "space.b.when",
            "can never hold",
        ),
        ("space: {n: {low: 1, high: 3}}\nenqueue: [{n: 4}]", "enqueue[0].n", "1 to 3"),
        (COMMAND + "enqueue: [{n: 4}]", "enqueue[0]", "unknown parameter"),
        ("metric: loss=(.+)", "metric", "is for a command"),
        ("command: python train.py", "command", "one item per argument"),
        ("command: [python train.py]", "command[0]", "the program alone"),
        ("command: [python, trian.py]", "command", 'trian.py": no such file'),
        (f"command: [echo, '{{op}}']\nspace: {{{OPTIMIZER}}}", "command[1]", "did you mean {opt}"),
        (f"command: [echo, '{{opt:.2f}}']\nspace: {{{OPTIMIZER}}}", "command[1]", "no format"),
        ("command: [echo, 'x {args}']", "command[1]", "its own item"),
        (COMMAND + "metric: loss", "metric", "exactly one around the number"),
        (COMMAND + "metric: loss=(", "metric", "not a regular expression"),
        (COMMAND + "metric: [a(.), b(.)]", "metric", "one direction for each"),
        (COMMAND + "result: best\ndirection: [min, max]", "result", "use last"),
    ],
)
def test_mistakes(refusal, text, place, fix):
    message = refusal(text)
    assert message.startswith(f"digits.yaml: {place}")
    assert fix in message


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.yaml", b"", "the file is empty"),
        ("a.yaml", b"# nothing\n", "the file is empty"),
        ("a.yaml", b"- a\n- b", "expected keys with values"),
        ("a.yaml", b"trials: 1\nname: caf\xe9", "line 2: not UTF-8"),
        ("a.json", b'{"trials": 1,\n"cpus": 1,}', "line 2: not valid JSON"),
        ("a.json", b'{"trials": 1, "trials": 2}', 'repeated key "trials"'),
        ("a.toml", b"trials = 1\ntrials = 2\n", "Cannot overwrite a value (at line 2"),
        ("a.yaml", b"```yaml\ntrials: 1\n```", "line 1 holds a Markdown fence"),
        ("a.yaml", b"trials:\xc2\xa05\ncpus: 1", "line 1 holds a no-break space"),
        ("a.toml", "name = \u201cdigits\u201d", "line 1 holds a curly quote"),
        ("a.json", rb'{"name": "\udc80"}', r'name: "\udc80" is not Unicode'),
        ("a.toml", b"name = digits", "not valid TOML: Invalid value (at line 1"),
    ],
)
def test_files_that_cannot_be_read(refusal, name, content, expected):
    message = refusal(content, name=name)
    assert message.startswith(f"{name}: ") and expected in message


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("digit.yaml", "digit.yaml: no such file"),
        (".", "is a directory"),
        ("train.py", "names no function"),
    ],
)
def test_targets_that_are_not_there(target, expected):
    with pytest.raises(ConfigError) as caught:
        load_config(target)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "storage: postgres://me:hunter2@db/x",
        "storage: [postgresql://me:hunter2@db/x",
        "trials: postgresql:/me:hunter2@db/x",
        "storage postgresql://me:hunter2@db/x: 1",
        "seed: host=db password=hunter2",
    ],
)
def test_no_message_holds_a_password(refusal, text):
    assert "hunter2" not in refusal(text)


def test_repr_holds_no_password(load):
    assert "hunter2" not in repr(load("storage: postgresql://me:hunter2@db/x"))


def test_control_characters_are_spelled_out(refusal):
    assert r"\x1b[2J" in refusal(r'"\e[2J": 1')


def test_python_callers_get_the_same_checks():
    assert make_settings(host_memory="1 GiB", parallel="Auto").host_memory == 2**30
    with pytest.raises(ConfigError, match='did you mean "parallel"'):
        make_settings(paralel=2)
    with pytest.raises(ConfigError, match=r"trials: is a sweep key.*n_trials"):
        make_settings(trials=2)
    with pytest.raises(ConfigError, match=r"objective: .*freshsweep\.optimize"):
        Config(objective=len)
