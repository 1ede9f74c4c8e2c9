"""Telling whether the process that left its name in a database is gone."""

import functools
import hashlib
import socket

import psutil


@functools.cache
def this_machine() -> str:
    """The same where pids mean the same. Containers may share a host's name, but not pid 1."""
    try:
        first = f"{psutil.Process(1).create_time() - psutil.boot_time():.2f}"
    except psutil.Error:
        first = "hidden"
    return hashlib.sha256(f"{socket.gethostname()} {first}".encode()).hexdigest()[:12]


def has_died(machine: str, pid: int) -> bool:
    """False where that cannot be known from here."""
    return machine == this_machine() and is_gone(pid)


def is_gone(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return not psutil.pid_exists(pid)
