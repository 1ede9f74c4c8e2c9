"""`freshsweep run`, and how any command that runs trials is stopped."""

import functools
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import ParamSpec

from freshsweep.config import Config
from freshsweep.config.variables import shown_argument
from freshsweep.errors import Halted, Interrupted
from freshsweep.model.sweep import Sweep
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.opening import open_config
from freshsweep.orchestrator.pool.interface import Pool
from freshsweep.orchestrator.run import Run
from freshsweep.views.terminal.live import LiveDisplay
from freshsweep.views.terminal.status import print_summary
from freshsweep.views.text import clean

P = ParamSpec("P")


def stoppable(command: Callable[P, int]) -> Callable[P, int]:
    @functools.wraps(command)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> int:
        try:
            return command(*args, **kwargs)
        except Interrupted as stop:
            return stop.exit_status

    return guarded


def to_stderr(text: str) -> None:
    print(clean(text), file=sys.stderr)


@stoppable
def run(config: Config, arguments: list[str], pool: Pool) -> int:
    command = command_line("run", arguments)
    work = functools.partial(launch.run_config, pool=pool, resume_command=command)
    status, sweep = drive(config, work, command)
    if status is not None:
        return status
    return 0 if sweep and any(record.state == "COMPLETE" for record in sweep.records) else 1


def command_line(name: str, arguments: list[str]) -> str:
    return shlex.join(["freshsweep", name, *map(shown_argument, arguments)])


def drive(
    config: Config, work: Callable[[Run, Config], None], command: str
) -> tuple[int | None, Sweep | None]:
    """Gives the exit status if the run was stopped, and the sweep as it was left."""
    stop: Halted | Interrupted | None = None
    remarks: list[str] = []
    with LiveDisplay(remarks=remarks) as display, open_config(config, display) as held:
        try:
            work(held, config)
        except (Halted, Interrupted) as error:
            stop = error
        sweep = held.sweep(alive=False) if held.has_begun else None
    if sweep:
        try:  # After a stop, the command that resumes it is the last line, and only that.
            print_summary(sweep if stop is None else replace(sweep, resume_command=None), remarks)
        except OSError as error:
            to_stderr(f"freshsweep: The summary cannot be written: {error.strerror}")
    if stop is not None:
        to_stderr(f"freshsweep: {stop}" if isinstance(stop, Halted) else "Stopped.")
        to_stderr(f"To resume, run the same command: {command}")
    return None if stop is None else stop.exit_status, sweep
