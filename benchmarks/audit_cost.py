"""What an audit costs: python -m benchmarks.audit_cost [--data 2GiB] [--workers 15]

This process stands in for the template. Times are the worker's CPU time, system time included.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch._dynamo

from benchmarks import workloads
from freshsweep.audit.auditor import Auditor
from freshsweep.audit.heap import contents
from freshsweep.audit.probe import Effort
from freshsweep.measure.meter import release_caches
from freshsweep.model.units import parse_bytes
from freshsweep.system.doubts import Doubts
from freshsweep.trials.seeding import seed_generators
from freshsweep.workers.forked import exiting, warmup

BUDGET_S = 0.25
Figures = dict[str, list[Any]]


def timed(figures: Figures, name: str, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    started = time.thread_time()
    value = call(*args, **kwargs)
    figures[name].append((time.thread_time() - started) * 1000)
    return value


def no_page_map(*_: object) -> Any:
    raise OSError


def work(auditor: Auditor, mode: str) -> Figures:
    figures: Figures = defaultdict(list)
    exiting.disown_exit_handlers()
    if mode == "audited, no page map":
        contents._page_status = no_page_map
    timed(figures, "after_fork", auditor.after_fork)
    for number in range(1 if mode == "fresh" else 3):
        seed_generators(number)
        workloads.cnn(1e-3, steps=3, width=16)
        release_caches(Doubts())
        name = f"{mode}, {'later trials' if number else 'first trial'}"
        audit = timed(figures, name, auditor.audit, BUDGET_S, will_reuse=mode != "fresh")
        figures["doubts"] += [name] * bool(audit.doubts or audit.out_of_time)
        figures["findings"] += [finding.detail for finding in audit.findings]
    return figures


def in_a_fork(auditor: Auditor, mode: str) -> Figures:
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.write(writer, json.dumps(work(auditor, mode)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        figures: Figures = json.load(pipe)
    os.waitpid(pid, 0)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=parse_bytes, default=0, help="a module-level array's size")
    parser.add_argument("--workers", type=int, default=15, help="for each mode")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warmup.import_what_trials_need(Doubts())
    workloads.DATA = np.ones(options.data, np.uint8)
    figures: Figures = defaultdict(list)
    auditor = timed(figures, "baseline", Auditor, workloads.cnn, Effort.VOUCH)
    gc.collect()
    gc.freeze()
    for mode in ("fresh", "audited", "audited, no page map")[: 3 if options.data else 2]:
        for _ in range(options.workers):
            for name, values in in_a_fork(auditor, mode).items():
                figures[name] += values
    doubts, findings = figures.pop("doubts"), figures.pop("findings")
    print(f"{'':36}{'median ms':>10}{'max ms':>10}{'runs':>6}{'doubts':>8}")
    for name, values in figures.items():
        median, count = statistics.median(values), len(values)
        print(f"{name:36}{median:10.1f}{max(values):10.1f}{count:6}{doubts.count(name):8}")
    print(f"findings: {sorted(set(findings)) or 'none'}")


if __name__ == "__main__":
    main()
