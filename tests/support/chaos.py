"""Kills the processes of a running sweep at random, and counts the damage."""

import json
import os
import random
import re
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress

import psutil

from freshsweep.storage.lookup import find_sweep
from tests.support.family import ROLES, find

OBJECTIVE = """
import json, time
import torch
import freshsweep

def objective(trial):
    x, y = trial.params["x"], trial.suggest_float("y", 0, 1)
    with open(freshsweep.trial_dir() / "seen", "a") as seen:
        seen.write(json.dumps([x, y, torch.rand(1).item()]) + "\\n")
    for step in range(3):
        time.sleep(0.2 * x)
        trial.report(x, step)
        trial.should_prune()
    return x + y
"""
_MIX = (*ROLES, "worker", "worker", "worker")
_MARK = "FRESHSWEEP_CHAOS"
_SHOWN = re.compile(r"trial (\d+) complete .*?\| value (\S+)")


class Chaos:
    def __init__(self, folder, storage, seed):
        self.killed = Counter()
        self.slowest_cleanup_s = 0.0
        self._folder = folder
        self._random = random.Random(seed)
        self._env = os.environ | {_MARK: uuid.uuid4().hex}
        self._driver = None
        self._left = 0
        (folder / "train.py").write_text(OBJECTIVE)
        config = {
            "objective": "train.py:objective",
            "space": {"x": {"low": 0.0, "high": 1.0}},
            "sampler": "random",
            "pruner": "none",
            "storage": storage,
            "seed": seed,
            "parallel": 3,
            "gpus": 0,
            "retries": 1000,
        }
        (folder / "chaos.json").write_text(json.dumps(config))

    def run(self, kills):
        """What went wrong; every figure should be 0."""
        victims = [_MIX[index % len(_MIX)] for index in range(kills)]
        self._random.shuffle(victims)
        for kind in victims:
            self._kill_one(kind)
        self._kill_driver()
        self.trials = len(self._records()) + 5
        self._start(self.trials)
        self._driver.wait()
        return self._damage()

    def _kill_one(self, kind):
        # Some kills land while the sweep starts up, and most while trials run.
        anytime = self._random.random() < 0.3
        self._until(kind if anytime else "worker")
        time.sleep(self._random.uniform(0, 3 if anytime else 1.5))
        if kind == "driver":
            self._kill_driver()
        else:
            victim = self._random.choice(self._until(kind))
            with suppress(psutil.NoSuchProcess):
                victim.kill()
                psutil.wait_procs([victim], 0.5)
        self.killed[kind] += 1

    def _until(self, kind):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            if self._driver is None or self._driver.poll() is not None:
                self._start(1_000_000)
            with suppress(psutil.Error):
                if found := find(self._driver.pid, kind):
                    return found
            time.sleep(0.1)
        raise RuntimeError(f"no {kind} appeared:\n{(self._folder / 'stderr').read_text()[-2000:]}")

    def _start(self, trials):
        command = [sys.executable, "-m", "freshsweep", "run", "chaos.json", f"trials={trials}"]
        with open(self._folder / "stderr", "a") as stderr:
            self._driver = subprocess.Popen(
                command, cwd=self._folder, env=self._env, stdout=stderr, stderr=stderr
            )

    def _kill_driver(self):
        self._driver.kill()
        self._driver.wait()
        killed = time.monotonic()
        while self._processes() and time.monotonic() < killed + 5:
            time.sleep(0.05)
        self.slowest_cleanup_s = max(self.slowest_cleanup_s, time.monotonic() - killed)
        self._left += len(self._processes())

    def _processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.environ().get(_MARK) == self._env[_MARK])
        return found

    def _records(self):
        return find_sweep(self._folder / "sweeps" / "chaos").read().records

    def _damage(self):
        records = self._records()
        shown = _SHOWN.findall((self._folder / "stderr").read_text())
        values = {r.number: r.values[0] for r in records if r.outcome == "complete"}
        unstored = sum(abs(values.get(int(n), -1) - float(value)) > 1e-4 for n, value in shown)
        changed = 0
        for record in records:
            seen = self._folder / "sweeps" / "chaos" / "trials" / str(record.number) / "seen"
            draws = {*seen.read_text().splitlines()} if seen.exists() else set()
            changed += [json.loads(draw)[:2] for draw in draws] != [[*record.params.values()]]
        return {
            "lost": self.trials - len(values) + unstored,
            "duplicated": len(shown)
            - len(dict(shown))
            + len(records)
            - len({record.params.get("x") for record in records}),
            "changed between attempts": changed,
            "stuck": sum(record.outcome is None for record in records),
            "processes left": self._left + len(self._processes()),
        }
