"""Open files, pipes and sockets."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from freshsweep.audit import first_use
from freshsweep.audit.probe import Audit, Probe
from freshsweep.audit.probes.resources import CHILD, GPU_FILES, PROCESS_GROUP, resource_tracker
from freshsweep.model.record import SOME_LIBRARY, Finding
from freshsweep.system import procfs
from freshsweep.system.user_code import module_file

_FEW_NULLS = 32  # Libraries silence their output with one or two, and the worker keeps some.
_RAW_OPENERS = (
    *(f"os.{name}" for name in ("dup", "eventfd", "memfd_create", "open", "pipe", "pipe2")),
    *("mkstemp", "openpty", "fopen"),
)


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


def _opener(target: str, audit: Audit) -> str | None:
    """An open file has a holder, which has its own finding, unless it is a bare descriptor."""
    attribution = audit.attribution
    for folder in Path(target).parents if target.startswith("/") else ():
        file = module_file(sys.modules.get(folder.name))
        if file and Path(file).parent == folder and not attribution.owners.has(folder.name):
            return folder.name  # It is one of that package's own files.
    if attribution.names(_RAW_OPENERS):
        return None
    if audit.leftovers or (attribution.has_imported and not audit.exact):
        return SOME_LIBRARY
    return attribution.unwitnessed(bool(audit.findings))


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
        if any(target.startswith(GPU_FILES) for target in opened.values()) or (
            opened and not self._had_driver and _cuda_driver_runs()
        ):
            self._had_driver = True
            # The driver opens pipes, sockets and events along with its devices.
            self._known |= {
                n: t for n, t in opened.items() if t.startswith(GPU_FILES) or t[0] != "/"
            }
        earlier = (*audit.findings, *audit.leftovers)
        owned = any(found.where in (CHILD, PROCESS_GROUP) for found in earlier)
        on_gpu = any(target.startswith(GPU_FILES) for target in now.values())
        nulls = sum(target == os.devnull for target in opened.values())
        for number, target in sorted(now.items() - self._known.items()):
            sort = _sort(target)
            if (
                audit.is_rank  # torch's store keeps its sockets, and a rank is never used again.
                or (
                    target.startswith(first_use.FILES)
                    and (target != os.devnull or nulls <= _FEW_NULLS)
                )
                or number == resource_tracker("_fd")
                or (sort == "eventfd" and on_gpu)
                or (sort != "file" and owned)
            ):
                continue
            what = target if sort == "file" else f"A descriptor ({sort})"
            yield Finding(
                kind="resource",
                where=f"open {sort}",
                detail=f"{what} is still open after the trial. Close it, or use a with block.",
                library=_opener(target, audit),
            )
        for number in self._known.keys() - now.keys():
            if not (target := self._known[number]).startswith(first_use.FILES) and not on_gpu:
                yield Finding(
                    kind="resource",
                    where=f"closed {_sort(target)}",
                    detail=f"The trial closed {target}, which was open before it. "
                    "Open it inside the objective.",
                    library=audit.attribution.unwitnessed(audit.attribution.names(["close"])),
                )
