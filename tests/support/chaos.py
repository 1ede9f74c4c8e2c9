"""Does harm to a running sweep at random moments, and counts the damage."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil

from freshsweep.storage.lookup import find_sweep
from tests.support.family import find

OBJECTIVE = """
import json, time
import torch
import freshsweep

def objective(trial):
    x, y = trial.params["x"], trial.suggest_float("y", 0, 1)
    with open(freshsweep.trial_dir() / "seen", "a") as seen:
        seen.write(json.dumps([x, y, torch.rand(1).item()]) + "\\n")
    for step in range(3):
        time.sleep(0.3 * x)
        trial.report(x, step)
        trial.should_prune()
    return x + y
"""
_PATIENCE_S = 180
_MARK = "FRESHSWEEP_CHAOS"
_SHOWN = re.compile(r"trial (\d+) complete .*?\| value (\S+)")


class Chaos:
    _grace_s = 5
    """For the processes of a driver that has gone."""

    def __init__(self, folder, database, seed):
        self.stalls = [(0.0, "nothing")]
        self.slowest_cleanup_s = 0.0
        self._folder, self._database = folder, database
        self._sweep, self._prefix = folder / "sweeps" / "chaos", ()
        self._random = random.Random(seed)
        self._env = os.environ | {_MARK: uuid.uuid4().hex}
        self._driver = None
        self._left = 0
        config = self._write_project() | {"storage": database.url, "seed": seed, "retries": 1000}
        (folder / "chaos.json").write_text(json.dumps(config))

    def _write_project(self):
        (self._folder / "train.py").write_text(OBJECTIVE)
        return {
            "objective": "train.py:objective",
            "space": {"x": {"low": 0.0, "high": 1.0}},
            "sampler": "random",
            "pruner": "none",
            "parallel": 3,
            "gpus": 0,
        }

    def run(self, faults):
        """What went wrong; every figure should be 0."""
        for what, whom in faults:
            self._strike(what, whom)
        self._kill_driver()
        self.trials = len(self._records()) + 5
        self._start(self.trials)
        self._driver.wait()
        return self._damage()

    def _strike(self, what, whom):
        """Some faults land while the sweep starts up or recovers, and most while trials run."""
        victims = self._victims(whom.replace("database", "driver"))
        self._write(f"{what} {whom}")
        with suppress(psutil.NoSuchProcess):
            self._inflict(what, whom, self._random.choice(victims))
        is_lasting = what in ("freeze", "silence")
        if is_lasting or self._random.random() < 0.6:
            struck, before = time.monotonic(), self._completed()
            self._until(lambda: self._completed() > before + 3)  # More than were running.
            self.stalls.append((time.monotonic() - struck, f"{what} {whom}"))
            self._write(f"went on after {self.stalls[-1][0]:.0f} s")
        time.sleep(self._random.uniform(0, 0.5))

    def _victims(self, role):
        """Trials can go on without Ray's daemons. A new Ray brings back one that is gone."""
        before = self._completed() if self._driver else 0
        self._until(lambda: find(self._driver.pid, role) or self._completed() > before + 6)
        if not find(self._driver.pid, role):
            self._write(f"kill dispatcher, for want of a {role}")
            for dispatcher in find(self._driver.pid, "dispatcher"):
                dispatcher.kill()
        return self._until(lambda: find(self._driver.pid, role))

    def _inflict(self, what, whom, victim):
        if what == "stall":
            self._database.stall(self._random.uniform(0.2, 3))
        elif what == "silence":
            self._database.silence()
        elif what == "kill" and whom == "driver":
            self._kill_driver()
        elif what == "kill":
            victim.kill()
        else:
            victim.suspend()
        if what == "pause":
            time.sleep(self._random.uniform(0.2, 3))
            victim.resume()

    def _until(self, condition):
        """Only a driver that was killed on purpose is started again."""
        deadline = time.monotonic() + _PATIENCE_S
        if self._driver is None or self._driver.returncode == -signal.SIGKILL:
            self._start(1_000_000)
        while time.monotonic() < deadline and self._driver.poll() is None:
            with suppress(psutil.Error):
                if found := condition():
                    return found
            time.sleep(0.25)
        self._driver.kill()
        raise RuntimeError(f"The sweep in {self._folder} has stopped:\n{self._said()[-2000:]}")

    def _write(self, text):
        with open(self._folder / "faults", "a") as log:
            print(time.strftime("%X"), text, file=log)

    def _said(self):
        return (self._folder / "stderr").read_text()

    def _completed(self):
        return self._said().count(" complete after ")

    def _start(self, trials):
        command = [sys.executable, "-m", "freshsweep", "run", "chaos.json", f"trials={trials}"]
        with open(self._folder / "stderr", "a") as stderr:
            self._driver = subprocess.Popen(
                [*self._prefix, *command],
                cwd=self._folder,
                env=self._env,
                stdout=stderr,
                stderr=stderr,
            )

    def _kill_driver(self):
        self._driver.kill()
        self._driver.wait()
        killed = time.monotonic()
        self._left += len(self._outlasting(self._processes))
        self.slowest_cleanup_s = max(self.slowest_cleanup_s, time.monotonic() - killed)

    def _outlasting(self, look):
        """What it still finds when the time of grace is over."""
        deadline = time.monotonic() + self._grace_s
        while (found := look()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return found

    def _processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.environ().get(_MARK) == self._env[_MARK])
        return found

    def _records(self):
        return find_sweep(self._sweep).read().records

    def _damage(self):
        records = self._records()
        shown = _SHOWN.findall(self._said())
        values = {r.number: r.values[0] for r in records if r.outcome == "complete"}
        unstored = sum(abs(values.get(int(n), -1) - float(value)) > 1e-4 for n, value in shown)
        return {
            "lost": self.trials - len(values) + unstored,
            "duplicated": len(shown)
            - len(dict(shown))
            + len(records)
            - len({record.params.get("x") for record in records}),
            "stuck": sum(record.outcome is None for record in records),
            "processes left": self._left + len(self._processes()),
            "stalls over a minute": sum(seconds > 60 for seconds, _ in self.stalls),
        } | self._damage_to_files(records)

    def _damage_to_files(self, records):
        changed = 0
        for record in records:
            seen = self._sweep / "trials" / str(record.number) / "seen"
            draws = {*seen.read_text().splitlines()} if seen.exists() else set()
            changed += [json.loads(draw)[:2] for draw in draws] != [[*record.params.values()]]
        return {"changed between attempts": changed}
