"""`freshsweep retry`: which trials run again, and who runs them."""

import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from freshsweep.cli import running
from freshsweep.cli.requesting import ask, say
from freshsweep.config import Config, load_config
from freshsweep.config.reading.loading import changed_config
from freshsweep.config.reading.restoring import restore_config
from freshsweep.errors import Refused
from freshsweep.model.sweep import Sweep
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.pool.ray.client import RayPool
from freshsweep.orchestrator.pool.threads import with_callers_threads
from freshsweep.storage.lookup import StoredSweep, find_sweep
from freshsweep.storage.requests import SweepRequest, unanswered
from freshsweep.views import digest


@running.stoppable
def retry(place: str, arguments: Sequence[str]) -> int:
    stored = find_sweep(place)
    sweep, overrides = stored.read(), [word for word in arguments if "=" in word]
    asked = [n for one in unanswered(stored.study) if one.action == "retry" for n in one.numbers]
    names = [word for word in arguments if "=" not in word]
    numbers = _named(stored, sweep, names) if names else _failed(sweep, asked)
    waiting = [r for r in sweep.records if r.retry_of is not None and not digest.is_finished(r)]
    if not numbers and (sweep.driver_alive or not (asked or waiting)):
        say("No failed trial is left to retry.")
        return 0
    if sweep.driver_alive and overrides:
        raise Refused("The running driver keeps its own keys. Stop it first, or give none.")
    config = None if sweep.driver_alive else _config_for(stored, place, overrides)
    if numbers and (answer := ask(stored, SweepRequest(action="retry", numbers=numbers))):
        say(answer)
        return 0
    if (config := config or _config_for(stored, place, overrides)) is None:
        say(
            "No driver is running, and only the program that called freshsweep.optimize can run"
            " this objective. The request is stored, and that program's next run carries it out."
        )
        return 0
    with closing(RayPool(config, config.folder)) as pool:
        pool.prepare()
        work = partial(launch.run_retries, pool=pool, resume_command=sweep.resume_command)
        status, after = running.drive(
            config, work, running.command_line("retry", [place, *overrides])
        )
    earlier = {one.number for one in sweep.records if digest.is_finished(one)}
    ran = [r for r in (after.records if after else ()) if r.number not in earlier]
    return int(any(map(digest.has_failed, ran))) if status is None else status


def _named(stored: StoredSweep, sweep: Sweep, names: Sequence[str]) -> list[int]:
    source = stored.trials
    records = [digest.pick(source, sweep.directions, name) for name in names]
    if unfinished := [record for record in records if not digest.is_finished(record)]:
        raise Refused(f"Trial {unfinished[0].number} has not finished. Stop it first, or wait.")
    return list(dict.fromkeys(record.number for record in records))


def _failed(sweep: Sweep, asked: Sequence[int]) -> list[int]:
    return [one.number for one in digest.to_retry(sweep.records) if one.number not in asked]


def _config_for(stored: StoredSweep, place: str, overrides: Sequence[str]) -> Config | None:
    """A config file is read as it is now. A folder has the keys of its last run."""
    if not os.path.isdir(place):
        config = with_callers_threads(load_config(place, overrides))
    elif (header := stored.header) and header.config:
        variables = [override for override in overrides if override.startswith("env.")]
        config = restore_config(header.config, variables, say)
        config = changed_config(config, [one for one in overrides if one not in variables])
    else:
        return None
    where = {"name": stored.study.study_name, "dir": stored.folder, "storage": stored.url}
    return config.model_copy(update=where)
