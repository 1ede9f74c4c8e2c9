"""What the time and the memory add to a report, in a real trial, on the GPU if there is one.

python -m benchmarks.report_cost

The peer is the same report in the same trial, with a reading that was taken before.
"""

import statistics
import sys
import tempfile
import time

import freshsweep
from freshsweep.trials.link import LINK

ROUNDS, CALLS = 21, 200
LIMIT_US = 50


def microseconds(call, steps, pause_s=0.0):
    """The mean CPU time of a call, in a rush; or else the median time of one after a pause."""
    if not pause_s:
        began = time.thread_time()
        for _ in range(10 * CALLS):
            call(next(steps))
        return (time.thread_time() - began) / (10 * CALLS) * 1e6
    times = []
    for _ in range(CALLS // 4):
        until = time.perf_counter() + pause_s
        while time.perf_counter() < until:
            pass
        began = time.perf_counter()
        call(next(steps))
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def objective(trial):
    import torch

    on_gpu, steps = torch.cuda.is_available(), iter(range(10**9))
    data = torch.ones(1 << 20, device="cuda" if on_gpu else "cpu")
    read, old = LINK.gauge.read, LINK.gauge.read()
    calls = {
        "trial.report": lambda step: trial.report(0.5, step),
        "freshsweep.log": lambda step: freshsweep.log(loss=0.5, step=step),
    }
    rows = {}
    for name, call in calls.items():
        for pace, pause_s in (("in a rush", 0.0), ("2 ms apart", 0.002)):
            pairs = []
            for _ in range(ROUNDS if pause_s else 5):
                pairs.append([])
                for LINK.gauge.read in (lambda: old, read):
                    pairs[-1].append(microseconds(call, steps, pause_s))
            rows[f"{name}, {pace}"] = list(map(statistics.median, zip(*pairs, strict=True)))
    trial.set_user_attr("rows", rows)
    if on_gpu:
        torch.cuda._sleep(10**10)
        for call in calls.values():
            call(next(steps))
        trial.set_user_attr("waited", torch.cuda.current_stream().query())
        trial.set_user_attr("device", torch.cuda.get_device_name())
    return float(data[0])


def main():
    from tests.support.local_runs import run_locally

    with tempfile.TemporaryDirectory() as folder:
        config = freshsweep.Config(objective=f"{__file__}:objective", trials=1, dir=folder)
        [record] = run_locally(config)
    assert record.outcome == "complete", record.error
    found = record.user_attrs
    print(f"On {found.get('device', 'the CPU')}. The last report: {record.reports[-1]}")
    print("| call | without a reading | with one | added |\n| --- | --- | --- | --- |")
    for name, (bare, whole) in found["rows"].items():
        print(f"| {name} | {bare:.1f} µs | {whole:.1f} µs | {whole - bare:.1f} µs |")
    if "waited" in found:
        print(f"Reports {'waited' if found['waited'] else 'did not wait'} for a busy GPU.")
    most = max(whole - bare for bare, whole in found["rows"].values())
    return most > LIMIT_US or found.get("waited", False)


if __name__ == "__main__":
    sys.exit(main())
