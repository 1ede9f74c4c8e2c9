"""A large checkpoint between a node and a driver that share no files. It needs root.

    python -m benchmarks.transfers [--gib 2] [--seconds 60]

The peer is the same file through a bare TCP connection between the same two hosts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from freshsweep.model.units import format_bytes
from freshsweep.storage.lookup import find_sweep
from tests.support.network import Network

OBJECTIVES = """
import hashlib, os, time
import freshsweep

def save(size):
    block, digest = os.urandom(1 << 20), hashlib.sha256()
    with open(freshsweep.trial_dir() / "model", "wb") as file:
        for _ in range(size >> 20):
            file.write(block)
            digest.update(block)
    return digest.hexdigest()

def large(trial):
    if trial.number == 1:  # It asks the driver all the time, through the same supervisor.
        waits = []
        while trial.study.trials[0].state.name == "RUNNING":
            began = time.time()
            trial.should_prune()
            waits.append([began, time.time() - began])
            time.sleep(0.02)
        trial.set_user_attr("waits", waits)
    elif freshsweep.attempt() == 1:
        time.sleep(5)
        trial.set_user_attr("hash", save(int(os.environ["SIZE"])))
        trial.set_user_attr("died", time.time())
        os._exit(1)
    else:
        with open(freshsweep.trial_dir() / "model", "rb") as file:
            assert hashlib.file_digest(file, "sha256").hexdigest() == trial.user_attrs["hash"]
    return 0.0

def steady(trial):
    began, held = time.monotonic(), []
    while time.monotonic() < began + float(os.environ["SECONDS"]):
        time.sleep(0.25)
        if size := trial.suggest_int("size", 0, 1 << 40):
            save(size)
        before = time.monotonic()
        freshsweep.report(0.0)
        held.append(time.monotonic() - before)
    return sum(held) / (time.monotonic() - began)
"""
RECEIVE = """
import os, shutil, socket, sys
with socket.create_server(("", 7000)) as server, open(sys.argv[1], "wb") as file:
    print(flush=True)
    shutil.copyfileobj(server.accept()[0].makefile("rb"), file, 1 << 20)
    os.fsync(file)
"""
SEND = """
import os, socket, sys, tempfile, time
with tempfile.TemporaryFile() as file:
    file.writelines([os.urandom(1 << 20)] * (int(sys.argv[2]) >> 20))
    file.seek(0)
    print(time.time())
    socket.create_connection((sys.argv[1], 7000)).sendfile(file)
"""


def bare_copy(network, folder, size):
    command = [*network.home.prefix, sys.executable, "-c", RECEIVE, folder / "bare"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as receiver:
        receiver.stdout.readline()
        began = network.nodes[0].run(sys.executable, "-c", SEND, network.home.address, size)
    seconds = time.time() - float(began)
    (folder / "bare").unlink()
    return seconds


def sweep(network, folder, name, watch, env, *keys):
    """Its records. `watch` is called while it runs."""
    command = [sys.executable, "-m", "freshsweep", "run", f"train.py:{name}", "pruner=none", *keys]
    env = os.environ | network.ray.client_env | env
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*network.home.prefix, *command], cwd=folder, env=env, **quiet) as driver:
        while driver.poll() is None:
            watch()
            time.sleep(0.1)
    records = find_sweep(folder / "sweeps" / name).read().records
    assert [record.outcome for record in records] == ["complete"] * len(records), records
    return records


def large(network, folder, size):
    samples = []

    def watch():
        sizes = {}
        for host in network.hosts:
            for process in host.processes():
                with suppress(psutil.Error):
                    sizes[host.name, process.pid] = process.memory_info().rss
        samples.append((time.time(), sizes))

    keys = "trials=2", "parallel=2"
    saver, asker = sweep(network, folder, "large", watch, {"SIZE": str(size)}, *keys)
    died, (first, second) = saver.user_attrs["died"], saver.history
    before = next(sizes for when, sizes in reversed(samples) if when < died)
    during = [sizes for when, sizes in samples if died <= when <= second.ended]
    peer_s, home_s = bare_copy(network, folder, size), first.ended - died
    out_s = second.ended - second.started - saver.duration_s
    print(f"{format_bytes(size)} through a bare connection: {peer_s:.1f} s")
    print(
        f"  home {home_s:.1f} s ({home_s / peer_s:.1f}x), out {out_s:.1f} s ({out_s / peer_s:.1f}x)"
    )
    for host in network.hosts:
        own = [key for key in before if key[0] == host.name]
        grown = max(
            sum(sizes.get(key, before[key]) - before[key] for key in own) for sizes in during
        )
        print(f"  the processes of {host.name} grew by {format_bytes(max(grown, 0))} in all")
    for name, (start, end) in {"before": (0, died), "meanwhile": (died, second.ended)}.items():
        waits = [1000 * wait for when, wait in asker.user_attrs["waits"] if start <= when < end]
        median = statistics.median(waits)
        print(f"  another trial's call {name}: median {median:.0f} ms, longest {max(waits):.0f} ms")


def steady(network, folder, size, seconds):
    versions, model = set(), folder / "sweeps/steady/trials/0/model"

    def watch():
        with suppress(OSError):
            versions.add(model.stat().st_mtime_ns)

    keys = "trials=1", f"enqueue={json.dumps([{'size': size}])}"
    (record,) = sweep(network, folder, "steady", watch, {"SECONDS": str(seconds)}, *keys)
    (folder / "sweeps/steady").rename(folder / f"sweeps/steady-{size}")
    print(
        f"{format_bytes(size)} saved before each of {len(record.reports)} reports:"
        f" {len(versions)} came home, and reports took {record.values[0]:.1%} of the trial's time"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gib", type=float, default=2)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Network() as network:
        (folder := Path(name)).joinpath("train.py").write_text(OBJECTIVES)
        network.home.start_ray(cpus=0)
        network.add(hides=[folder]).start_ray(cpus=2)
        large(network, folder, int(arguments.gib * 1024) << 20)
        for size in (0, 1 << 20, 64 << 20):
            steady(network, folder, size, arguments.seconds)


if __name__ == "__main__":
    main()
