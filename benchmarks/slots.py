"""How busy the driver keeps many slots of sleeping trials, and how many trials a second it can do.

    python -m benchmarks.slots [--slots 256] [--seconds 60] [--rounds 3]

Real workers run first. Then simulated supervisors answer the real loop, on SQLite: with eight
times the slots, and with trials that take no time, which gives the driver's ceiling.
"""

import argparse
import contextlib
import heapq
import io
import itertools
import tempfile
import time
from pathlib import Path

import optuna

import freshsweep
from freshsweep.config import Settings
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.opening import open_study
from freshsweep.orchestrator.pool.interface import Arrived, News
from freshsweep.orchestrator.pool.ray.sizing import MOST_SLOTS
from freshsweep.orchestrator.work import Work, carry_out
from freshsweep.views.terminal.live import LiveDisplay
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.messages import Ended, Imported, Pulse


class SimulatedPool:
    """Supervisors whose every trial completes after a fixed time."""

    is_cluster = False

    def __init__(self, slots, seconds):
        self._seconds = seconds
        self._order = itertools.count()
        self._due = []
        for supervisor in range(-(-slots // MOST_SLOTS)):
            self._expect(0, supervisor, Arrived(f"node-{supervisor}", (), MOST_SLOTS))
            self._expect(0, supervisor, Imported({}))
            self._expect(0, supervisor, Pulse())

    def start(self, plan):
        pass

    def close(self):
        pass

    def want(self, units):
        pass

    def dismiss(self, supervisor, shun=None):
        pass

    def send(self, supervisor, task):
        result = Result("complete", (0.0,)).measuring(duration_s=self._seconds)
        self._expect(self._seconds, supervisor, Ended(task.key, result))

    def wait(self):
        time.sleep(min(0.1, max(0, self._due[0][0] - time.monotonic())))
        news, now = [], time.monotonic()
        while self._due and self._due[0][0] <= now:
            news.append(News(*heapq.heappop(self._due)[2:]))
            if isinstance(news[-1].event, Pulse):
                self._expect(0.5, *news[-1])
        return news

    def _expect(self, delay, supervisor, event):
        heapq.heappush(self._due, (time.monotonic() + delay, next(self._order), supervisor, event))


def real(study, folder, slots, seconds, trials):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        time.sleep(seconds)
        return x

    freshsweep.optimize(study, objective, trials, n_jobs=slots, gpus=0, dir=folder)


def simulated(study, folder, slots, seconds, trials):
    space = freshsweep.Config(objective="a:b", space={"x": {"low": 0.0, "high": 1.0}}).space
    work = Work("a:b", Settings(parallel=slots), folder, Goal(trials), space)
    with open_study(study, folder, LiveDisplay(bar=False), seed=0) as run:
        carry_out(work, run, SimulatedPool(slots, seconds))


def measure(runner, slots, seconds, trials):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        sampler = optuna.samplers.RandomSampler(0)
        study = optuna.create_study(storage=f"sqlite:///{folder}/study.db", sampler=sampler)
        runner(study, Path(folder), slots, seconds, trials)
        records = freshsweep.records(study)
    assert {record.outcome for record in records} == {"complete"}
    starts = [record.history[-1].started for record in records]
    rate = trials / (max(record.history[-1].ended for record in records) - min(starts))
    # From the moment when every slot has had a trial to the start of the last trial.
    begin, end = sorted(starts)[slots - 1], max(starts)
    busy = sum(max(0, min(end, start + seconds) - max(begin, start)) for start in starts)
    share = f"{busy / (slots * (end - begin)):.1%}" if seconds and end > begin else "-"
    filled = f"{begin - min(starts):.1f} s"
    print(f"| {runner.__name__} | {slots} | {seconds} s | {filled} | {share} | {rate:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slots", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--row", type=int, choices=[1, 2, 3], help="run only this one")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print("| workers | slots | a trial | time to fill | slots busy | trials a second |")
    print("| --- | --- | --- | --- | --- | --- |")
    slots, seconds = arguments.slots, arguments.seconds
    rows = [
        (real, slots, seconds, slots * arguments.rounds),
        (simulated, 8 * slots, seconds, 8 * slots * arguments.rounds),
        (simulated, slots, 0, 3000),
    ]
    for row in [rows[arguments.row - 1]] if arguments.row else rows:
        measure(*row)


if __name__ == "__main__":
    main()
