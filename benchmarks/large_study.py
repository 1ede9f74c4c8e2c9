"""What do `status` and `show` cost on a large study, beside Optuna's own load of it?

python -m benchmarks.large_study [--trials 20000] [--postgres]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from contextlib import ExitStack, nullcontext
from datetime import datetime
from pathlib import Path

import numpy as np
import optuna
from optuna.distributions import FloatDistribution

from freshsweep.model.paths import SweepPaths
from freshsweep.storage import pointer
from freshsweep.storage.format import KEY, Header, TrialEntry
from freshsweep.storage.optuna_compat.sql_writer import SqlWriter
from tests.support.postgres import Postgres
from tests.support.sample_sweeps import training_sweep

SMALL = 200
ROUNDS = 3
SPACE = {f"p{index}": FloatDistribution(0, 1) for index in range(10)}
LOAD = """
import sys, optuna
optuna.load_study(study_name="large", storage=sys.argv[1]).get_trials(deepcopy=False)
"""
# A child's peak memory starts at that of its parent, so a small process does the measuring.
MEASURE = """
import resource, subprocess, sys, time
started = time.monotonic()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.monotonic() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def build(folder, url, count):
    """Each trial has 10 parameters, 10 reports and all that freshsweep stores of a GPU trial."""
    storage, rng = optuna.storages.RDBStorage(url), random.Random(0)
    study_id = storage.create_new_study([optuna.study.StudyDirection.MAXIMIZE], "large")
    storage.set_study_system_attr(study_id, KEY, Header(seed=0, target=count).model_dump_json())
    with storage.engine.begin() as connection:
        writer = SqlWriter(lambda: nullcontext(connection), study_id)
        for record in training_sweep(count).records:
            entry = TrialEntry(sweep_seed=0, **dict(record))
            trial = optuna.create_trial(
                state=optuna.trial.TrialState[record.state],
                values=record.values,
                params={name: rng.random() for name in SPACE},
                distributions=SPACE,
                intermediate_values={step: rng.random() for step in range(10)},
                user_attrs=entry.user_attrs(),
                system_attrs={KEY: entry.stored()},
            )
            trial.datetime_start = datetime.fromtimestamp(record.history[0].started + record.number)
            writer.create(trial)
    pointer.point_to(SweepPaths(folder), "large", url, None)
    return folder, url


def measure(*arguments):
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *arguments])
    return [float(figure) for figure in printed.split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=20_000)
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trials = arguments.trials
    with ExitStack() as stack:

        def new_folder():
            return Path(stack.enter_context(tempfile.TemporaryDirectory()))

        server = arguments.postgres and stack.enter_context(Postgres(new_folder()))
        if server:
            os.environ["PGPASSWORD"] = server.password

        def new_sweep(count):
            folder = new_folder()
            url = server.new_database() if server else f"sqlite:///{folder}/study.db"
            return build(folder, url, count)

        (small, _), (large, url) = new_sweep(SMALL), new_sweep(trials)
        ours = ("-m", "freshsweep")
        commands = {
            ("Optuna's load", trials): ("-c", LOAD, url),
            ("`status`", trials): (*ours, "status", large),
            ("`show NUMBER`", SMALL): (*ours, "show", small, str(SMALL - 1)),
            ("`show NUMBER`", trials): (*ours, "show", large, str(trials - 1)),
            ("`show best`", SMALL): (*ours, "show", small, "best"),
            ("`show best`", trials): (*ours, "show", large, "best"),
        }
        rounds = [[measure(*command) for command in commands.values()] for _ in range(ROUNDS)]
    medians = np.median(rounds, axis=0)
    print("| | trials | time | of Optuna's load | CPU time | peak memory |")
    print("| --- " * 6 + "|")
    for (name, count), (wall, cpu, peak) in zip(commands, medians, strict=True):
        share = f"{wall / medians[0][0]:.2f}" if count == trials else ""
        print(f"| {name} | {count:,} | {wall:.2f} s | {share} | {cpu:.2f} s | {peak:,.0f} MiB |")


if __name__ == "__main__":
    main()
