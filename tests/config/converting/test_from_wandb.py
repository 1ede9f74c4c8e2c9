"""W&B's sweep files, converted and loaded."""

import json
import re
import subprocess
import sys

import pytest
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from freshsweep.config import grid_points, load_config, render_command
from freshsweep.config.converting.converter import convert
from freshsweep.errors import ConfigError

HEAD = "program: train.py\nmethod: random\nmetric: {name: val/loss, goal: minimize}\nrun_cap: 7\n"
ONE = "parameters: {x: {values: [1, 2]}}\n"


def span(low, high, **more):
    return {"low": low, "high": high, **more}


def of(kind, rest=""):
    return f"{{distribution: {kind}, {rest}}}"


@pytest.mark.parametrize(
    ("written", "expected", "remark"),
    [
        ("{value: 3}", {"choices": [3]}, None),
        ("{value: [1, 2]}", {"choices": [[1, 2]]}, "JSON"),
        ("{value: {low: 1, high: 2}}", {"choices": [{"low": 1, "high": 2}]}, "JSON"),
        ("{value: 1e6}", {"choices": [1000000]}, "integers"),
        (of("constant", "value: null"), {"choices": [None]}, "None"),
        (of("categorical", "values: [a, '1e-3', 1e-3]"), {"choices": ["a", "1e-3", 0.001]}, None),
        ("{values: [yes, off]}", {"choices": [True, False]}, "False"),
        ("{values: [1, 2, 1]}", {"choices": [1, 2]}, "earlier value"),
        ("{values: [a, b, c], probabilities: [0.9, 0, 0.1]}", {"choices": ["a", "c"]}, "equally"),
        (of("uniform", "values: [0.5]"), {"choices": [0.5]}, "passed over"),
        ("{min: 0, max: 1}", span(0, 1), "integers"),
        ("{min: 0, max: 1.0}", span(0.0, 1.0), None),
        ("{min: 1e-4, max: 1e-1, log: true}", span(0.0001, 0.1), "x.log: left out"),
        (of("int_uniform", "min: 1, max: 1e2"), span(1, 100), None),
        (of("uniform", "min: 0, max: 1"), span(0.0, 1.0), None),
        (of("q_uniform", "min: 16, max: 64, q: 8"), span(16, 64, step=8), None),
        (of("q_uniform", "min: 10, max: 99, q: 8"), span(8, 96, step=8), "multiples of 8"),
        (of("q_uniform", "min: 0.1, max: 0.7, q: 0.1"), span(0.1, 0.7, step=0.1), None),
        (of("log_uniform_values", "min: 1, max: 100"), span(1.0, 100.0, log=True), None),
        (of("log_uniform", "min: 0, max: 1"), span(1.0, 2.71828182846, log=True), "logarithms"),
        (of("inv_log_uniform", "min: -1, max: 0"), span(1.0, 2.71828182846, log=True), "logar"),
        (of("inv_log_uniform_values", "min: 0.5, max: 2"), span(0.5, 2.0, log=True), None),
        (of("q_log_uniform", "min: 0, max: 2"), span(1, 7, log=True), "logarithms"),
        (of("q_log_uniform_values", "min: 8, max: 32, q: 8"), {"choices": [8, 16, 24, 32]}, "x.q"),
        (of("q_log_uniform_values", "min: 0.1, max: 1, q: 1e-6"), span(0.1, 1.0, log=True), "x.q"),
        (of("normal"), span(-2.0, 2.0), "no normal"),
        (of("q_normal", "mu: 50, sigma: 10, q: 5"), span(30, 70, step=5), "no normal"),
        (of("log_normal", "mu: 0.5, sigma: 0.25"), span(1.0, 2.71828182846, log=True), "no log_n"),
        (of("q_log_normal", "mu: 1, sigma: 0.5"), span(1, 7, log=True), "no log_normal"),
        (of("beta"), span(0.0, 1.0), None),
        (of("beta", "a: 12, b: 12"), span(0.3, 0.7), "no beta"),
        (of("q_beta", "a: 12, b: 12, q: 0.1"), span(0.3, 0.7, step=0.1), "no beta"),
    ],
)
def test_distributions(converted, written, expected, remark):
    done = converted(f"{HEAD}parameters: {{x: {written}}}")
    assert repr(done.space) == repr({"x": expected})  # So that 1 is not 1.0.
    about_it = "\n".join(re.findall(r"^  (?:x\b|\$\{args\} with x).*", done.said, re.MULTILINE))
    assert remark in about_it if remark else not about_it


