"""One population trained by one tool, in a process of its own, which `population.py` starts.

Each contender gives the folder of the last generation's best checkpoint, and how often a member
was replaced by a copy of another.
"""

import json
import math
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

RANGES = {  # Low, high, and whether the scale is logarithmic.
    "lr": (1e-4, 0.3, True),
    "weight_decay": (1e-6, 1e-2, True),
    "dropout": (0.0, 0.6, False),
}
FRACTION = RESAMPLE = 0.25


def first_generation(seed, size):
    uniform = random.Random(seed).uniform

    def draw(low, high, log):
        return math.exp(uniform(math.log(low), math.log(high))) if log else uniform(low, high)

    return [{name: draw(*bounds) for name, bounds in RANGES.items()} for _ in range(size)]


def freshsweep_population(folder, constants, size, generations, at_once):
    from freshsweep.cli import app
    from freshsweep.storage.lookup import find_sweep
    from freshsweep.system import nvml

    space = {name: dict(zip(("low", "high", "log"), b, strict=True)) for name, b in RANGES.items()}
    shares = {"fraction": FRACTION, "resample": RESAMPLE}
    config = {
        "objective": f"{Path(__file__).resolve().with_name('population_task.py')}:objective",
        "direction": "maximize",
        "dir": str(folder / "sweep"),
        "seed": constants["seed"],
        "space": space | {name: {"value": value} for name, value in constants.items()},
        "enqueue": first_generation(constants["seed"], size),
        "population": {"size": size, "generations": generations} | shares,
        "parallel": at_once,
        "cpus": 1,
    } | ({"per_gpu": at_once} if nvml.visible_devices() else {})
    (folder / "sweep.json").write_text(json.dumps(config))
    app(["run", str(folder / "sweep.json")], standalone_mode=False)

    records = {record.number: record for record in find_sweep(folder / "sweep").read().records}
    assert [record.outcome for record in records.values()] == ["complete"] * size * generations
    last = [record for record in records.values() if record.generation == generations - 1]
    best = max(last, key=lambda record: record.values[0])
    children = [record for record in records.values() if record.parent is not None]
    exploits = sum(child.member != records[child.parent].member for child in children)
    return folder / "sweep" / "trials" / str(best.number), exploits


def trainable(config):
    """A member as Tune runs it. It stays in memory for as long as Tune lets it go on."""
    from population_task import Member
    from ray import tune

    member = Member(config)
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            member.load(folder)
    while True:
        value = member.train_segment()
        with tempfile.TemporaryDirectory() as folder:
            member.save(folder)
            tune.report({"accuracy": value}, checkpoint=tune.Checkpoint.from_directory(folder))


def within_ranges(config):
    """Tune's factors take a value out of its range, unless `custom_explore_fn` brings it back."""
    return config | {name: min(max(config[name], b[0]), b[1]) for name, b in RANGES.items()}


def tune_population(folder, constants, size, generations, at_once, reuse=False):
    from contenders import quiet_ray  # This file is run as a script, beside that one.

    # A resource sets the number at once. `max_concurrent_trials` counts paused trials too, so it
    # would train the population in separate groups.
    with quiet_ray(slot=at_once) as ray:
        import numpy
        from ray import tune
        from ray.tune.schedulers import PopulationBasedTraining
        from ray.tune.search import BasicVariantGenerator

        random.seed(constants["seed"])
        numpy.random.seed(constants["seed"])
        space = {
            name: (tune.loguniform if log else tune.uniform)(low, high)
            for name, (low, high, log) in RANGES.items()
        }
        scheduler = PopulationBasedTraining(
            time_attr="training_iteration",
            perturbation_interval=1,
            hyperparam_mutations=space,
            quantile_fraction=FRACTION,
            resample_probability=RESAMPLE,
            custom_explore_fn=within_ranges,
        )
        share = 1 / at_once if ray.cluster_resources().get("GPU") else 0
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": share, "slot": 1}),
            param_space=space | constants,
            tune_config=tune.TuneConfig(
                metric="accuracy",
                mode="max",
                num_samples=size,
                search_alg=BasicVariantGenerator(first_generation(constants["seed"], size)),
                scheduler=scheduler,
                reuse_actors=reuse,
            ),
            run_config=tune.RunConfig(
                storage_path=str(folder), stop={"training_iteration": generations}, verbose=0
            ),
        ).fit()
        assert not results.errors, results.errors
        log = Path(results.experiment_path, "pbt_global.txt")  # A line for each exploit.
        exploits = len(log.read_text().splitlines()) if log.exists() else 0
        return results.get_best_result(scope="last").checkpoint.path, exploits


CONTENDERS = {
    "freshsweep": freshsweep_population,
    "tune-reusing": partial(tune_population, reuse=True),
    "tune": tune_population,
}

if __name__ == "__main__":
    name, place, order = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
    winner, exploits = CONTENDERS[name](place, **order)
    (place / "result.json").write_text(json.dumps([str(winner), exploits]))
