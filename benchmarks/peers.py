"""freshsweep beside plain Optuna and Ray Tune: time per trial, and time to the first result.

    python -m benchmarks.peers [--repeats N] [--only WORD ...]

Each run is a new process. Its first trials are left out as warm-up. The rest are cut into four
windows, and each window gives one figure for the seconds per trial. The tables show the median
and the range of those figures. Rows that need a GPU are left out where there is none.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from freshsweep.system import nvml

WINDOWS = 4


@dataclass
class Contender:
    tool: str
    workload: str
    warm_up: int
    timed: int
    options: dict = field(default_factory=dict)
    per_trial: list = field(default_factory=list)
    first: list = field(default_factory=list)

    def run(self):
        order = json.dumps([self.tool, self.workload, self.warm_up + self.timed, self.options])
        command = [sys.executable, Path(__file__).with_name("contenders.py"), order]
        started = time.time()
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr[-3000:])
        times = json.loads(done.stdout.splitlines()[-1])
        self.first.append(times[0] - started)
        size = max(1, self.timed // WINDOWS)
        marks = times[self.warm_up - 1 :: size]
        self.per_trial += [(b - a) / size for a, b in itertools.pairwise(marks)]


def ours(workload, warm_up, timed, isolation, **keys):
    options = {"isolation": isolation, "parallel": 1} | keys
    return Contender("freshsweep_run", workload, warm_up, timed, options)


def packed(per_gpu, warm_up, timed):
    return ours("cnn", warm_up, timed, "audited", per_gpu=per_gpu, parallel="auto")


CPU = {
    "chatty, Optuna": Contender("plain_optuna", "chatty", 10, 40),
    "chatty, fresh": ours("chatty", 10, 40, "fresh", gpus=0),
    "chatty, audited": ours("chatty", 10, 40, "audited", gpus=0),
}
COSTS = ("late_imports", "unshared_import", "joblib_pool")  # Of everyday/, beside "empty".
MOST_COST_S = 0.25
for _case in ("empty", *COSTS):
    CPU[f"{_case} on a CPU, fresh"] = ours(_case, 8, 40, "fresh", gpus=0)
EITHER = {
    "trivial, Tune": Contender("ray_tune", "trivial", 1, 2),
    "trivial, fresh": ours("trivial", 6, 32, "fresh"),
}
GPU = {
    "cnn, Optuna": Contender("plain_optuna", "cnn", 1, 8),
    "cnn, Tune": Contender("ray_tune", "cnn", 1, 2),
    "cnn, fresh": ours("cnn", 2, 8, "fresh"),
    "cnn, audited": ours("cnn", 1, 8, "audited"),
    "cnn x8, Tune reusing": Contender("ray_tune", "cnn", 16, 64, {"at_once": 8, "reuse": True}),
    "cnn x8, audited": packed(8, 16, 64),
    "cnn auto, audited": packed("auto", 32, 96),
}
EVERYDAY = {  # The objectives of everyday/, and the most that `fresh` may cost.
    "lazy_library": 1.1,
    "compiled": 1.3,
    "asks_the_card": 1.4,
    "resident": 1.2,
    "cached_data": 1.1,
}
MOST_ON_AVERAGE = 1.2
for _case in EVERYDAY:
    GPU[f"{_case}, Optuna"] = Contender("plain_optuna", _case, 1, 8)
    GPU[f"{_case}, fresh"] = ours(_case, 4, 8, "fresh")
for _case in ("cnn", *EVERYDAY):
    GPU[f"{_case} auto, fresh"] = ours(_case, 24, 48, "fresh", per_gpu="auto", parallel="auto")
RATIOS = [  # Ours, the peer, and the most that ours may take as a multiple of the peer's time.
    ("chatty, fresh", "chatty, Optuna", 1.0),
    ("chatty, audited", "chatty, Optuna", 1.0),
    ("trivial, fresh", "trivial, Tune", 1 / 25),
    ("cnn, fresh", "cnn, Tune", 1 / 7),
    ("cnn, fresh", "cnn, Optuna", 1.25),
    ("cnn, audited", "cnn, Optuna", 1.03),
    ("cnn x8, audited", "cnn x8, Tune reusing", 1.05),
    ("cnn auto, audited", "cnn, Optuna", 1 / 4.5),
    ("cnn auto, audited", "cnn, audited", 1 / 4),
    *((f"{case}, fresh", f"{case}, Optuna", most) for case, most in EVERYDAY.items()),
    *((f"{case} auto, fresh", f"{case}, Optuna", 1.0) for case in ("cnn", *EVERYDAY)),
]


def spread(figures):
    return f"{statistics.median(figures):.3f} ({min(figures):.3f} to {max(figures):.3f})"


def row(name, contender):
    return f"| {name} | {spread(contender.per_trial)} | {spread(contender.first)} |"


def ratio_row(label, own, peer, target):
    def words(ratio):
        return f"{1 / ratio:.1f}x faster" if target < 0.5 else f"{ratio:.2f}x"

    ratio = statistics.median(own) / statistics.median(peer)
    print(f"| {label} | {words(ratio)} | {words(target)} | {'yes' if ratio <= target else 'no'} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="rows whose name holds a word")
    arguments = parser.parse_args()
    everyone = CPU | EITHER | (GPU if nvml.visible_devices() else {})
    chosen = {name: c for name, c in everyone.items() if any(w in name for w in arguments.only)}
    for _ in range(arguments.repeats):  # In turn, so that a slow spell falls on all alike.
        for name, contender in chosen.items():
            contender.run()
            print(row(name, contender), file=sys.stderr)

    print("| sweep | seconds per trial | seconds to the first result |\n| --- | --- | --- |")
    for name, contender in chosen.items():
        print(row(name, contender))
    print("\n| ours against the peer | measured | target | met |\n| --- | --- | --- | --- |")
    for own, peer, target in RATIOS:
        if own in chosen and peer in chosen:
            ratio_row(f"{own} / {peer}", chosen[own].per_trial, chosen[peer].per_trial, target)
    pairs = [(f"{case}, fresh", f"{case}, Optuna") for case in EVERYDAY]
    if all(name in chosen for pair in pairs for name in pair):
        own, peer = (
            [statistics.geometric_mean(statistics.median(chosen[n].per_trial) for n in names)]
            for names in zip(*pairs, strict=True)
        )
        ratio_row("everyday, fresh / Optuna, geometric mean", own, peer, MOST_ON_AVERAGE)
    for name in (f"{case} on a CPU, fresh" for case in COSTS):
        if chosen.keys() >= {name, empty := "empty on a CPU, fresh"}:
            own, peer = (statistics.median(chosen[n].per_trial) for n in (name, empty))
            met = "yes" if own - peer <= MOST_COST_S else "no"
            print(f"| {name} - empty | {own - peer:.2f} s | {MOST_COST_S} s | {met} |")
    if chosen.keys() >= EITHER.keys():
        first = [EITHER[name].first for name in ("trivial, fresh", "trivial, Tune")]
        ratio_row("first result, trivial / Tune", *first, 0.7)


if __name__ == "__main__":
    main()
