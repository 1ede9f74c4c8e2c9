"""Population-based training beside Ray Tune's: wall time, and the winner's accuracy.

    python -m benchmarks.population --calibrate       # the --steps of a 2 s segment
    python -m benchmarks.population --steps N [--contenders NAME ...] [--seeds N ...] [--file FILE]
    python -m benchmarks.population --summarise FILE

Each run is a new process, timed from its start to its exit. All contenders get the same training
code, first generation, ranges, quantile, resample probability and number at once. The winner is the
best member of the last generation, and is scored afterwards on digits that no run has seen.

Where members outnumber slots, Tune pauses each after every segment, and by default starts a new
actor to go on with it. `--at-once` equal to `--size` is the case in which it does so least.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.peers import ratio_row
from benchmarks.population_contenders import CONTENDERS, first_generation

SEGMENT_S = 2.0
MOST_TIME = {"tune": 1 / 4, "tune-reusing": 1.25}  # Ours, as a multiple of the peer's.
SETTINGS = ("size", "generations", "at_once", "steps")
COLUMNS = {  # A run's figures, with their headings and formats.
    "wall_s": ("wall time, s", ".1f"),
    "segments": ("segments trained", ".4g"),
    "segment_s": ("in a segment, s", ".2f"),
    "exploits": ("exploits", ".3g"),
    "winner_segments": ("winner's segments", ".3g"),
    "accuracy": ("accuracy", ".4f"),
}


def run(contender, seed, steps, **shape):
    from benchmarks.population_task import score_winner

    with tempfile.TemporaryDirectory() as folder:
        times, output = Path(folder, "times"), Path(folder, "output")
        order = shape | {"constants": {"seed": seed, "steps": steps, "times": str(times)}}
        script = Path(__file__).with_name("population_contenders.py")
        command = [sys.executable, script, contender, folder, json.dumps(order)]
        started = time.perf_counter()
        with output.open("w") as file:  # A pipe would wait for any of Ray's processes that linger.
            done = subprocess.run(command, stdout=file, stderr=file)
        wall_s = time.perf_counter() - started
        if done.returncode:
            raise RuntimeError(output.read_text()[-3000:])
        winner, exploits = json.loads(Path(folder, "result.json").read_text())
        accuracy, winner_segments = score_winner(winner)
        seconds = [float(line) for line in times.read_text().split()]
    figures = (wall_s, len(seconds), mean(seconds), exploits, winner_segments, accuracy)
    asked = {"contender": contender, "seed": seed, "steps": steps} | shape
    return asked | dict(zip(COLUMNS, figures, strict=True))


def steps_of_a_segment(together):
    import torch

    from benchmarks.population_task import Member

    torch.set_num_threads(1)
    steps = 100
    member = Member(first_generation(0, 1)[0] | {"seed": 0, "steps": steps, "times": os.devnull})
    member.train_segment()
    together.wait()
    started, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < 2 * SEGMENT_S:
        member.train_segment()
        done += steps
    return done / elapsed * SEGMENT_S


def calibrate(at_once):
    """The steps that a warm process makes in SEGMENT_S, while so many share the machine."""
    with multiprocessing.Manager() as manager, multiprocessing.Pool(at_once) as pool:
        return round(mean(pool.map(steps_of_a_segment, [manager.Barrier(at_once)] * at_once, 1)))


def row(contender, seed, figures):
    cells = (format(figures[name], form) for name, (_, form) in COLUMNS.items())
    return f"| {contender} | {seed} | {' | '.join(cells)} |"


def summarise(results):
    """Runs of equal settings are compared, on the seeds that both contenders have run."""
    groups = defaultdict(lambda: defaultdict(dict))
    for result in results:
        settings = ", ".join(f"{name} {result[name]}" for name in SETTINGS)
        groups[settings][result["contender"]][result["seed"]] = result
    for settings, runs in groups.items():
        headings = ["contender", "seed", *(heading for heading, _ in COLUMNS.values())]
        print(f"\n{settings}\n\n| {' | '.join(headings)} |\n{'| --- ' * len(headings)}|")
        for contender, by_seed in runs.items():
            for seed, result in sorted(by_seed.items()):
                print(row(contender, seed, result))
            means = {name: mean(result[name] for result in by_seed.values()) for name in COLUMNS}
            print(row(contender, "mean", means))
        print("\n| ours against the peer | measured | target | met |\n| --- | --- | --- | --- |")
        for peer in MOST_TIME:
            if seeds := sorted(runs["freshsweep"].keys() & runs[peer].keys()):
                compare(peer, *([runs[name][s] for s in seeds] for name in ("freshsweep", peer)))


def compare(name, own, peer):
    label = f"{name}, seeds {' '.join(str(result['seed']) for result in own)}"
    walls = ([mean(result["wall_s"] for result in results)] for results in (own, peer))
    ratio_row(f"wall time / {label}", *walls, MOST_TIME[name])
    gaps = [ours["accuracy"] - theirs["accuracy"] for ours, theirs in zip(own, peer, strict=True)]
    measured = f"{mean(gaps):+.4f} ({min(gaps):+.4f} to {max(gaps):+.4f})"
    print(f"| accuracy - {label} | {measured} | 0 | {'yes' if mean(gaps) >= 0 else 'no'} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--size", type=int, default=8)
    parser.add_argument("--generations", type=int, default=8)
    parser.add_argument("--at-once", type=int, default=4, help="segments that run at one time")
    parser.add_argument("--file", type=Path, help="add each run to this file, as a line of JSON")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--steps", type=int, help="training steps in a segment")
    task.add_argument("--calibrate", action="store_true", help="print the --steps that take 2 s")
    task.add_argument("--summarise", type=Path, nargs="+", metavar="FILE", help="run nothing")
    arguments = parser.parse_args()
    if arguments.calibrate:
        print(calibrate(arguments.at_once))
        return
    lines = (line for file in arguments.summarise or () for line in file.read_text().splitlines())
    results = [json.loads(line) for line in lines]
    settings = {name: getattr(arguments, name) for name in SETTINGS}
    for seed in () if arguments.summarise else arguments.seeds:
        for contender in arguments.contenders:  # In turn, so that a slow spell falls on all alike.
            results.append(result := run(contender, seed, **settings))
            print(row(contender, seed, result), file=sys.stderr)
            if arguments.file:
                with arguments.file.open("a") as file:
                    print(json.dumps(result), file=file)
    summarise(results)


if __name__ == "__main__":
    main()
