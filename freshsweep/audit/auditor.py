"""The audit: a baseline before the first trial, and a comparison with it after each."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from freshsweep.audit.growth import CudaContext, GpuGrowth, HostGrowth
from freshsweep.audit.imports import ImportHook
from freshsweep.audit.objects import Objects
from freshsweep.audit.probe import Doubt, Effort, OutOfTime, Probe, Scope
from freshsweep.audit.process import Environment, Interpreter, Kernel, Numerics, Signals
from freshsweep.audit.resources import Children, Descriptors, ProcessGroups, Threads
from freshsweep.audit.torch_flags import (
    Autocast,
    CompiledCode,
    CudaSelection,
    InteropThreads,
    TorchFlags,
)
from freshsweep.model.record import Finding

_BEFORE_OBJECTS: tuple[Callable[[], Probe], ...] = (
    CudaContext,
    Autocast,
    TorchFlags,
    CudaSelection,
    InteropThreads,
    CompiledCode,
    Environment,
    Signals,
    Kernel,
    Interpreter,
    Numerics,
    Threads,
    Children,
    ProcessGroups,
    Descriptors,
)
_AFTER_OBJECTS: tuple[Callable[[], Probe], ...] = (GpuGrowth, HostGrowth)


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    doubt: str | None
    """Why the audit can't vouch for the worker, whatever it found."""

    @property
    def clean(self) -> bool:
        return not self.findings and self.doubt is None


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A collection runs finalizers, which could change a dict while it is read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Auditor:
    """Takes the baseline when it is made. A process has one at a time."""

    def __init__(self, objective: object, *, effort: Effort = Effort.VOUCH) -> None:
        self._probes: list[Probe] = []
        self._objects: Objects | None = None
        self._doubt: str | None = None
        self._import_s = 0.0  # A new worker would spend it again.
        self._hook = ImportHook(self._library_import, self._users_import, self._is_users)
        for make in _BEFORE_OBJECTS:
            with self._doubting(make.__name__):
                self._probes.append(make())
        with self._doubting("Objects"), _undisturbed():
            self._objects = Objects(objective, effort)
            self._probes.append(self._objects)
        for make in _AFTER_OBJECTS:
            with self._doubting(make.__name__):
                self._probes.append(make())
        self._hook.pid = os.getpid()

    @contextmanager
    def _doubting(self, probe: str) -> Iterator[None]:
        """A probe that fails spoils the baseline, but never the trial."""
        try:
            yield
        except Exception as error:
            self._doubt = self._doubt or _reason(probe, error)

    def after_fork(self) -> None:
        """Takes the worker's own setup into the baseline."""
        self._hook.pid = os.getpid()
        for probe in self._probes:
            with self._doubting(type(probe).__name__):
                probe.after_fork()

    def audit(self, budget_s: float, *, will_reuse: bool) -> Audit:
        """Call `meter.release_caches` first. Unless `will_reuse`, large data is only sampled."""
        scope = Scope(time.monotonic() + budget_s + self._import_s, exact=will_reuse)
        doubt = self._doubt
        self._hook.pid = None
        for probe in self._probes:
            try:
                with _undisturbed() if probe is self._objects else ExitStack():
                    for finding in probe.check(scope):
                        scope.findings.append(finding)
            except Exception as error:
                doubt = doubt or _reason(type(probe).__name__, error)
        self._hook.pid = os.getpid()
        distinct = {(found.kind, found.where): found for found in reversed(scope.findings)}
        return Audit(list(distinct.values())[::-1], doubt)

    def _is_users(self, module: str) -> bool:
        return self._objects is not None and self._objects.owners.has(module)

    def _users_import(self, module: str) -> None:
        if self._objects is not None:
            with self._doubting("Objects"), _undisturbed():
                self._objects.imported(module)

    @contextmanager
    def _library_import(self) -> Iterator[None]:
        # Growth is entered first and left last, so that it counts the larger baseline too.
        started = time.monotonic()
        watches = [probe.library_import() for probe in reversed(self._probes)]
        with self._doubting("import"), _undisturbed():
            for watch in watches:
                watch.__enter__()
        yield
        with self._doubting("import"), _undisturbed():
            for watch in reversed(watches):
                watch.__exit__(None, None, None)
        self._import_s += time.monotonic() - started


def _reason(probe: str, error: Exception) -> str:
    if isinstance(error, OutOfTime):
        return "it would take longer than starting a new worker"
    if isinstance(error, Doubt):
        return str(error)
    return f"the probe {probe} failed with {type(error).__name__}: {error}"
