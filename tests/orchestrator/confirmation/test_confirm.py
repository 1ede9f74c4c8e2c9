"""The command with the real driver, on imaginary supervisors. tests/runs has a real one."""

import json
import os
import random
import signal

import optuna
import pytest

from freshsweep import Config, Refused
from freshsweep.cli import confirming
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.opening import open_config
from freshsweep.storage.lookup import find_sweep
from freshsweep.storage.notices.confirmations import kept_confirmation
from freshsweep.views.terminal.verdict import kept_verdict
from tests.support.simulation import OOM, Simulation


class Pool(Simulation):
    def prepare(self):
        pass

    def start(self, plan):
        self.plan = plan
        super().start(plan)

    def _end(self, trial, result, *rest, **more):
        if result.values and isinstance(result.values[0], list):
            result = type(result)("complete", tuple(result.values[0]))
        super()._end(trial, result, *rest, **more)


def noisy(trial):
    x = trial.suggest_categorical("x", [0, 1, 2, 3])
    return x + random.Random(f"{trial.task.seed}/{x}").gauss(0, 0.05)


@pytest.fixture
def sweep(tmp_path):
    def run(objective=noisy, points=(3, 2, 1, 0), **keys):
        keys = {"enqueue": [{"x": x} for x in points], "trials": len(points)} | keys
        return Pool(objective).run(tmp_path, storage=f"journal:{tmp_path}/study.log", **keys)

    return run


@pytest.fixture
def confirm(tmp_path, monkeypatch, capsys):
    def run(*overrides, objective=noisy, top=3, seeds=5, as_json=True):
        run.pool = Pool(objective, slots=2)
        monkeypatch.setattr(confirming, "RayPool", lambda config, folder: run.pool)
        capsys.readouterr()
        run.status = confirming.confirm(str(tmp_path), list(overrides), top, seeds, as_json=as_json)
        out, run.err = capsys.readouterr()
        return json.loads(out) if as_json and out else out

    return run


def test_the_result_is_kept_and_the_trials_do_not_change(sweep, confirm, tmp_path):
    before = sweep(points=(0, 0, 3, 1, 0, 2), duplicates="run", trials=6)
    header = find_sweep(tmp_path).header
    found = confirm()
    assert [one["params"] for one in found] == [{"x": 0}, {"x": 1}, {"x": 2}]
    seeds = found[0]["seeds"]
    assert len(set(seeds)) == 5 and not {record.seed for record in before} & set(seeds)
    for one in found:
        x = one["params"]["x"]
        assert one["values"] == [x + random.Random(f"{seed}/{x}").gauss(0, 0.05) for seed in seeds]
        assert one["interval"][0] < one["mean"] < one["interval"][1]
    assert (found[0]["lead"]["over"], found[0]["lead"]["verdict"]) == (3, "ahead")
    stored = find_sweep(tmp_path)
    assert stored.read().records == before and stored.header == header
    sentence = kept_verdict(stored.study, 6)
    assert f"trial {found[0]['number']} is ahead of trial 3 by" in sentence
    assert sentence in confirm.err and "before the last 2 trials" in kept_verdict(stored.study, 8)
    assert [path.name for path in tmp_path.rglob("sweep.json")] == ["sweep.json"]


def test_the_luckiest_seed_loses_its_place(sweep, confirm):
    sweep(lambda trial: -noisy(trial), direction="maximize", points=(1, 0))
    text = confirm(as_json=False)
    assert "trial 0 is ahead of trial 1 by" in text
    assert "The sweep's best, trial 1, does not lead" in text
    assert "--top is 3, and the complete trials have 2 parameter set(s)" in confirm.err


def test_it_has_the_sweeps_resources_and_none_of_its_steering(sweep, confirm):
    keys = {"parallel": 2, "trial_timeout": 70, "timeout": 500, "duplicates": "skip"}
    sweep(**keys, target=-5, patience=50, env={"MODE": "a"})
    found = confirm("env.MODE=b", "host_memory=2GiB")
    settings = confirm.pool.plan.settings
    assert (settings.parallel, settings.trial_timeout, settings.host_memory) == (2, 70, 2 << 30)
    assert (settings.target, settings.patience, settings.timeout) == (None, None, None)
    assert confirm.pool.most_at_once == 2
    assert {outcome for one in found for outcome in one["outcomes"]} == {"complete"}


