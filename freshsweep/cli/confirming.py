"""`freshsweep confirm`: which trials to run again, with which settings, and what is said of it."""

import os
import socket
from collections.abc import Sequence
from contextlib import closing, suppress

from freshsweep.config import Config, load_config
from freshsweep.config.mistakes import refusing
from freshsweep.config.reading.live_keys import read_keys
from freshsweep.errors import Halted, Interrupted, Refused
from freshsweep.model.sweep import Sweep
from freshsweep.orchestrator import solo
from freshsweep.orchestrator.confirmation.reruns import Reruns, new_folder
from freshsweep.orchestrator.pool.devices import local_gpus
from freshsweep.orchestrator.pool.environment import cluster_of
from freshsweep.orchestrator.pool.ray.client import RayPool
from freshsweep.orchestrator.pool.threads import with_callers_threads
from freshsweep.orchestrator.study.other_sweeps import best_distinct
from freshsweep.storage import backends
from freshsweep.storage.lookup import StoredSweep, find_sweep
from freshsweep.storage.notices.confirmations import keep_confirmation
from freshsweep.views import digest
from freshsweep.views.terminal.rerun_lines import RerunLines
from freshsweep.views.terminal.verdict import print_confirmation

MOST_RUNS = 10_000
RESOURCE_KEYS = (
    *("parallel", "cpus", "gpus", "per_gpu", "gpu_memory", "host_memory", "ray_address"),
    *("trial_timeout", "timeout", "retries", "isolation", "preload"),
)


def confirm(place: str, overrides: list[str], top: int, seeds: int, *, as_json: bool) -> int:
    for option, count in (("--top", top), ("--seeds", seeds)):
        if count < 1:
            raise Refused(f"{option} is {count}; give 1 or more.")
    stored, lines = find_sweep(place), RerunLines()
    sweep = stored.read()
    if not (chosen := best_distinct(sweep.records, sweep.directions, top)):
        raise Refused(f"There is no trial to confirm: {digest.why_no_best(sweep.records)}.")
    if continued := next((one for one in chosen if one.parent is not None), None):
        raise Refused(
            f"Trial {continued.number} continues others in a population, so its parameters alone do"
            " not give its result. `freshsweep replay` runs its whole lineage again; for other"
            " seeds, run the sweep under another name and seed."
        )
    if len(chosen) * seeds > MOST_RUNS:
        raise Refused(f"That is more than {MOST_RUNS:,} runs; lower --top or --seeds.")
    config = _config_for(stored, place, overrides, lines)
    _mind_the_driver(sweep, config, lines)
    if len(chosen) < top:
        lines.note(f"--top is {top}, and the complete trials have {len(chosen)} parameter set(s).")
    reruns, folder = Reruns(stored, chosen, seeds), new_folder(stored.folder)
    try:
        with closing(RayPool(config, folder)) as pool:
            pool.prepare()
            lines.announce(reruns.planned, folder, sweep.metric_names)
            confirmation = reruns.run(config, pool, folder, lines)
    except (Halted, Interrupted) as stop:
        lines.stopped(str(stop) if isinstance(stop, Halted) else None)
        return stop.exit_status
    finally:
        with suppress(OSError):
            folder.rmdir()  # If it was refused before anything was written.
    try:
        if confirmation.compared:  # An earlier result is worth more than none.
            with backends.refusing(stored.url):
                keep_confirmation(stored.study, confirmation)
    finally:
        print_confirmation(confirmation, sweep, as_json=as_json)
    return 0 if confirmation.compared else 1


def _config_for(
    stored: StoredSweep, place: str, overrides: Sequence[str], lines: RerunLines
) -> Config:
    variables = [override for override in overrides if override.startswith("env.")]
    others = [override for override in overrides if override not in variables]
    keys = read_keys(others, "confirm", RESOURCE_KEYS, f"env.NAME and {', '.join(RESOURCE_KEYS)}")
    if (header := stored.header) and header.config:
        config = solo.stored_config(stored, variables, lines)
        if header.may_need_its_caller:
            lines.note(
                "The objective is imported, without what the program that ran it had set up."
            )
    elif not os.path.isdir(place):
        config = with_callers_threads(load_config(place, variables))
    else:
        raise Refused(
            "The study does not say how to run its objective, which may not be a top-level function"
            " in a file. Give confirm a config file with its objective, storage, name and dir."
        )
    # The sweep's own timeout was for its search.
    data = {key: getattr(config, key) for key in Config.model_fields} | {"timeout": None}
    data |= {"direction": stored.facts().directions} | keys
    return refusing(lambda: Config.model_validate(data))


def _mind_the_driver(sweep: Sweep, config: Config, lines: RerunLines) -> None:
    """Only a cluster shares its GPUs out between two runs."""
    if not sweep.driver_alive:
        return
    is_here = sweep.driver is not None and sweep.driver.host == socket.gethostname()
    if is_here and cluster_of(config)[0] is None and local_gpus(config.gpus):
        raise Refused(
            f"The sweep is running ({sweep.driver}), and its trials would have to share their GPUs"
            " with these runs. Wait for it, or end it with `freshsweep stop SWEEP --drain`."
        )
    lines.note("The sweep is still running. These are its best trials so far, run beside it.")
