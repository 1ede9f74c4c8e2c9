"""Threads, children, descriptors and process groups."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import torch.distributed as dist

from freshsweep.audit import first_use
from freshsweep.audit.names import code_name
from freshsweep.audit.probe import Audit, Probe, SettingsProbe
from freshsweep.model.record import Finding
from freshsweep.system import procfs

_GRACE_S = 0.05  # For a thread that has been told to stop, such as a closed queue's feeder.
_GPU = "/dev/nvidia"
_CHILD, _PROCESS_GROUP = "child process", "torch.distributed"


class Threads(Probe):
    """Python's threads. Native ones belong to pools, which are no leak."""

    def after_fork(self) -> None:
        self._known = set(sys._current_frames())

    def check(self, audit: Audit) -> Iterator[Finding]:
        if not (new := sys._current_frames().keys() - self._known):
            return
        threads = {thread.ident: thread for thread in threading.enumerate()}
        patience = time.monotonic() + _GRACE_S
        for ident in new:
            thread = threads.get(ident)
            name = "unnamed" if thread is None else re.sub(r"[-_]?\d+", "", thread.name)
            if name.startswith("freshsweep") or code_name(thread) in first_use.THREADS:
                continue
            while ident in sys._current_frames() and time.monotonic() < patience:
                time.sleep(0.0005)
            if ident in sys._current_frames():
                yield Finding(
                    kind="resource",
                    where=f"thread {name}",
                    detail=f'The thread "{name}" is still running after the trial. '
                    "Stop and join it, or close what owns it, before the objective returns.",
                )


def _children() -> list[psutil.Process]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # Reaps nothing.
    except ChildProcessError:
        return []
    return psutil.Process().children()


def _resource_tracker(attribute: str) -> object:
    """multiprocessing starts one helper process on first use, and keeps a pipe to it."""
    module = sys.modules.get("multiprocessing.resource_tracker")
    return module and getattr(module._resource_tracker, attribute, None)


class Children(Probe):
    def after_fork(self) -> None:
        self._known = {child.pid for child in _children()}

    def check(self, audit: Audit) -> Iterator[Finding]:
        for child in _children():
            if child.pid == _resource_tracker("_pid"):
                continue
            audit.has_children = True
            if child.pid not in self._known:
                with suppress(psutil.NoSuchProcess):
                    yield Finding(
                        kind="resource",
                        where=_CHILD,
                        detail=f"A child process ({child.name()}) outlives the trial. "
                        "Stop it and wait for it, or close its pool, before the objective returns.",
                    )


class ProcessGroups(SettingsProbe):
    kind = "resource"
    advice = "Call torch.distributed.destroy_process_group() in a finally block."
    remark = "The number of process groups in {where} went from {old} to {new} in the trial."

    def read(self) -> dict[str, object]:
        groups = len(dist.distributed_c10d._world.pg_map) if dist.is_available() else 0
        return {_PROCESS_GROUP: groups}


def _descriptors() -> dict[int, str]:
    """Without the standard ones, which the worker points at each trial's log."""
    return {n: name.removesuffix(" (deleted)") for n, name in procfs.descriptors().items() if n > 2}


def _sort(target: str) -> str:
    """ "file", "pipe", "socket", "eventfd" and so on."""
    if target.startswith("/"):
        return "file"
    return target.removeprefix("anon_inode:").strip("[]").partition(":")[0]


def _cuda_driver_runs() -> bool:
    """It starts a thread, with a pipe and an event, even where no GPU is in view."""
    return any(name.startswith("cuda") for name in procfs.threads().values())


class Descriptors(Probe):
    def after_fork(self) -> None:
        self._known = _descriptors()
        self._had_driver = _cuda_driver_runs()

    @contextmanager
    def library_import(self) -> Iterator[None]:
        before = _descriptors()
        yield
        self._known.update(_descriptors().items() - before.items())

    def check(self, audit: Audit) -> Iterator[Finding]:
        now = _descriptors()
        opened = dict(now.items() - self._known.items())
        if any(target.startswith(_GPU) for target in opened.values()) or (
            opened and not self._had_driver and _cuda_driver_runs()
        ):
            self._had_driver = True
            # The driver opens pipes, sockets and events along with its devices.
            self._known |= {n: t for n, t in opened.items() if t.startswith(_GPU) or t[0] != "/"}
        owned = any(found.where in (_CHILD, _PROCESS_GROUP) for found in audit.findings)
        on_gpu = any(target.startswith(_GPU) for target in now.values())
        for number, target in sorted(now.items() - self._known.items()):
            sort = _sort(target)
            if (
                audit.is_rank  # torch's store keeps its sockets, and a rank is never used again.
                or target.startswith(first_use.FILES)
                or number == _resource_tracker("_fd")
                or (sort == "eventfd" and on_gpu)
                or (sort != "file" and owned)
            ):
                continue
            what = target if sort == "file" else f"A descriptor ({sort})"
            yield Finding(
                kind="resource",
                where=f"open {sort}",
                detail=f"{what} is still open after the trial. Close it, or use a with block.",
            )
        for number in self._known.keys() - now.keys():
            if not (target := self._known[number]).startswith(first_use.FILES) and not on_gpu:
                yield Finding(
                    kind="resource",
                    where=f"closed {_sort(target)}",
                    detail=f"The trial closed {target}, which was open before it. "
                    "Open it inside the objective.",
                )
