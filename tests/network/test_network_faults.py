"""Nodes that see neither the project nor the sweep are killed, cut off and delayed."""

import json
import os
import signal
from contextlib import contextmanager

from freshsweep.storage.lookup import find_sweep
from tests.support.chaos_objective import lineage_in
from tests.support.chaos_witness import Witness
from tests.support.network import Network
from tests.support.waiting import until

PATIENT_RAY = {"RAY_health_check_failure_threshold": "1000000"}
HASTY_RAY = {"RAY_health_check_timeout_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}
# Else TCP may take as long to notice a healed link as the cut has lasted. Linux 6.15 has the key.
RETRY_OFTEN = """
cd /proc/sys/net/ipv4; [ -e tcp_rto_max_ms ] || exit 0
echo 2000 > tcp_rto_max_ms; echo 200 > tcp_retries2
"""


class WatchedSweep:
    """All its trials run at once, as the test orders them to."""

    def __init__(self, cli, network, witness_folder):
        self.witness, self.folder = Witness(witness_folder), cli.folder / "sweeps/s"
        self._cli, self._network = cli, network

    def start(self, trials):
        self.trials = range(trials)
        keys = self.witness.project(self._cli.folder, steps=2, seconds_a_file=0.02)
        self._cli.write("s.json", json.dumps(keys | {"trials": trials, "retries": 1}))
        with open(self._cli.folder / "stderr", "w") as stderr:
            self._driver = self._network.attach(self._cli).start("run", "s.json", stderr=stderr)

    def said(self):
        return (self._cli.folder / "stderr").read_text()

    def until(self, condition):
        until(lambda: condition() or self._driver.poll() is not None)
        assert self._driver.poll() is None, self.said()

    def order(self, host, *orders):
        for trial in self.trials:
            self.witness.order(host, trial, *orders)

    def until_each(self, event, host):
        self.until(lambda: all(self.witness.saw(event, host, trial) for trial in self.trials))

    def at_home(self):
        """Each trial's checkpoint."""
        return [lineage_in(self.folder / f"trials/{trial}") for trial in self.trials]

    def logs(self):
        return [(self.folder / f"trials/{trial}/log.txt").read_text() for trial in self.trials]

    def starts(self, host):
        return [self.witness.saw("start", host, trial)[-1]["lineage"] for trial in self.trials]

    def finish(self, clean):
        """How each trial's attempts ended, and where."""
        assert self._cli.finish(self._driver).returncode == 0, self.said()
        records = find_sweep(self.folder).read().records
        assert [record.outcome for record in records] == ["complete"] * len(self.trials)
        assert self.said().count(" complete after ") == len(self.trials)
        damage = self.witness.damage(self.folder, records)
        assert damage == dict.fromkeys(damage, 0)
        until(lambda: not any(host.sweep_processes() for host in clean), 60)
        until(lambda: not any(host.stores() for host in clean), 60)
        return [[(one.worker.node, one.end) for one in record.history] for record in records]


@contextmanager
def under_way(cli, tmp_path_factory, ray_env):
    """Two trials on node1 have a checkpoint at home. Whatever starts on node2 waits."""
    witness = tmp_path_factory.mktemp("witness")
    with Network(shared=[witness], ray_env=ray_env) as network:
        first, second = network.add(hides=[cli.folder]), network.add(hides=[cli.folder])
        for host in network.hosts:
            host.run("sh", "-c", RETRY_OFTEN)
        network.home.start_ray(cpus=0)
        sweep = WatchedSweep(cli, network, witness)
        sweep.start(trials=2)
        sweep.order(first, "go-on")
        sweep.order(second, "wait")
        first.start_ray(cpus=2)
        sweep.until(lambda: all(sweep.at_home()))
        yield sweep, network


def cut_off(sweep, node):
    """Behind the cut, trial 0 returns its result, and trial 1 saves and reports another step."""
    sweep.order(node, "go-on", "wait")
    sweep.until_each("wait", node)
    node.cut()
    reports = len(sweep.witness.saw("report", node, 1))
    sweep.witness.order(node, 0)
    sweep.witness.order(node, 1, "go-on")
    sweep.until(lambda: sweep.witness.saw("end", node, 0))
    sweep.until(lambda: len(sweep.witness.saw("report", node, 1)) > reports)


def has_checkpoints(host):
    return any("shard-0" in names for store in host.stores() for *_, names in os.walk(store))


def assert_it_comes_back_to_no_effect(sweep, first, second):
    sweep.until_each("wait", second)
    sweep.until(lambda: all(log.count(" started\n") == 2 for log in sweep.logs()))
    checkpoints, logs = sweep.at_home(), sweep.logs()
    assert all(checkpoints) and sweep.starts(second) == checkpoints
    late = first.sweep_processes()
    assert late and has_checkpoints(first)
    first.heal()
    sweep.until(lambda: not set(late) & set(first.sweep_processes()))
    sweep.until(lambda: not has_checkpoints(first))
    assert (sweep.at_home(), sweep.logs()) == (checkpoints, logs)
    assert " complete after " not in sweep.said()
    sweep.order(second)
    assert sweep.finish(clean=[first, second]) == [[("node1", "lost"), ("node2", "complete")]] * 2


def test_what_is_killed_within_a_save_goes_on_from_the_last_whole_checkpoint(cli, tmp_path_factory):
    with under_way(cli, tmp_path_factory, HASTY_RAY) as (sweep, network):
        first, second = network.nodes
        sweep.order(first, "go-on", "tear")
        sweep.until_each("tear", first)
        first.kill()
        second.start_ray(cpus=2)
        sweep.until_each("wait", second)
        checkpoints = sweep.at_home()
        assert all(checkpoints) and sweep.starts(second) == checkpoints

        # Now only a worker dies, before its first report, so its node can still send the folder.
        sweep.witness.order(second, 0, "go-on", "tear")
        [torn] = until(lambda: sweep.witness.saw("tear", second))
        os.kill(int(torn["attempt"].partition(":")[2]), signal.SIGKILL)
        sweep.until(lambda: len(sweep.witness.saw("start", second, 0)) == 2)
        assert sweep.starts(second) == checkpoints
        sweep.order(second)
        lost, complete = ("node1", "lost"), ("node2", "complete")
        attempts = [[lost, ("node2", "crashed"), complete], [lost, complete]]
        assert sweep.finish(clean=[second]) == attempts


def test_a_node_that_the_driver_gave_up_and_ray_did_not_is_ignored(cli, tmp_path_factory):
    with under_way(cli, tmp_path_factory, PATIENT_RAY) as (sweep, network):
        first, second = network.nodes
        cut_off(sweep, first)
        second.start_ray(cpus=2)
        assert_it_comes_back_to_no_effect(sweep, first, second)
        assert "It has not answered for 25s" in sweep.said() and first.has_ray()


def test_a_node_that_ray_gave_up_is_ignored_and_cleans_up_as_its_ray_ends(cli, tmp_path_factory):
    with under_way(cli, tmp_path_factory, HASTY_RAY) as (sweep, network):
        first, second = network.nodes
        cut_off(sweep, first)
        second.start_ray(cpus=2)
        network.until_ray_loses(first)
        assert_it_comes_back_to_no_effect(sweep, first, second)
        until(lambda: not first.has_ray())


def test_delay_and_a_brief_cut_cost_no_attempt(cli, cluster, shared_disk):
    sweep = WatchedSweep(cli, cluster, shared_disk / "delayed")
    for node in cluster.nodes:
        node.delay(50, jitter_ms=10)
    sweep.start(trials=2)
    for node in cluster.nodes:
        sweep.order(node, "wait")
    sweep.until_each("wait", None)
    for node in cluster.nodes:
        node.cut()
        sweep.order(node)
    sweep.until_each("report", None)
    for node in cluster.nodes:
        node.heal()
    assert [len(attempts) for attempts in sweep.finish(clean=cluster.nodes)] == [1, 1]
