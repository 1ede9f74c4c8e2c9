"""A real Slurm on the hosts of a `Network`: the controller at home, and a slurmd on each node."""

import getpass
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.waiting import until

# Without cgroups, which belong to the machine. A requeued job waits for cred_expire seconds.
_CONFIG = """
ClusterName=test
SlurmctldHost=home
SlurmUser={user}
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={nodes} CPUs=16 RealMemory=131072
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    """Every host must see `folder`."""

    def __init__(self, network, folder):
        self._network, self._folder = network, folder
        nodes = ",".join(node.name for node in network.nodes)
        config = _CONFIG.format(folder=folder, nodes=nodes, user=getpass.getuser())
        (folder / "slurm.conf").write_text(config)
        (folder / "munge.key").write_bytes(os.urandom(64))
        # With this file and address, a Ray head asks no metadata service and posts no report.
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.env = os.environ | {
            "HOME": str(folder),
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "TMPDIR": "/tmp",
        }

    def __enter__(self):
        home, folder = self._network.home, self._folder
        files = {"key-file": "munge.key", "socket": "munge", "pid-file": "pid", "seed-file": "seed"}
        with ExitStack() as self._stack:
            options = [f"--{option}={folder / name}" for option, name in files.items()]
            self._start(home, "munged", "--foreground", "--force", *options)
            until((folder / "munge").exists, 30)
            self._start(home, "slurmctld", "-D")
            for node in self._network.nodes:
                self._start(node, "slurmd", "-D")
            until(lambda: self.run("sinfo", "--noheader", "--format=%t") == "idle", 60)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _start(self, host, *command):
        with open(self._folder / f"{host.name}-{command[0]}.log", "wb") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            daemon = subprocess.Popen([*host.prefix, *command], env=self.env, **pipes)
        self._stack.enter_context(daemon)
        self._stack.callback(daemon.kill)

    def run(self, *command, cwd=None):
        """What it printed."""
        command = [*self._network.home.prefix, *map(str, command)]
        return subprocess.check_output(command, env=self.env, cwd=cwd, text=True).strip()

    def job(self, number):
        """As `scontrol show job` gives it."""
        words = self.run("scontrol", "--oneliner", "show", "job", number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)
