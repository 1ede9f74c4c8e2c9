"""Kill and freeze a sweep's processes, and stall its database, at seeded random moments.

    python -m benchmarks.chaos [--faults 1000] [--sweeps 4] [--seed 0]
    python -m benchmarks.chaos --network [--faults 100] [--sweeps 2] [--seed 0]

The sweeps run side by side and share the faults. Half use SQLite, and half a private PostgreSQL.
With --network, which takes root, each uses SQLite and a cluster of its own, whose nodes share no
files with the driver, and are killed, cut off and delayed.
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
from tests.support.chaos_faults import MIX, NETWORK_MIX, StallingPostgres, StallingSqlite
from tests.support.chaos_network import RAY_ENV, NetworkChaos
from tests.support.network import Network, is_allowed
from tests.support.postgres import Postgres
from tests.support.silent_proxy import SilentProxy


def sweep(seed, faults):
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
    title = f"{'PostgreSQL' if is_postgres else 'SQLite'}: {chaos.trials} trials"
    return conclude(title, folder, chaos, faults, damage)


def sweep_on_a_network(seed, faults):
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    project, witness = folder / "project", folder / "witness"
    project.mkdir()
    with Network(shared=[folder], ray_env=RAY_ENV) as network:
        chaos = NetworkChaos(project, StallingSqlite(folder), seed, network, witness)
        damage = chaos.run(faults)
    return conclude(f"Network: {chaos.summary()}", folder, chaos, faults, damage)


def conclude(title, folder, chaos, faults, damage):
    """Whether the sweep came to harm. Its folder is kept if so."""
    print(
        f"{title}; {dict(Counter(what for what, _ in faults))}; {damage}\n"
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
    parser.add_argument("--network", action="store_true")
    parser.add_argument("--faults", type=int)
    parser.add_argument("--sweeps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    run, mix, total, count = sweep, MIX, 1000, 4
    if arguments.network:
        if not is_allowed():
            parser.error("--network needs the privilege to make network and mount namespaces")
        run, mix, total, count = sweep_on_a_network, NETWORK_MIX, 100, 2
    total, count = arguments.faults or total, arguments.sweeps or count
    faults = random.Random(arguments.seed).sample(mix * -(-total // len(mix)), total)
    seeds = range(arguments.seed, arguments.seed + count)
    with ProcessPoolExecutor(count) as pool:
        harmed = list(pool.map(run, seeds, [faults[index::count] for index in range(count)]))
    sys.exit(any(harmed))


if __name__ == "__main__":
    main()
