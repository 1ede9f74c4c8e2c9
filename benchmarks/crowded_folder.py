"""What the driver's look for rewritten files costs in a folder that holds a million.

python -m benchmarks.crowded_folder [--files 1000000]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from freshsweep.orchestrator.folder.listing import files_below

LINKS_TO_A_FILE = 50_000


def fill(root: Path, files: int, in_a_folder: int | None) -> None:
    """With hard links, which are quick to make and take no room."""
    for number in range(files):
        folder = root if in_a_folder is None else root / f"data/{number // in_a_folder}"
        if in_a_folder and number % in_a_folder == 0:
            folder.mkdir(parents=True)
        if number % LINKS_TO_A_FILE == 0:
            (original := folder / f"{number}.jpg").write_text("x")
        else:
            os.link(original, f"{folder}/{number}.jpg")


def look_ms(root: Path) -> float:
    started = time.thread_time()
    list(files_below(root, root / "sweeps"))
    return (time.thread_time() - started) * 1000


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--files", type=int, default=1_000_000)
    many = parser.parse_args().files
    for files, in_a_folder in [(100, 10), (many, None), (many, 1000)]:
        with tempfile.TemporaryDirectory() as folder:
            fill(Path(folder), files, in_a_folder)
            median = statistics.median(look_ms(Path(folder)) for _ in range(20))
        print(f"{files:,} files, {in_a_folder or files:,} in a folder: {median:.1f} ms")


if __name__ == "__main__":
    main()
