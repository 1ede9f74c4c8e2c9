"""One sweep by one tool, in a process of its own. `peers.py` starts it and reads its last line.

Each contender gives the wall-clock time at which each trial finished.
"""

import importlib
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent


def target_of(workload):
    """Its file, and its function."""
    own = HERE / "everyday" / f"{workload}.py"
    return (own, "objective") if own.exists() else (HERE / "objectives.py", workload)


def plain_optuna(workload, trials, folder):
    import optuna

    file, name = target_of(workload)
    sys.path.insert(0, str(file.parent))
    objective = getattr(importlib.import_module(file.stem), name)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler, times = optuna.samplers.TPESampler(seed=0), []
    study = optuna.create_study(storage=f"sqlite:///{folder}/study.db", sampler=sampler)
    callbacks = [lambda *_: times.append(time.time())]
    study.optimize(objective, trials, callbacks=callbacks)
    return times


def freshsweep_run(workload, trials, folder, **keys):
    from freshsweep.cli import app

    target = "{}:{}".format(*target_of(workload))
    keys |= {"trials": trials, "dir": folder, "seed": 0}
    app(["run", target, *(f"{key}={value}" for key, value in keys.items())], standalone_mode=False)

    from freshsweep.storage.lookup import find_sweep

    stored = find_sweep(folder).study.trials
    assert [trial.state.name for trial in stored] == ["COMPLETE"] * trials
    return sorted(trial.datetime_complete.timestamp() for trial in stored)


@contextmanager
def quiet_ray(**resources):
    """Ray starts as it does for us: on loopback, asking nothing of anyone."""
    from freshsweep.orchestrator.pool.ray import embedded

    scratch = embedded.make_scratch()
    os.environ.update(embedded.variables(scratch), PYTHONPATH=os.pathsep.join(sys.path))
    for name in ("RAY_enable_metrics_collection", "RAY_task_events_report_interval_ms"):
        del os.environ[name]
    import ray

    resources["TPU"] = 0
    try:
        ray.init(address="local", include_dashboard=False, resources=resources, log_to_driver=False)
        yield ray
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)


def ray_tune(*arguments, **options):
    with quiet_ray() as ray:
        return tune_on(ray, *arguments, **options)


def tune_on(ray, workload, trials, folder, at_once=1, reuse=False):
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def trainable(config):
        import workloads

        tune.report({"value": getattr(workloads, workload)(config["lr"])})

    class Clock(tune.Callback):
        def on_trial_complete(self, **_):
            times.append(time.time())

    times = []
    share = 1 / at_once if ray.cluster_resources().get("GPU") else 0
    tune.Tuner(
        tune.with_resources(trainable, {"cpu": 1, "gpu": share}),
        param_space={"lr": tune.loguniform(1e-4, 1e-2)},
        tune_config=tune.TuneConfig(
            metric="value",
            mode="min",
            num_samples=trials,
            search_alg=OptunaSearch(seed=0),
            max_concurrent_trials=at_once,
            reuse_actors=reuse,
        ),
        run_config=tune.RunConfig(storage_path=folder, verbose=0, callbacks=[Clock()]),
    ).fit()
    return times


if __name__ == "__main__":
    tool, workload, trials, options = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(globals()[tool](workload, trials, folder, **options)))
