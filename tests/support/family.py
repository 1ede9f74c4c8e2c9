"""Finding a driver's processes by their roles."""

from contextlib import suppress

import psutil

ROLES = ("driver", "supervisor", "template", "worker")


def family(driver):
    """Each living descendant's command line."""
    commands = {}
    for process in psutil.Process(driver).children(recursive=True):
        with suppress(psutil.Error):
            commands[process] = " ".join(process.cmdline())
    return commands


def find(driver, role):
    if role == "driver":
        return [psutil.Process(driver)]
    commands = family(driver)
    if role == "supervisor":
        return [process for process, line in commands.items() if "FreshsweepSupervisor" in line]
    # A keeper, its template and the workers are forks of one command line.
    forks = {process for process, line in commands.items() if "workers.forked.template" in line}
    found = []
    for process in sorted(forks, key=lambda process: process.pid):
        with suppress(psutil.Error):
            found += [process] * (
                len(forks.intersection(process.parents())) == 1 + (role == "worker")
            )
    return found