def test_the_other_keys(converted):
    done = converted("""
        name: a/b
        project: demo
        description: text
        program: train.py
        method: bayes
        metric: {name: acc, goal: maximize, target: 0.9}
        parameters: {opt: {parameters: {lr: {min: 0.1, max: 0.2}}}}
    """)
    config = done.config
    assert (config.name, config.trials, config.direction) == ("a-b", 100, ["maximize"])
    assert (config.sampler.name, config.pruner.name, [*config.space]) == ("tpe", "none", ["opt.lr"])
    assert config.target == 0.9
    assert (config.command, config.env) == (
        ["python", "train.py", "{values}"],
        {"WANDB_PROJECT": "demo"},
    )
    for key in ("name", "project", "description", "method", "run_cap"):
        assert f"\n  {key}: " in done.said


@pytest.mark.parametrize(
    ("program", "command", "asked"),
    [
        ("pkg.train", "python, -m", []),
        ("echo", "env", []),
        ("train.py", "torchrun, --nproc_per_node=4", ["gpus"]),
        ("train.py", "python, -m, torch.distributed.run", ["gpus"]),
        ("gone.py", "bash", ["program"]),
    ],
)
def test_what_a_command_leaves_to_fill_in(project, program, command, asked):
    (project / "train.py").touch()
    command = f"command: [{command}, '${{program}}', '${{args}}']"
    (project / "theirs.yaml").write_text(f"program: {program}\n{ONE}{command}")
    draft = convert("theirs.yaml")
    assert re.findall(r"FILL IN (\w+)", draft.config_text()) == [*asked, "metric"]
    assert all(f"  {key}: " in draft.explanation() for key in ("parallel", "gpus"))


def test_text_in_any_script_is_printed_as_it_is_in_any_locale(cli):
    file = cli.write("theirs.yaml", HEAD + "parameters: {x: {values: [größe, 学習]}}")
    done = cli.ok("convert", file, env={"PYTHONIOENCODING": "ascii"})
    assert "x: {choices: [größe, 学習]}" in done.stdout


def test_a_grid_has_the_points_of_wandbs(converted):
    axes = f"a: {of('q_uniform', 'min: 1, max: 7, q: 2')}, b: {{min: 1, max: 2}}"
    config = converted(f"program: train.py\nmethod: grid\nparameters: {{{axes}}}").config
    assert config.trials is None
    assert grid_points(config) == [{"a": a, "b": b} for a in (1, 3, 5) for b in (1, 2)]


@pytest.mark.parametrize(
    ("keys", "first", "factor"),
    [("min_iter: 3", 3, 3), ("max_iter: 27, s: 2", 3, 3), ("max_iter: 8, s: 9, eta: 2", 1, 2)],
)
def test_early_termination(converted, keys, first, factor):
    pruner = converted(f"{HEAD}{ONE}early_terminate: {{type: hyperband, {keys}}}").config.pruner
    assert pruner.written() == {
        "name": "successive_halving",
        "min_resource": first,
        "reduction_factor": factor,
    }


def test_the_metrics_pattern(converted):
    (pattern,) = converted(HEAD + ONE).config.metric
    for line in (
        "val/loss 5e-01",
        "{'val/loss': 0.5}",
        "a=1 val/loss=.5,",
        "val/loss: tensor(0.5)",
    ):
        assert float(re.search(pattern, line)[1]) == 0.5
    for line in ("best_val/loss 1", "val/loss_step 1", "val/loss is lower", "wandb: val/loss 1"):
        assert not re.search(pattern, line)


def test_several_metrics(converted):
    metrics = "metrics: [{name: a, goal: maximum}, {name: b}]"
    done = converted(f"program: train.py\nmethod: random\n{ONE}{metrics}")
    assert done.config.direction == ["maximize", "minimize"] and done.said.count("metric.goal") == 2
    assert [re.search(pattern, "a 1 b 2")[1] for pattern in done.config.metric] == ["1", "2"]


