"""A trial whose checkpoint is easy to tear: several files, written slowly and in place.

It is copied into a project as train.py. A checkpoint holds its lineage: for each step, the name of
the attempt that made it. $WITNESS is a folder that every host sees, even while it is cut off. There
attempts write what they do, and read a test's orders.
"""

import hashlib
import json
import os
import socket
import time
from pathlib import Path

import freshsweep

SHARDS = ("model/shard-0", "model/shard-1", "optimizer")


def files_of(lineage):
    """One file changes its name at each step, so a version laid over another shows too."""
    text = json.dumps(lineage).encode()
    shards = {name: hashlib.shake_128(text + name.encode()).digest(1 << 18) for name in SHARDS}
    return shards | {f"step-{len(lineage)}": text} if lineage else {}


def lineage_in(folder):
    """None if the files are not exactly those of one checkpoint."""
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    try:
        found = {n: path.read_bytes() for n, path in files.items() if n not in ("log.txt", "end")}
        lineage = json.loads(next((found[name] for name in found if "step-" in name), "[]"))
    except (FileNotFoundError, ValueError):
        return None
    return lineage if found == files_of(lineage) else None


def value_of(pid):
    return pid % 1000 / 1000


class Attempt:
    def __init__(self, trial):
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self._trial, self._witness = trial, Path(os.environ["WITNESS"])

    def tell(self, event, **details):
        told = {"trial": self._trial.number, "attempt": self.name, "event": event, **details}
        with open(self._witness / "events", "a") as events:
            events.write(json.dumps(told) + "\n")

    def is_ordered(self, to):
        return (self._witness / f"{socket.gethostname()}-{self._trial.number}-{to}").exists()

    def wait_if_ordered(self, to):
        if self.is_ordered(to):
            self.tell(to)
        while self.is_ordered(to):
            time.sleep(0.05)

    def save(self, folder, lineage):
        (folder / "model").mkdir(exist_ok=True)
        (folder / f"step-{len(lineage) - 1}").unlink(missing_ok=True)
        for name, content in files_of(lineage).items():
            with open(folder / name, "wb", buffering=0) as file:
                file.write(content[: len(content) // 2])
                time.sleep(float(os.environ["SECONDS_A_FILE"]))
                file.write(content[len(content) // 2 :])
            self.wait_if_ordered("tear")
        print(self.name, "saved", len(lineage))


def objective(trial):
    attempt, folder = Attempt(trial), freshsweep.trial_dir()
    params = [trial.params["x"], trial.suggest_float("y", 0, 1)]
    lineage = lineage_in(folder)
    attempt.tell("start", lineage=lineage, params=params)
    print(attempt.name, "started")
    lineage = lineage or []
    attempt.wait_if_ordered("wait")
    while len(lineage) < int(os.environ["STEPS"]) or attempt.is_ordered("go-on"):
        lineage.append(attempt.name)
        attempt.save(folder, lineage)
        attempt.tell("report")
        trial.report(params[0], len(lineage))
        attempt.wait_if_ordered("wait")
    (folder / "end").write_text(attempt.name)
    print(attempt.name, "ended")
    attempt.tell("end", lineage=lineage)
    return value_of(os.getpid())
