"""The real driver, with supervisors whose trials are formulas and whose clock is imaginary.

An objective gives a `Job`, or a value. It is run again from its start after every suggestion.
"""

import math
import pickle
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import freshsweep
from freshsweep.config import Settings
from freshsweep.model.record import Memory
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.opening import open_config, open_study
from freshsweep.orchestrator.pool.interface import Arrived, News
from freshsweep.orchestrator.work import Work, carry_out
from freshsweep.wire import calls
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.messages import Call, Ended, Imported, Pulse, Reply, Retime, Stop, Task

GIB = 1 << 30
CONTEXT, HOST_START = GIB // 2, GIB // 4


@dataclass
class Job:
    value: float = 0.0
    gpu: float = 0
    host: float = 0
    seconds: float = 1.0


OOM = Job()
"""For an objective to return in place of raising torch's error, with nothing measured."""


class _Asks(Exception):
    pass


@dataclass
class _Trial:
    supervisor: int
    task: Task
    params: dict
    began: float
    asking: object = None
    job: Job | None = None
    ends: float = 0.0
    number: int = field(init=False)

    def __post_init__(self):
        self.number = self.task.key[0]

    def suggest_float(self, name, low, high, **options):
        return self._given(name, FloatDistribution(low, high, **options))

    def suggest_int(self, name, low, high, **options):
        return self._given(name, IntDistribution(low, high, **options))

    def suggest_categorical(self, name, choices):
        return self._given(name, CategoricalDistribution(choices))

    def skip(self, reason):
        raise _Asks(calls.SkipTrial(reason))

    def _given(self, name, distribution):
        if name not in self.params:
            raise _Asks(calls.Suggest(name, distribution))
        return self.params[name]


class Simulation(Observer):
    """A pool of one node, and the sweep's observer. `cards` are sizes; None is one without any."""

    is_cluster = True
    forgives = False
    """Whether an exception in the objective is the trial's error, and not the test's."""

    def __init__(self, objective, cards=(), host=1000 * GIB, slots=1):
        self.objective, self.cards, self.host, self.slots = objective, cards, host, slots
        self.now, self.most_at_once, self.lost_to_neighbours = 0.0, 0, 0
        self.waits, self.said = {}, []
        self._trials, self._news = {}, []

    def optimize(self, study, trials, **keys):
        goal = Goal(trials, keys.get("timeout"))
        with (
            tempfile.TemporaryDirectory() as folder,
            open_study(study, Path(folder), self, 0) as run,
        ):
            carry_out(Work("a:b", Settings(**keys), Path(folder), goal), run, self)
        return freshsweep.records(study)

    def run(self, folder, **keys):
        config = freshsweep.Config(objective="a:b", dir=folder, **{"seed": 0} | keys)
        with open_config(config, self) as run:
            launch.run_config(run, config, self)
            self.sweep = run.sweep(alive=False)
        return self.sweep.records

    def note(self, text):
        self.said.append(text)

    remark = note

    def start(self, plan):
        for index, size in enumerate(self.cards or [None]):
            arrived = Arrived("node", (str(index),) * bool(self.cards), self.slots)
            pulse = Pulse(gpu_room_bytes=size, host_free_bytes=self.host)
            self._news += [News(index, event) for event in (arrived, pulse, Imported({}))]

    def want(self, units):
        pass

    def reshape(self, plan):
        self.plan = plan

    def dismiss(self, supervisor, shun=None):
        pass

    def close(self):
        pass

    def send(self, supervisor, order):
        if isinstance(order, Retime):
            self.limit_s = order.limit_s
            return
        if isinstance(order, Stop):
            return order.key in self._trials and self._end(self._trials[order.key], order.result)
        if isinstance(order, Task):
            params = dict(pickle.loads(order.trial).params)
            self._trials[order.key] = _Trial(supervisor, order, params, self.now)
        elif isinstance(order, Reply):
            trial, (value, error) = self._trials[order.key], pickle.loads(order.payload)
            if error:
                assert isinstance(error, optuna.TrialPruned), error
                return self._end(trial, Result("pruned"))
            trial.params[trial.asking.name] = value
        self._advance(self._trials[order.key])

    def wait(self):
        working = [trial for trial in self._trials.values() if trial.job]
        assert self._news or working or not self._trials, "every trial waits for another"
        if working and not self._news:
            trial = min(working, key=lambda trial: trial.ends)
            self.now = trial.ends
            self._end(trial, Result("complete", (trial.job.value,)), trial.job)
        news, self._news = self._news, []
        return news

    def _advance(self, trial):
        try:
            job = self.objective(trial)
        except _Asks as asks:
            [trial.asking] = asks.args
            call = Call(trial.task.key, 0, 0, pickle.dumps(trial.asking), True)
            return self._news.append(News(trial.supervisor, call))
        except Exception as error:
            if not self.forgives:
                raise
            return self._end(trial, Result("error", failure=Failure("Error", str(error))))
        if job is OOM:
            return self._end(trial, _oom("gpu", "CUDA out of memory."))
        job = job if isinstance(job, Job) else Job(job)
        working = [one for one in self._trials.values() if one.job]
        beside = sum(one.job.gpu + CONTEXT for one in working if one.supervisor == trial.supervisor)
        card = self.cards[trial.supervisor] if self.cards else None
        on_host = [one.host + one.gpu * (card is None) for one in (job, *(w.job for w in working))]
        if card and job.gpu + CONTEXT + beside > card:
            self.lost_to_neighbours += job.gpu + CONTEXT <= card
            words = f"CUDA out of memory. Tried to allocate {int(job.gpu) // 8} bytes."
            reached = Job(gpu=max(card - CONTEXT - beside - job.gpu / 16, 0))
            return self._end(trial, _oom("gpu", words), reached, shared=bool(beside))
        if sum(on_host) > self.host:
            self.lost_to_neighbours += on_host[0] <= self.host
            return self._end(trial, _oom("host", "killed"), Job(host=self.host - sum(on_host[1:])))
        trial.job, trial.ends = job, self.now + job.seconds
        self.waits[trial.number] = self.now - trial.began
        self.most_at_once = max(self.most_at_once, len(working) + 1)

    def _end(self, trial, result, job=OOM, shared=False):
        del self._trials[trial.task.key]
        gpu = int(job.gpu) if self.cards and job.gpu else None
        memory = Memory(
            host_start_bytes=HOST_START,
            host_peak_bytes=HOST_START + int(job.host),
            gpu_peak_allocated_bytes=gpu,
            gpu_peak_reserved_bytes=gpu,
            gpu_peak_process_bytes=gpu and gpu + CONTEXT,
        )
        result = result.measuring(memory=memory, duration_s=job.seconds)
        self._news.append(News(trial.supervisor, Ended(trial.task.key, result, shared)))


def _oom(memory, message):
    return Result("oom", failure=Failure("OutOfMemoryError", message), exhausted=memory)


def transformer(trial):
    """A formula near the peaks of a real one, in which larger is better."""
    batch = trial.suggest_int("batch", 4, 256, log=True)
    length = trial.suggest_categorical("length", [64, 128, 256, 512])
    width = 64 * trial.suggest_int("heads", 2, 16, log=True)
    layers = trial.suggest_int("layers", 2, 12)
    lr = trial.suggest_float("lr", 1e-5, 1e-2, log=True)
    peak = layers * (200 * width**2 + 45 * batch * length * width) + (64 << 20)
    loss = 40 * (layers * width**2) ** -0.2 + 5 * (batch * length) ** -0.25
    return Job(loss + 0.02 * (math.log10(lr) + 3) ** 2, gpu=peak)
