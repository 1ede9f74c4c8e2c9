"""A simulated sweep that gets requests through its database, as from another program."""

from functools import partial

import optuna

import freshsweep
from freshsweep.config import Settings
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.inbox import Timer
from freshsweep.orchestrator.opening import open_config, open_study
from freshsweep.orchestrator.work import Work, carry_out
from freshsweep.storage.lookup import find_sweep
from freshsweep.storage.notices.requests import SweepRequest, post, requests_of
from tests.support.simulation import Simulation

RUN = partial(launch.run_config, resume_command="freshsweep run a.yaml")


class Steered(Simulation):
    """`script` maps a trial's number to requests. The clock stands until they have been taken."""

    forgives = True

    def __init__(self, objective, folder, script=(), **options):
        super().__init__(objective, **options)
        self.folder, self._script = folder, dict(script)

    def sweep_with(self, work=RUN, **keys):
        keys = {"seed": 0, "sampler": "random", "halt_after": 0} | keys
        config = freshsweep.Config(objective="a:b", dir=self.folder, **keys)
        with open_config(config, self) as self.held:
            work(self.held, config, self)
            self.sweep = self.held.sweep(alive=False)
        return self.sweep.records

    def optimize_with(self, sampler, trials):
        storage = f"sqlite:///{self.folder}/study.db"
        study = optuna.create_study(
            storage=storage, sampler=sampler, study_name="s", load_if_exists=True
        )
        with open_study(study, self.folder, self, 0) as self.held:
            work = Work("a:b", Settings(), self.folder, Goal(trials))
            carry_out(work, self.held, self)
        return freshsweep.records(study)

    def wait(self):
        running = [one.number for one in self._trials.values() if one.job]
        if (number := next((one for one in running if one in self._script), None)) is None:
            return super().wait()
        for request in self._script.pop(number):
            started = self.held.mirror.held.driver.started
            leave(self.folder, **{"driver_started": started} | request)
        self.held.inbox._due[Timer.TAKE_REQUESTS] = 0
        return []


def leave(folder, **fields):
    post(find_sweep(folder).study, SweepRequest(**fields))


def answers(folder):
    return [one.answer for one in requests_of(find_sweep(folder).study).values()]


def plain_study(folder):
    stored = find_sweep(folder)
    return optuna.load_study(study_name=stored.study.study_name, storage=stored.url)
