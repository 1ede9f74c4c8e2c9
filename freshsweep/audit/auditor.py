"""The audit: a baseline before the first trial, and a comparison with it after each."""

from __future__ import annotations

import os
import pkgutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from freshsweep.audit.imports import ImportHook
from freshsweep.audit.probe import Effort, OutOfTime, Probe, Scope
from freshsweep.model.record import Finding
from freshsweep.system.doubts import Doubts

if TYPE_CHECKING:
    from freshsweep.audit.probes.objects import Objects

# By name, since one that cannot even be imported must not stop the others.
_PROBES = {
    "torch_state": ("Autocast", "TorchFlags", "CudaSelection", "InteropThreads", "CompiledCode"),
    "process_state": ("Environment", "SignalState", "Kernel", "Interpreter", "Numerics"),
    "resources": ("Threads", "Children", "ProcessGroups", "Descriptors"),
    "objects": ("Objects",),
    "growth": ("GpuGrowth", "HostGrowth"),
}


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    doubts: list[str]
    """Why the audit can't vouch for the worker, whatever it found."""
    out_of_time: bool

    @property
    def clean(self) -> bool:
        return not (self.findings or self.doubts or self.out_of_time)


def _failure_of(probe: str, doubts: Doubts) -> AbstractContextManager[None]:
    return doubts.on_failure(f"The audit is incomplete, because its probe {probe} failed")


class Auditor:
    """Takes the baseline when it is made. A process has one at a time."""

    def __init__(self, objective: object, effort: Effort) -> None:
        self._probes: list[Probe] = []
        self._objects: Objects | None = None
        self._doubts = Doubts()
        self._import_s = 0.0  # A new worker would spend it again.
        self._hook = ImportHook(self._library_import, self._users_import, self._is_users)
        classes = []  # All are imported first: no import must follow the baseline of objects.
        for module, names in _PROBES.items():
            for name in names:
                with _failure_of(name, self._doubts):
                    classes.append(pkgutil.resolve_name(f"{__package__}.probes.{module}:{name}"))
        for cls in classes:
            with _failure_of(cls.__name__, self._doubts):
                if cls.__name__ in _PROBES["objects"]:
                    self._objects = probe = cls(objective, effort)
                else:
                    probe = cls()
                self._probes.append(probe)
        self._hook.pid = os.getpid()

    def after_fork(self) -> None:
        """Takes the worker's own setup into the baseline."""
        self._hook.pid = os.getpid()
        for probe in self._probes:
            with _failure_of(type(probe).__name__, self._doubts):
                probe.after_fork()

    def audit(self, budget_s: float, *, will_reuse: bool, is_rank: bool = False) -> Audit:
        """Call `meter.release_caches` first. Only a baseline of `Effort.VOUCH` allows reuse."""
        deadline = time.thread_time() + budget_s + self._import_s
        scope = Scope(deadline, will_reuse, is_rank, Doubts(self._doubts))
        out_of_time = False
        self._hook.pid = None
        for probe in self._probes:
            with _failure_of(type(probe).__name__, scope.doubts):
                try:
                    scope.findings.extend(probe.check(scope))
                except OutOfTime:
                    out_of_time = True
        self._hook.pid = os.getpid()
        distinct = {(found.kind, found.where): found for found in reversed(scope.findings)}
        return Audit(list(distinct.values())[::-1], scope.doubts, out_of_time)

    def _is_users(self, module: str) -> bool:
        return self._objects is not None and self._objects.owners.has(module)

    def _users_import(self, module: str) -> None:
        if self._objects is not None:
            with _failure_of("Objects", self._doubts):
                self._objects.imported(module)

    @contextmanager
    def _library_import(self) -> Iterator[None]:
        started = time.monotonic()
        with ExitStack() as watches:
            with _failure_of("of imports", self._doubts):
                # Growth is entered first and left last, so that it counts the larger baseline too.
                for probe in reversed(self._probes):
                    watches.enter_context(probe.library_import())
            yield
            with _failure_of("of imports", self._doubts):
                watches.close()
        self._import_s += time.monotonic() - started