POINT = {"lr": 1e-05, "net.depth": 2, "act": "relu", "sizes": "[1,2]"}
SPACE = f"parameters: {json.dumps({name: {'value': value} for name, value in POINT.items()})}\n"
AGENTS = create_sweep_command_args({"args": {k: {"value": v} for k, v in POINT.items()}})


def arguments(config, folder):
    point = {name: parameter.choices[0] for name, parameter in config.space.items()}
    return render_command(config.command, point, trial_dir=folder, seed=0)


@pytest.mark.parametrize("macro", sorted(AGENTS.keys() - {"args_dict", "args_json"}))
def test_a_macro_gives_the_arguments_of_wandbs_agent(converted, project, macro):
    command = ["${env}", "${interpreter}", "${program}", "--a={b}", f"${{{macro}}}"]
    config = converted(f"{HEAD}{SPACE}command: {command}").config
    assert arguments(config, project) == ["python", "train.py", "--a={b}", *AGENTS[macro]]


@pytest.mark.parametrize(
    ("macro", "read"), [("args_json", "argv[1]"), ("args_json_file", "open(argv[1]).read()")]
)
def test_the_json_macros(converted, project, macro, read):
    command = [sys.executable, "-c", f"from sys import argv; print({read})", f"${{{macro}}}"]
    space = "{a: {value: x y}, b: {parameters: {c: {value: false}, d: {value: {e: [null]}}}}}"
    config = converted(f"{HEAD}parameters: {space}\ncommand: {json.dumps(command)}").config
    printed = subprocess.check_output(arguments(config, project))
    assert json.loads(printed) == {"a": "x y", "b": {"c": False, "d": {"e": [None]}}}


def test_variables_in_the_command(converted, monkeypatch):
    monkeypatch.setenv("DATA", "/data")
    monkeypatch.setenv("MY_TOKEN", "t0ps3cret")
    settings = ["A=${envvar:DATA}", "CUDA_VISIBLE_DEVICES=0"]
    words = ["--in=${envvar:DATA}", "${envvar:MY_TOKEN}", "${envvar:NOT_SET}"]
    done = converted(f"{HEAD}{ONE}command: {['${env}', *settings, '${program}', *words]}")
    assert done.config.command == ["python", "train.py", "--in=/data", "<MY_TOKEN>", "<NOT_SET>"]
    assert done.config.env == {"A": "${DATA}"} and "CUDA_VISIBLE_DEVICES: left out" in done.said
    for key in ("${envvar:MY_TOKEN}", "${envvar:NOT_SET}", "command"):
        assert f"# FILL IN {key}: " in done.text and f"  {key}: " in done.said
    assert "t0ps3cret" not in done.text + done.said


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"parameters: {{x: {of('loguniform')}}}", 'x.distribution: .* mean "log_uniform"'),
        ("parameters: {x: {min: 2, max: 1}}", "parameters.x: min 2 is above max 1"),
        ("parameters: {x: {min: 2}}", "parameters.x: needs max"),
        ("parameters: {x: [1, 2]}", "parameters.x: expected keys"),
        (f"parameters: {{x: {of('log_uniform', 'min: 1, max: 1024')}}}", "use log_uniform_values"),
        (f"parameters: {{x: {of('log_uniform_values', 'min: 0, max: 1')}}}", "cannot start at 0"),
        (ONE + "method: best", 'method: unknown value "best"'),
        ("objective: train.py:objective", "a freshsweep config already"),
        ("model: resnet", "neither a W&B sweep file"),
    ],
)
def test_mistakes(converted, text, expected):
    with pytest.raises(ConfigError, match=f"^theirs.yaml: .*{expected}"):
        converted(text)


def test_loading_the_file_itself_names_convert(project):
    (project / "my sweep.yaml").write_text(HEAD + ONE)
    with pytest.raises(ConfigError, match=r"W&B sweep file.*freshsweep convert 'my sweep\.yaml'"):
        load_config("my sweep.yaml")
