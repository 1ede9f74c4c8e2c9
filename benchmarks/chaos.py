"""Kill drivers, supervisors, templates and workers at seeded random moments, and count the damage.

    python -m benchmarks.chaos [--kills 200] [--seed 0]

Half of the kills hit a sweep on SQLite, half one on a private PostgreSQL server.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.chaos import Chaos
from tests.support.postgres import Postgres


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    harmed = False
    with tempfile.TemporaryDirectory() as data, Postgres(Path(data)) as server:
        for name, storage in (
            ("SQLite", "sqlite:///study.db"),
            ("PostgreSQL", server.new_database()),
        ):
            with tempfile.TemporaryDirectory() as folder:
                chaos = Chaos(Path(folder), storage, arguments.seed + (name != "SQLite"))
                damage = chaos.run(arguments.kills // 2)
            print(f"{name}: {chaos.trials} trials; killed {dict(chaos.killed)}; {damage}")
            print(f"  a killed driver's processes were gone within {chaos.slowest_cleanup_s:.1f} s")
            harmed |= any(damage.values())
    sys.exit(harmed)


if __name__ == "__main__":
    main()
