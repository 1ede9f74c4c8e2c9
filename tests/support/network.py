"""Test hosts on one machine, joined by a bridge that has no way out.

    with Network(shared=[folder]) as network:
        network.home.start_ray(cpus=0)                  # The first is the head.
        network.add(hides=[folder]).start_ray(cpus=2)   # "node1", which cannot see the folder
        network.attach(cli)                             # From now on `cli` runs at home.

A host has its own network, mounts, name, /tmp and /dev/shm. Process ids are the machine's. The
bridge has a namespace of its own, so nothing is added to the network of the program that makes it.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.cluster import Cluster
from tests.support.family import find
from tests.support.waiting import until

_KINDS = ("--net", "--mount", "--uts", "--ipc")
# It keeps the namespaces, and empties them when its input closes: also if the tests are killed.
_HOLDER = """
echo ready; read _
for p in /proc/[0-9]*; do
    [ $p != /proc/$$ ] && [ $p/ns/net -ef /proc/$$/ns/net ] && kill -9 ${p#/proc/}
done
"""
# nsenter forgets the working folder. Its --wd would carry a hidden one inside.
_ENTER = """exec nsenter {} sh -c 'cd "$0" 2>/dev/null; exec "$@"' "$(pwd -P)" "$@" """
_PROGRAMS = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
_SOFTWARE = (Path(__file__).parents[2], sys.prefix, sys.base_prefix)
_BRIDGE = "bridge0"
_OF_A_SWEEP = re.compile(r"FreshsweepSupervisor|freshsweep\.(workers|trials)")
_UNTIL_LOST = """
import ray, sys, time
ray.init()
while any(node["Alive"] and node["NodeManagerAddress"] == sys.argv[1] for node in ray.nodes()):
    time.sleep(0.2)
"""


def is_allowed():
    """Whether this account may make namespaces."""
    return subprocess.run(["unshare", *_KINDS, "true"], capture_output=True).returncode == 0


class _Namespaces:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = ["unshare", *_KINDS, "--propagation", "private", "sh", "-c", _HOLDER]
        self._holder = subprocess.Popen(command, cwd="/", start_new_session=True, **pipes)
        if self._holder.stdout.readline() != b"ready\n":
            raise RuntimeError("unshare could not make a test host; that takes root")
        self.pid = self._holder.pid
        self._identity = os.readlink(f"/proc/{self.pid}/ns/net")
        self.prefix = ("sh", "-c", _ENTER.format(f"--target {self.pid} {' '.join(_KINDS)}"), "sh")
        """Put before a command, it runs that there, with the same process id and working folder."""

    def run(self, *command, env=None):
        """What it printed."""
        command = [*self.prefix, *map(str, command)]
        env = os.environ | {"PATH": _PROGRAMS} | (env or {})
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=180)
        if done.returncode:
            raise RuntimeError(f"{command[len(self.prefix) :]}: {done.stderr}")
        return done.stdout

    def ip(self, words):
        self.run("ip", *words.split())

    def processes(self):
        found = []
        for pid in set(psutil.pids()) - {self.pid}:
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{pid}/ns/net") == self._identity:
                    found.append(psutil.Process(pid))
        return found

    def kill(self):
        """Every process. The disk and the link stay, so that Ray can be started again."""

        def is_empty():
            for process in (found := self.processes()):
                with suppress(psutil.Error):
                    process.kill()
            return not found

        until(is_empty)

    def close(self):
        self.kill()
        self._holder.communicate(b"\n")


class Host(_Namespaces):
    def __init__(self, network, name, number):
        super().__init__()
        self.name, self.address = name, f"10.77.0.{number}"
        self._network, self._switch = network, network.switch
        self._number, self._port, self._bridge = number, f"port{number}", _BRIDGE
        self.ray = None
        self._is_cut = False
        self._delayer = ExitStack()

    def _connect(self):
        self._switch.ip(f"link add {self._port} up type veth peer name eth0 netns {self.pid}")
        self._plug()
        self.ip(f"address add {self.address}/24 dev eth0")
        self.ip("link set eth0 up")
        self.ip("link set lo up")
        self.run("hostname", self.name)
        with open(self._network.folder / "hosts", "a") as hosts:
            print(self.address, self.name, file=hosts)
        for name in ("hosts", "resolv.conf"):
            self.run("mount", "--bind", self._network.folder / name, f"/etc/{name}")

    def _hide(self, folder, but):
        """Behind an empty folder that can be written, as the same path on another disk can."""
        empty = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=self._network.folder))
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copymode(folder, empty)
        for kept in sorted(path for path in but if folder in path.parents):
            self.run("mount", "--mkdir", "--rbind", kept, empty / kept.relative_to(folder))
        self.run("mount", "--rbind", empty, folder)

    def _plug(self):
        master = "nomaster" if self._is_cut else f"master {self._bridge}"
        self._switch.ip(f"link set {self._port} {master}")

    def start_ray(self, cpus, gpus=0, env=None):
        """The first host to do so is the head. Its trials find the host's name in $NODE."""
        env = {"NODE": self.name, "TMPDIR": "/tmp"} | (env or {})
        self.ray = self._network.ray.add(cpus, gpus, env, host=self)
        return self

    def has_ray(self):
        """A raylet ends by itself on learning that the head has given it up."""
        return self.ray.poll() is None and bool(find(self.ray.pid, "raylet"))

    def sweep_processes(self):
        """Supervisors, templates, workers and their keepers."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] * bool(_OF_A_SWEEP.search(" ".join(process.cmdline())))
        return found

    def path(self, path):
        """Where this program finds what the host has at that path. Do not resolve it."""
        return Path(f"/proc/{self.pid}/root{path}")

    def stores(self):
        """The folders that runs keep on this host."""
        return sorted(self.path("/tmp").glob("freshsweep-*"))

    def received(self):
        """Bytes, since the host was made."""
        return int(self._counters()[0])

    def sent(self):
        return int(self._counters()[8])

    def _counters(self):
        return Path(f"/proc/{self.pid}/net/dev").read_text().partition("eth0:")[2].split()

    def cut(self):
        """Packets vanish in both directions, and neither side is told."""
        self._is_cut = True
        self._plug()

    def heal(self):
        self._is_cut = False
        self._plug()

    def delay(self, ms, jitter_ms=0):
        """Of each direction; 0 ends it. It uses VDE, since not every kernel has netem."""
        self._delayer.close()
        self._bridge = self._start_delayer(ms, jitter_ms) if ms else _BRIDGE
        self._plug()

    def _start_delayer(self, ms, jitter_ms):
        """port - bridge - near tap - hub - wirefilter - far tap - the network's bridge"""
        bridge, near, far = (f"{name}{self._number}" for name in ("slow", "near", "far"))
        self._switch.ip(f"link add {bridge} up type bridge")
        self._delayer.callback(self._switch.ip, f"link delete {bridge}")
        for tap, master in ((near, bridge), (far, _BRIDGE)):
            self._switch.ip(f"tuntap add {tap} mode tap")
            self._delayer.callback(self._switch.ip, f"link delete {tap}")
            self._switch.ip(f"link set {tap} up master {master}")
        hub = Path(tempfile.mkdtemp(prefix="hub-", dir=self._network.folder), "hub")
        for tap, command in (
            (near, ["vde_switch", "--hub", "--tap", near, "--sock", hub]),
            (far, ["wirefilter", "-v", f"{hub}:tap://{far}", "-d", f"{ms}+{jitter_ms}"]),
        ):
            # Each reads commands, and ends when its input does.
            with open(self._network.folder / "vde.log", "ab") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
                process = subprocess.Popen([*self._switch.prefix, *command], **pipes)
            self._delayer.enter_context(process)
            self._delayer.callback(process.kill)
            until(lambda tap=tap: "LOWER_UP" in self._switch.run("ip", "link", "show", tap), 30)
            until((hub / "ctl").exists, 30)
        return bridge

    def close(self):
        self._delayer.close()
        super().close()


class Network:
    """Every host sees the `shared` folders, this repository, Python, and all outside /tmp.

    `home` is the driver's host, and sees what this program sees. `ray_env` is for every Ray node.
    """

    def __init__(self, shared=(), ray_env=None):
        self._shared = {Path(path).resolve() for path in (*_SOFTWARE, *shared)}
        self.hosts = []
        with ExitStack() as self._stack:
            self.folder = Path(tempfile.mkdtemp(prefix="fsw-network-", dir="/tmp"))
            self._stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            (self.folder / "hosts").write_text("127.0.0.1 localhost\n")
            (self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
            self.switch = _Namespaces()
            self._stack.callback(self.switch.close)
            self.switch.ip(f"link add {_BRIDGE} up type bridge")
            self.home = self._new_host("home")
            self.ray = self._stack.enter_context(Cluster(ray_env))
            self._stack = self._stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @property
    def nodes(self):
        return self.hosts[1:]

    def _new_host(self, name):
        host = Host(self, name, len(self.hosts) + 1)
        self._stack.callback(host.close)
        self.hosts.append(host)
        host._connect()
        return host

    def add(self, hides=(), sees=(), name=None):
        """A host to which the folders in `hides` are empty, but for those in `sees` below them."""
        host = self._new_host(name or f"node{len(self.hosts)}")
        kept = self._shared | {Path(path).resolve() for path in sees}
        # /tmp is last, since the empty folders are in it.
        for folder in [*(Path(path).resolve() for path in hides), Path("/tmp")]:
            host._hide(folder, but=kept)
        host.run("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
        return host

    def until_ray_loses(self, host):
        self.home.run(sys.executable, "-c", _UNTIL_LOST, host.address, env=self.ray.client_env)

    def attach(self, cli):
        """From now on its commands run at home, and its sweeps on this network's Ray."""
        cli.prefix = self.home.prefix
        cli.env |= self.ray.client_env
        return cli