def test_failed_runs_are_named_with_their_logs(sweep, confirm, tmp_path):
    sweep()
    found = confirm(objective=lambda t: OOM if t.params["x"] == 0 else noisy(t), seeds=2)
    assert [one["number"] for one in found] == [2, 1, 3] and confirm.status == 0
    assert (found[2]["values"], found[2]["mean"], found[2]["interval"]) == ([None] * 2, None, None)
    assert found[2]["logs"][0] == str(tmp_path / "confirm/1/trials/4/log.txt")
    assert found[2]["logs"][0] in confirm.err and "CUDA out of memory" in confirm.err
    assert "trial 3 gave no value on 2 of them, and is not ranked" in confirm.err
    confirm(objective=lambda trial: OOM, seeds=2)
    assert confirm.status == 1 and "no verdict" in confirm.err
    assert kept_confirmation(find_sweep(tmp_path).study).folder == "confirm/1"


def test_one_seed_or_one_trial_gives_no_verdict(sweep, confirm):
    sweep()
    assert confirm(seeds=1)[0]["interval"] is None
    assert "one seed cannot tell that from luck" in confirm.err
    assert "no other to be compared with" in confirm(top=1, seeds=2, as_json=False)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_each_named_objective_gets_a_verdict(sweep, confirm, tmp_path):
    def both(trial):
        return [noisy(trial), float(trial.params["x"])]

    sweep(both, direction=["minimize", "maximize"])
    find_sweep(tmp_path).study.set_metric_names(["loss", "speed"])
    found = confirm(objective=both, top=2)
    assert [one["params"]["x"] for one in found] == [0, 3]
    assert found[1]["mean"][1] == 3 and len(found[1]["values"][0]) == 2
    assert "trial 3 is ahead of trial 0 in loss by" in confirm.err
    assert "trial 0 is ahead of trial 3 in speed by 3 (neither changes with" in confirm.err


def test_a_trial_of_plain_optuna_can_be_a_candidate(sweep, confirm, tmp_path):
    sweep(points=(3,))
    study = find_sweep(tmp_path).study
    choices = {"x": optuna.distributions.CategoricalDistribution([0, 1, 2, 3])}
    study.add_trial(optuna.create_trial(params={"x": 1}, distributions=choices, value=-1e999))
    found = confirm(objective=lambda trial: noisy(trial) + 0 * trial.suggest_int("new", 1, 9))
    assert (found[0]["number"], found[0]["sweep_value"]) == (1, "-Infinity")
    assert "trial 1 lacks parameters that are now asked for" in confirm.err
    assert kept_confirmation(study).candidates[0].before == [-1e999]


def test_ctrl_c_keeps_the_earlier_result(sweep, confirm, tmp_path):
    def interrupted(trial):
        if trial.number == 9:
            os.kill(os.getpid(), signal.SIGINT)
        return noisy(trial)

    sweep()
    confirm(seeds=2)
    assert confirm(objective=interrupted) == "" and confirm.status == 130
    assert "of 15 runs, with no verdict" in confirm.err
    assert len(kept_confirmation(find_sweep(tmp_path).study).seeds) == 2


def test_it_runs_beside_a_driver_unless_they_would_share_a_gpu(
    sweep, confirm, tmp_path, monkeypatch
):
    sweep()
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    config = Config(objective="a:b", dir=tmp_path, storage=f"journal:{tmp_path}/study.log")
    with open_config(config, Observer()):
        monkeypatch.setattr(confirming, "local_gpus", lambda wanted: [])
        assert len(confirm(seeds=2)) == 3 and "still running" in confirm.err
        monkeypatch.setattr(confirming, "local_gpus", lambda wanted: ["0"])
        with pytest.raises(Refused, match="share their GPUs"):
            confirm()


def test_what_cannot_be_done_is_refused_before_anything_is_written(sweep, confirm, tmp_path):
    sweep(lambda trial: OOM, points=(0,))
    with pytest.raises(Refused, match="no trial to confirm: none has completed"):
        confirm()
    sweep(points=(0, 1))
    for overrides, options, words in [
        ([], {"top": 0}, "--top is 0"),
        ([], {"seeds": -1}, "--seeds is -1"),
        ([], {"seeds": 10**9}, "more than 10,000 runs"),
        (["paralel=2"], {}, 'did you mean "parallel"'),
        (["seed=2"], {}, 'cannot change "seed"; it takes env.NAME and parallel'),
        (["parallel=none"], {}, "^parallel: "),
        (["best"], {}, "is not key=value"),
    ]:
        with pytest.raises(Refused, match=words):
            confirm(*overrides, **options)
    assert not (tmp_path / "confirm").exists()
