"""Real sweeps from a config, without the cost of Ray."""

from freshsweep.model.sweep import Observer
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.opening import open_config
from freshsweep.orchestrator.pool.local import LocalPool


def run_locally(config):
    with open_config(config, Observer()) as held:
        launch.run_config(held, config, LocalPool(config))
        return held.sweep(alive=False).records
