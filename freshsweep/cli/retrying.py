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
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.pool.ray.client import RayPool
from freshsweep.orchestrator.pool.threads import with_callers_threads
from freshsweep.storage.lookup import StoredSweep, find_sweep
from freshsweep.storage.notices.requests import SweepRequest, unanswered
from freshsweep.views import digest


@running.stoppable
def retry(place: str, arguments: Sequence[str]) -> int:
    stored = find_sweep(place)
    sweep, overrides = stored.read(), [word for word in arguments if "=" in word]
    names = [word for word in arguments if "=" not in word]
    wanted = _named(stored, sweep, names) if names else digest.to_retry(sweep.records)
    under_way = _under_way(stored, sweep)
    numbers = list(dict.fromkeys(one.number for one in wanted if one.number not in under_way))
    if not numbers and (sweep.driver_alive or not under_way):
        say("Those retries are under way." if under_way else "No failed trial is left to retry.")
        return 0
    if sweep.driver_alive:
        if overrides:
            raise Refused("The running driver keeps its own keys. Stop it first, or give none.")
        if answer := ask(stored, SweepRequest(action="retry", numbers=numbers)):
            say(answer)
            return 0
        numbers = []  # The driver has gone, and the request is stored.
    if (config := _config_for(stored, place, overrides)) is None:
        _leave_to_the_caller(stored, place, numbers)
        return 0
    with closing(RayPool(config, config.folder)) as pool:
        pool.prepare()
        work = partial(launch.run_retries, pool=pool, numbers=numbers)
        command = running.command_line("retry", [place, *arguments])
        status, after = running.drive(config, work, command)
    earlier = {one.number for one in sweep.records if digest.is_finished(one)}
    ran = [r for r in (after.records if after else ()) if r.number not in earlier]
    is_well = ran and not any(map(digest.has_failed, ran))
    return int(not is_well) if status is None else status


def _named(stored: StoredSweep, sweep: Sweep, names: Sequence[str]) -> list[TrialRecord]:
    source = stored.trials
    records = [digest.pick(source, sweep.directions, name) for name in names]
    if unfinished := [record for record in records if not digest.is_finished(record)]:
        raise Refused(f"Trial {unfinished[0].number} has not finished. Stop it first, or wait.")
    return records


def _under_way(stored: StoredSweep, sweep: Sweep) -> set[int]:
    """The trials whose retry has been asked for, and has not finished."""
    asked = {n for one in unanswered(stored.study) if one.action == "retry" for n in one.numbers}
    unfinished = (one.retry_of for one in sweep.records if not digest.is_finished(one))
    return asked | {number for number in unfinished if number is not None}


def _config_for(stored: StoredSweep, place: str, overrides: Sequence[str]) -> Config | None:
    """A config file is read as it is now. A folder has the keys of its last run."""
    header = stored.header
    if not os.path.isdir(place):
        config = with_callers_threads(load_config(place, overrides))
    elif (
        header is None
        or header.config is None
        or (header.may_need_its_caller and not any(o.startswith("objective=") for o in overrides))
    ):
        return None
    else:
        variables = [override for override in overrides if override.startswith("env.")]
        no_pruner = ["pruner=none"] * header.may_need_its_caller  # Only the caller had it.
        keys = [one for one in (*no_pruner, *overrides) if one not in variables]
        config = changed_config(restore_config(header.config, variables, say), keys)
    where = {"name": stored.study.study_name, "dir": stored.folder, "storage": stored.url}
    return config.model_copy(update=where)


def _leave_to_the_caller(stored: StoredSweep, place: str, numbers: list[int]) -> None:
    if numbers and (answer := ask(stored, SweepRequest(action="retry", numbers=numbers))):
        say(answer)
        return
    say(
        "No driver is running, and this sweep's trials start from what your program sets up. The"
        " request is stored: run that program again, with n_trials=0 for the retries alone."
    )
    if (header := stored.header) and header.config:
        command = running.command_line("retry", [place, f"objective={header.config['objective']}"])
        say(f"If importing the objective is all that it needs, run this instead:\n  {command}")
