"""A simulated sweep that gets requests through its database, as from another program."""

import optuna

import freshsweep
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.inbox import Timer
from freshsweep.orchestrator.opening import open_config
from freshsweep.storage.lookup import find_sweep
from freshsweep.storage.requests import SweepRequest, post, requests_of
from tests.support.simulation import Simulation


class Steered(Simulation):
    """`script` maps a trial's number to requests. The clock stands until they have been taken."""

    forgives = True

    def __init__(self, objective, folder, script=(), **options):
        super().__init__(objective, **options)
        self.folder, self._script = folder, dict(script)

    def sweep_with(self, work=launch.run_config, **keys):
        keys = {"seed": 0, "sampler": "random", "halt_after": 0} | keys
        config = freshsweep.Config(objective="a:b", dir=self.folder, **keys)
        with open_config(config, self) as self.held:
            work(self.held, config, self, "freshsweep run a.yaml")
            self.sweep = self.held.sweep(alive=False)
        return self.sweep.records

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
