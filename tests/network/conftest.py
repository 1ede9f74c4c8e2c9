"""These tests run on hosts with networks and disks of their own; see tests/support/network.py."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.network import Network, is_allowed


@pytest.fixture(scope="session", autouse=True)
def _privilege():
    if not is_allowed():
        pytest.skip("needs the privilege to make network and mount namespaces")


@pytest.fixture
def network(tmp_path_factory):
    """Only `home` so far, and no Ray. Its hosts see the tests' folders, unless they hide them."""
    with Network(shared=[tmp_path_factory.getbasetemp()]) as network:
        yield network


@pytest.fixture(scope="session")
def shared_disk(tmp_path_factory):
    """The one folder that the nodes of `cluster` see: for gates, or a project that they share."""
    return tmp_path_factory.mktemp("disk")


@pytest.fixture(scope="session")
def standing_cluster(tmp_path_factory, shared_disk):
    """For a module's own fixtures, which `attach` a `shared_cli` to it."""
    with Network(shared=[shared_disk]) as network:
        network.home.start_ray(cpus=0)
        nodes = [network.add(hides=[tmp_path_factory.getbasetemp()]) for _ in range(2)]
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda node: node.start_ray(cpus=2, gpus=2), nodes))
        yield network


@pytest.fixture
def cluster(standing_cluster, cli):
    """`cli` runs at home, beside a head that takes no trials.

    node1 and node2 have 2 CPUs and 2 declared GPUs each, and see no test's folder. All tests share
    them, so one that kills a node starts its Ray again, or uses `network`.
    """
    standing_cluster.attach(cli)
    yield standing_cluster
    for node in standing_cluster.nodes:
        node.delay(0)
        node.heal()
