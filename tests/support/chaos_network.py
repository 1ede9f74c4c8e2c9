"""Chaos on a cluster whose nodes see neither the project nor the sweep's folder."""

import os
import time

from tests.support.chaos import Chaos
from tests.support.chaos_witness import Witness
from tests.support.family import find

NODES, _CPUS = 3, 2
RAY_ENV = {"RAY_health_check_period_ms": "3000", "RAY_health_check_failure_threshold": "10"}
"""With twice Ray's usual patience, so that it outlasts some cuts that the driver does not."""
_CUTS_S = {"blink": (0.2, 10), "cut": (26, 40)}  # The driver gives a supervisor up after 25 s.


class NetworkChaos(Chaos):
    _grace_s = 60

    def __init__(self, folder, database, seed, network, witness_folder):
        self._network, self._witness = network, Witness(witness_folder)
        network.home.start_ray(cpus=0)
        for _ in range(NODES):
            network.add(hides=[folder]).start_ray(_CPUS)
        super().__init__(folder, database, seed)
        self._prefix = network.home.prefix
        self._env |= network.ray.client_env

    def _write_project(self):
        keys = self._witness.project(self._folder, steps=10, seconds_a_file=0.1)
        return keys | {"parallel": NODES * _CPUS}

    def summary(self):
        resumed = sum(bool(start["lineage"]) for start in self._witness.saw("start"))
        return (
            f"{self.trials} trials, {resumed} attempts from a checkpoint,"
            f" {len(self._witness.torn_first_saves())} first saves torn by a crash"
        )

    def run(self, faults):
        return super().run([*faults, ("rest", "node")])

    def _victims(self, role):
        if role == "driver":
            return super()._victims(role)
        nodes = self._network.nodes
        if role == "node":
            return self._until(lambda: [node for node in nodes if find(node.ray.pid, "worker")])
        return self._until(lambda: [one for node in nodes for one in find(node.ray.pid, role)])

    def _inflict(self, what, whom, victim):
        if whom != "node":
            super()._inflict(what, whom, victim)
            return
        self._write(f"  that is {victim.name}")
        if what == "rest":
            self._rest()
        elif what == "delay":  # It lasts, so that later faults meet it.
            ms = self._random.choice([0, 5, 20, 100])
            victim.delay(ms, jitter_ms=ms // 5)
        elif what == "kill":
            victim.kill()
        else:
            victim.cut()
            if what == "unplug":  # Nobody hears its connections close.
                victim.kill()
            if what == "exile":
                self._network.until_ray_loses(victim)
            else:
                time.sleep(self._random.uniform(*_CUTS_S.get(what, (0.2, 30))))
            victim.heal()

    def _rest(self):
        """A node that was killed whole can only clean up once it is used again."""
        for node in self._network.nodes:
            node.delay(0)
        for node in self._network.nodes:
            ends = len(self._witness.saw("end", node)) + _CPUS
            self._until(lambda node=node, ends=ends: len(self._witness.saw("end", node)) > ends)

    def _until(self, condition):
        return super()._until(lambda: self._restart_fallen_nodes() or condition())

    def _restart_fallen_nodes(self):
        """As a service manager would. The run's processes must first have ended by themselves."""
        for node in (node for node in self._network.nodes if not node.has_ray()):
            self._left += len(self._outlasting(node.sweep_processes))
            self._write(f"  starting Ray again on {node.name}")
            node.kill()
            node.start_ray(_CPUS)

    def _processes(self):
        on_nodes = [one for node in self._network.nodes for one in node.sweep_processes()]
        return [*{*super()._processes(), *on_nodes}]

    def _damage_to_files(self, records):
        def stores():
            return [store for node in self._network.nodes for store in node.stores()]

        left = self._outlasting(stores)
        for store in left:
            self._write(f"left: {store.name} with {os.listdir(store)}")
        return self._witness.damage(self._sweep, records) | {"folders left on nodes": len(left)}
