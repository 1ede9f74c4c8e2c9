"""Does a long sweep slow down or grow? The last tenth of its trials beside the first.

python -m benchmarks.long_sweep [--trials 10000] [--isolation fresh]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

import optuna
import psutil

import freshsweep
from tests.support.family import family, find

MIB = 1 << 20
HISTORY = """
import gc, tracemalloc, sys, optuna
study = optuna.load_study(study_name="long", storage=sys.argv[1])
tracemalloc.start()
trials = study.get_trials(deepcopy=False)
gc.collect()
print(tracemalloc.get_traced_memory()[0] / len(trials))
"""


def objective(trial):
    return sum(trial.suggest_float(name, 0, 1) for name in "abc")


def snapshot():
    driver = psutil.Process()
    [supervisor] = find(driver.pid, "supervisor")
    return {
        "driver's memory (MiB)": driver.memory_info().rss / MIB,
        "driver's descriptors": driver.num_fds(),
        "supervisor's memory (MiB)": supervisor.memory_info().rss / MIB,
        "supervisor's descriptors": supervisor.num_fds(),
        "processes": len(family(driver.pid)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--isolation", default="fresh")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trials, tenth = arguments.trials, arguments.trials // 10
    times, snapshots = [], []

    def callback(study, trial):
        times.append(time.monotonic())
        if len(times) in (tenth, trials):
            gaps = [b - a for a, b in zip(times[-tenth:], times[-tenth + 1 :], strict=False)]
            snapshots.append({"time per trial (ms)": 1000 * statistics.median(gaps)} | snapshot())

    with tempfile.TemporaryDirectory() as folder:
        url, sampler = f"sqlite:///{folder}/study.db", optuna.samplers.RandomSampler(0)
        study = optuna.create_study(study_name="long", storage=url, sampler=sampler)
        settings = {"dir": folder, "gpus": 0, "isolation": arguments.isolation}
        freshsweep.optimize(study, objective, trials, callbacks=[callback], **settings)
        print(f"| | at {tenth} | at {trials} | ratio |\n| --- | --- | --- | --- |")
        early, late = snapshots
        for name, before in early.items():
            print(f"| {name} | {before:.1f} | {late[name]:.1f} | {late[name] / before:.2f} |")
        grown = (late["driver's memory (MiB)"] - early["driver's memory (MiB)"]) * MIB
        history = float(subprocess.check_output([sys.executable, "-c", HISTORY, url]))
        print(f"\nThe driver grew by {grown / (trials - tenth):.0f} bytes a trial;", end=" ")
        print(f"Optuna's own history of this study holds {history:.0f}.")


if __name__ == "__main__":
    main()
