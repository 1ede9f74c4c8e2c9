"""A real Ray cluster, with token authentication and declared GPUs.

Each node is a process tree of its own, so that it can be killed whole. The nodes are all on
loopback, or all on the hosts of a `Network`.
"""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from freshsweep.orchestrator.pool.ray import embedded

_NODE = """
import json, os, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
from freshsweep.system.processes import adopt_orphans

adopt_orphans()
options = json.loads(sys.argv[1])
params = RayParams(object_store_memory=80 << 20, include_dashboard=False, resources={"TPU": 0},
                   min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0, **options)
node = Node(params, head="gcs_server_port" in options)
print("ready", flush=True)
while True:
    os.wait()  # As init does. Ray's workers take a raylet that is a zombie to be alive.
"""


class Cluster:
    def __init__(self, env=None):
        self._scratch = embedded.make_scratch()
        self._variables = embedded.variables(self._scratch) | {
            "RAY_health_check_failure_threshold": "5",
            "RAY_health_check_period_ms": "1000",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_enable_worker_prestart": "0",
        }
        self._variables |= env or {}
        self.nodes = []
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{self._port}"

    @property
    def client_env(self):
        """What a driver needs to join."""
        names = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
        return {name: self._variables[name] for name in names} | {"RAY_ADDRESS": self.address}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for node in self.nodes:
            self.kill(node)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def add(self, cpus, gpus=0, env=None, host=None, prefix=()):
        """The first node is the head."""
        ip, prefix = (host.address, host.prefix) if host else ("127.0.0.1", prefix)
        if host:
            self._variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
            if not host.path(self._scratch).exists():
                # It has the file that keeps Ray from asking the cloud metadata services.
                host.path(self._scratch).mkdir()
                for file in Path(self._scratch).glob("*.yaml"):
                    shutil.copy(file, host.path(file))
        if not self.nodes:
            self.address = f"{ip}:{self._port}"
        where = {"gcs_address": self.address} if self.nodes else {"gcs_server_port": self._port}
        options = {"num_cpus": cpus, "num_gpus": gpus, "node_ip_address": ip, **where}
        variables = self._variables | (env or {})
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        with open(Path(self._scratch, "nodes.log"), "ab") as log:
            command = [*prefix, sys.executable, "-c", _NODE, json.dumps(options)]
            pipes = {"stdout": subprocess.PIPE, "stderr": log}
            node = subprocess.Popen(command, cwd=self._scratch, env=variables, **pipes)
        self.nodes.append(node)
        with node.stdout:
            if node.stdout.readline() != b"ready\n":
                raise RuntimeError(Path(self._scratch, "nodes.log").read_text())
        return node

    def kill(self, node):
        if node.poll() is None:
            for process in [*psutil.Process(node.pid).children(recursive=True), node]:
                with suppress(psutil.Error):
                    process.kill()
            node.wait()
