import json
import random
from pathlib import Path

import optuna

SCRIPT = """
import os, random, freshsweep

def objective(trial):
    x = trial.suggest_int("x", 0, 9)
    assert os.listdir(freshsweep.trial_dir()) == ["log.txt"] and os.environ["MODE"] == "typed"
    (freshsweep.trial_dir() / "checkpoint").touch()
    trial.study.stop()
    freshsweep.report(1e9, 0)
    print("x is", x)
    if x == 2:
        raise ValueError("it diverged")
    return x + random.random()
"""
CONFIG = """
objective: train.py:objective
storage: sqlite:///plain.db
pruner: {name: threshold, upper: 1}
track: tensorboard
parallel: 2
"""


def test_a_study_of_plain_optuna_is_confirmed_on_ray(cli):
    cli.write("train.py", SCRIPT)
    cli.write("plain.yaml", CONFIG)
    study = optuna.create_study(study_name="plain", storage=f"sqlite:///{cli.folder}/plain.db")
    span = {"x": optuna.distributions.IntDistribution(0, 9)}
    for x, value in enumerate([0.9, 0.5, 0.1, 7.0]):
        study.add_trial(optuna.create_trial(params={"x": x}, distributions=span, value=value))
    before = study.get_trials()
    done = cli.ok("confirm", "plain.yaml", "env.MODE=typed", "--seeds=2", "--format=json")
    first, second, failed = json.loads(done.stdout)
    luck = [random.Random(seed).random() for seed in first["seeds"]]
    assert (first["values"], second["values"]) == (luck, [1 + one for one in luck])
    assert "trial 0 is ahead of trial 1 by 1 " in done.stderr
    assert failed["outcomes"] == ["error"] * 2 and "ValueError: it diverged" in done.stderr
    assert "x is 2" in Path(failed["logs"][1]).read_text()
    assert study.get_trials() == before and not list(cli.folder.rglob("*tfevents*"))
    cli.until(lambda: not cli.processes())
