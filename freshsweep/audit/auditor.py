"""The audit: a baseline before the first trial, and a comparison with it after each."""

from __future__ import annotations

import os
import pkgutil
import sys
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

import torch

from freshsweep.audit.attribution import Attribution
from freshsweep.audit.judge import leftovers
from freshsweep.audit.probe import Audit, Effort, OutOfTime, Probe
from freshsweep.system.doubts import Doubts
from freshsweep.system.user_code import is_user_file

if TYPE_CHECKING:
    from freshsweep.audit.probes.objects import Objects

# By name, since one that cannot even be imported must not stop the others. The last ones
# judge by what the earlier ones have found.
_PROBES = {
    "torch_state": ("Autocast", "TorchFlags", "CudaSelection", "InteropThreads", "CompiledCode"),
    "process_state": ("Environment", "SignalState", "Kernel", "Interpreter"),
    "resources": ("Threads", "Children", "ProcessGroups"),
    "objects": ("Objects",),
    "library_settings": ("LibrarySettings",),
    "descriptors": ("Descriptors",),
    "growth": ("GpuGrowth", "HostGrowth"),
}


def _failure_of(probe: str, doubts: Doubts) -> AbstractContextManager[None]:
    return doubts.on_failure(f"The audit is incomplete, because its probe {probe} failed")


def import_probes(doubts: Doubts) -> list[Any]:
    classes = []
    for module, names in _PROBES.items():
        for name in names:
            with _failure_of(name, doubts):
                classes.append(pkgutil.resolve_name(f"{__package__}.probes.{module}:{name}"))
    return classes


class Auditor:
    """Takes the baseline when it is made. A process has only one."""

    def __init__(self, objective: object, effort: Effort, *, is_a_librarys: bool = False) -> None:
        self._probes: list[Probe] = []
        self._objects: Objects | None = None
        self._doubts = Doubts()
        self._effort = effort
        self._attribution = attribution = Attribution(objective, is_a_librarys)
        self._import_s = 0.0  # A new worker would spend it again.
        self._watching: int | None = None
        """The process whose imports join the baseline: not a child that a trial forks."""
        # A finder would see the loading of a module begin, but not end.
        machinery: Any = sys.modules["_frozen_importlib"]
        self._load, machinery._load_unlocked = machinery._load_unlocked, self._load_watched
        for cls in import_probes(self._doubts):  # No import must follow the baseline of objects.
            with _failure_of(cls.__name__, self._doubts):
                if cls.__name__ in _PROBES["objects"]:
                    self._objects = probe = cls(objective, attribution, effort)
                elif cls.__name__ in _PROBES["library_settings"]:
                    probe = cls(attribution, effort)
                else:
                    probe = cls()
                self._probes.append(probe)
        self._watching = os.getpid()

    def after_fork(self) -> None:
        """Takes the worker's own setup into the baseline."""
        self._watching = os.getpid()
        for probe in self._probes:
            with _failure_of(type(probe).__name__, self._doubts):
                probe.after_fork()

    def audit(self, budget_s: float, *, will_reuse: bool, is_rank: bool = False) -> Audit:
        """Call `meter.release_caches` first. Only a baseline of `Effort.VOUCH` allows reuse."""
        deadline = time.thread_time() + budget_s + self._import_s
        audit = Audit(deadline, will_reuse, is_rank, Doubts(self._doubts), self._attribution)
        audit.may_hold_gpu_memory = torch.cuda.is_initialized()  # Until its probe knows better.
        self._watching = None
        for probe in self._probes:
            with _failure_of(type(probe).__name__, audit.doubts):
                try:
                    for found in probe.check(audit):
                        (audit.leftovers if found.library else audit.findings).append(found)
                except OutOfTime:
                    audit.out_of_time = True
        self._watching = os.getpid()
        distinct = {(found.kind, found.where): found for found in reversed(audit.findings)}
        audit.findings = list(distinct.values())[::-1]
        if will_reuse:
            in_use = self._attribution.dealings.libraries
            audit.findings += leftovers.by_library(audit.leftovers, in_use)
        return audit

    def _load_watched(self, spec: ModuleSpec) -> Any:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if (pid := os.getpid()) != self._watching or not on_main_thread or self._objects is None:
            return self._load(spec)
        if self._attribution.owners.has(spec.name) or is_user_file(spec.origin or ""):
            module = self._load(spec)
            with _failure_of("Objects", self._doubts):
                self._objects.imported(spec)
            return module
        started, watches = time.monotonic(), ExitStack()
        self._watching = None  # What a library imports in turn is a part of its own import.
        with _failure_of("of imports", self._doubts):
            # Growth is entered first and left last, so that it counts the larger baseline too.
            for probe in reversed(self._probes):
                if self._effort is Effort.VOUCH or probe.watches_every_import:
                    watches.enter_context(probe.library_import())
        self._attribution.origins.importing = spec.name
        try:
            return self._load(spec)
        finally:  # A failure is often caught, and what the import has loaded stays loaded.
            self._attribution.loaded(spec.name)
            with _failure_of("of imports", self._doubts):
                watches.close()
            self._import_s += time.monotonic() - started
            self._watching = pid
