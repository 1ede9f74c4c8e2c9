"""Finding a driver's processes by their roles."""

import re
from contextlib import suppress

import psutil

ROLES = ("driver", "supervisor", "template", "worker")
RAYS_OWN = ("dispatcher", "raylet", "gcs", "agent")
_MARKS = {
    "supervisor": ("FreshsweepSupervisor", 0),
    "template": ("workers.forked.template", 1),
    "worker": ("workers.forked.template", 2),
    "dispatcher": ("pool.ray.dispatcher", 1),
    "raylet": (r"^\S*/raylet ", 0),
    "gcs": (r"^\S*/gcs_server ", 0),
    "agent": (r"^(?!\S*/raylet ).*(agent\.py|ray::\w+Agent)", 0),
}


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
    words, depth = _MARKS[role]
    # A keeper, its program and that program's forks have one command line.
    forks = {process for process, line in commands.items() if re.search(words, line)}
    found = []
    for process in sorted(forks, key=lambda process: process.pid):
        with suppress(psutil.Error):
            found += [process] * (len(forks.intersection(process.parents())) == depth)
    return found
