"""What does the report of many trials with curves cost, beside that of a few?

python -m benchmarks.large_report [--trials 5000] [--steps 100]
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from freshsweep.views.page.report import write_report
from tests.support.browser import Browser
from tests.support.sample_sweeps import training_sweep, with_curves

SMALL = 50
ROUNDS = 3


def browser_seconds(browser, path):
    """The CPU time of the page's thread for each thing that a reader does."""

    def spent():
        browser.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        metrics = browser.call("Performance.getMetrics")["metrics"]
        return next(one["value"] for one in metrics if one["name"] == "ThreadTime")

    def open_trial():
        browser.click("#best a")
        browser.wait_for("#trial[open]")
        browser.scroll_to("#trial .chart")

    actions = {
        "Load, with the first chart": lambda: browser.open(path),
        "Draw the curves and the charts near them": lambda: browser.scroll_to("#curves"),
        "Draw the timeline": lambda: browser.scroll_to("#timeline"),
        "Filter": lambda: browser.type("#filter", "lr<0.001 peak<8GiB"),
        "Open a trial": open_trial,
    }
    browser.open(path.with_name("blank.html"))
    browser.call("Performance.enable")
    seconds = {}
    for name, action in actions.items():
        before = spent()
        action()
        after = spent()
        seconds[name] = after - before if after >= before else after  # A new page has a new clock.
    return seconds


def measure(browser, folder, count, steps):
    sweep = with_curves(training_sweep(count), steps, folder / str(count))
    path, rounds = folder / f"{count}.html", []
    for _ in range(ROUNDS):
        started = time.process_time()
        write_report(sweep, path)
        rounds.append({"Write": time.process_time() - started} | browser_seconds(browser, path))
    medians = {f"{name}, s": statistics.median(one[name] for one in rounds) for name in rounds[0]}
    return {"Size, MB": path.stat().st_size / 1e6} | medians


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name,
        closing(Browser(Path(name, "profile"))) as browser,
    ):
        Path(name, "blank.html").write_text("<!DOCTYPE html>")
        small, large = (
            measure(browser, Path(name), count, arguments.steps)
            for count in (SMALL, arguments.trials)
        )
    print(f"| | {SMALL} trials | {arguments.trials:,} trials | ratio |")
    print("| --- " * 4 + "|")
    for name in small:
        print(
            f"| {name} | {small[name]:.2f} | {large[name]:.2f} | {large[name] / small[name]:.1f} |"
        )


if __name__ == "__main__":
    main()
