"""Compares what the attempts of chaos_objective.py did with what their sweep has kept."""

import json
import re
import shutil
from collections import Counter
from itertools import pairwise

from tests.support import chaos_objective
from tests.support.chaos_objective import lineage_in, value_of

_HARMS = (
    "torn or mixed starts",
    "late checkpoints taken",
    "changed between attempts",
    "wrong results",
    "wrong folders",
    "wrong logs",
)


def _name(worker):
    """A host whose Ray has started again has a suffix in the records."""
    return f"{worker.node.partition('-')[0]}:{worker.pid}"


class Witness:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "events").touch()

    def project(self, folder, steps, seconds_a_file):
        """Write train.py, and give the keys that it needs."""
        shutil.copy(chaos_objective.__file__, folder / "train.py")
        env = {"WITNESS": self.folder, "STEPS": steps, "SECONDS_A_FILE": seconds_a_file}
        return {
            "objective": "train.py:objective",
            "space": {"x": {"low": 0.0, "high": 1.0}},
            "sampler": "random",
            "pruner": "none",
            "gpus": 0,
            "env": {name: str(value) for name, value in env.items()},
        }

    def order(self, host, trial, *orders):
        """They replace the last: "go-on" past its steps, "wait" between two, "tear" within one."""
        files = {self.folder / f"{host.name}-{trial}-{order}" for order in orders}
        for file in files:
            file.touch()
        for file in set(self.folder.glob(f"{host.name}-{trial}-*")) - files:
            file.unlink()

    def _events(self):
        return map(json.loads, (self.folder / "events").read_text().split("\n")[:-1])

    def saw(self, event, host=None, trial=None):
        return [
            told
            for told in self._events()
            if told["event"] == event
            and trial in (None, told["trial"])
            and (host is None or told["attempt"].startswith(f"{host.name}:"))
        ]

    def torn_first_saves(self):
        """The trials that crashed within a save before any report, and then found it half written.

        A shared disk would keep that too, and it replaces no checkpoint.
        """
        reported, torn = set(), set()
        for told in self._events():
            if told["event"] == "report":
                reported.add(told["trial"])
            elif told["event"] == "start" and told["lineage"] is None:
                torn |= {told["trial"]} - reported
        return torn

    def damage(self, sweep, records):
        """Every figure should be 0."""
        starts, ends, torn_first_saves = {}, {}, self.torn_first_saves()
        for event, by_trial in (("start", starts), ("end", ends)):
            for told in self.saw(event):
                by_trial.setdefault(told["trial"], {})[told["attempt"]] = told
        harms = Counter(dict.fromkeys(_HARMS, 0))
        for record in (record for record in records if record.outcome == "complete"):
            folder = sweep / "trials" / str(record.number)
            own = starts[record.number]
            harms.update(_harms(record, folder, own, ends.get(record.number, {})))
            has_crashed = any(attempt.end == "crashed" for attempt in record.history)
            if not (has_crashed and record.number in torn_first_saves):
                harms["torn or mixed starts"] += sum(s["lineage"] is None for s in own.values())
        names = {str(record.number) for record in records}
        strays = [path for path in (sweep / "trials").iterdir() if path.name not in names]
        return {**harms, "stray folders": len(strays)}


def _harms(record, folder, starts, ends):
    for start in starts.values():
        if start["params"] != [record.params["x"], record.params["y"]]:
            yield "changed between attempts"
    # In the driver's order, since a node that was cut off may start an old attempt late.
    known = [_name(attempt.worker) for attempt in record.history if attempt.worker]
    known = [name for name in known if name in starts]
    for index, pair in enumerate(pairwise(known)):
        before, after = (starts[name]["lineage"] or [] for name in pair)
        if after[: len(before)] != before or set(after[len(before) :]) & set(known[:index]):
            yield "late checkpoints taken"
    counted = _name(record.worker)
    if counted not in ends or record.values != [value_of(record.worker.pid)]:
        yield "wrong results"
        return
    lineage, end = ends[counted]["lineage"], folder / "end"
    if lineage_in(folder) != lineage or not end.exists() or end.read_text() != counted:
        yield "wrong folders"
    saves = [f"saved {step}" for step, name in enumerate(lineage, 1) if name == counted]
    printed = "".join(f"{counted} {words}\n" for words in ("started", *saves, "ended"))
    *earlier, last = re.split(r"\n--- attempt \d+ ---\n", (folder / "log.txt").read_text())
    is_mixed = any(len(set(re.findall(r"^\w+:\d+ ", text, re.M))) > 1 for text in earlier)
    if last != printed or is_mixed:
        yield "wrong logs"
