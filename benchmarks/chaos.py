"""Kill and freeze a sweep's processes, and stall its database, at seeded random moments.

    python -m benchmarks.chaos [--faults 1000] [--sweeps 4] [--seed 0]

The sweeps run side by side and share the faults. Half use SQLite, and half a private PostgreSQL.
"""

import argparse
import random
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.support.chaos import Chaos
from tests.support.chaos_faults import MIX, StallingPostgres, StallingSqlite
from tests.support.postgres import Postgres
from tests.support.silent_proxy import SilentProxy


def sweep(seed, faults):
    """Whether it came to harm. Its folder is kept if so."""
    folder, is_postgres = Path(tempfile.mkdtemp(prefix="chaos-")), seed % 2
    with ExitStack() as stack:
        database = StallingSqlite(folder)
        if is_postgres:
            data = stack.enter_context(tempfile.TemporaryDirectory())
            server = stack.enter_context(Postgres(Path(data)))
            proxy = stack.enter_context(SilentProxy(server.port))
            database = StallingPostgres(server.new_database(), proxy)
        chaos = Chaos(folder, database, seed)
        damage = chaos.run(faults)
    print(
        f"{'PostgreSQL' if is_postgres else 'SQLite'}: {chaos.trials} trials;"
        f" {dict(Counter(what for what, _ in faults))}; {damage}\n"
        f"  longest stall {max(chaos.stalls)[0]:.0f} s, after {max(chaos.stalls)[1]};"
        f" a killed driver's processes were gone within {chaos.slowest_cleanup_s:.1f} s",
        flush=True,
    )
    if any(damage.values()):
        print(f"  see {folder}", flush=True)
    else:
        shutil.rmtree(folder)
    return any(damage.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--sweeps", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    faults, count = MIX * -(-arguments.faults // len(MIX)), arguments.sweeps
    faults = random.Random(arguments.seed).sample(faults, arguments.faults)
    seeds = range(arguments.seed, arguments.seed + count)
    with ProcessPoolExecutor(count) as pool:
        harmed = list(pool.map(sweep, seeds, [faults[index::count] for index in range(count)]))
    sys.exit(any(harmed))


if __name__ == "__main__":
    main()
