"""What every probe has in common."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar

from freshsweep.audit.names import words
from freshsweep.model.record import Finding, FindingKind
from freshsweep.system.doubts import Doubts

if TYPE_CHECKING:
    from freshsweep.audit.attribution import Attribution

_COMMON_WORDS = frozenset(
    {"backends", "c", "cuda", "enabled", "get", "is", "nn", "numpy", "os", "set", "sys", "torch"}
)


class OutOfTime(Exception):
    """The audit would take longer than its budget."""


class Effort(Enum):
    """How much goes into the baseline."""

    VOUCH = auto()
    """All that it takes to use a worker again."""
    NAME = auto()
    """Enough to name leaks: large data is sampled, and a trial's own imports are not walked."""
    GLANCE = auto()
    """For a baseline that serves a single trial: of libraries, only their globals."""
    OWN = auto()
    """Where even that would hold trials up: of libraries, only what the user's code names."""


@dataclass
class Audit:
    """One audit's limits, and what its probes have found so far."""

    deadline: float
    """In this thread's CPU time, which other work on the machine does not use up."""
    exact: bool
    """False if the worker exits anyway, so that large data may be sampled."""
    is_rank: bool
    doubts: Doubts
    """Why it can't vouch for the worker, whatever it found."""
    attribution: Attribution
    out_of_time: bool = False
    findings: list[Finding] = field(default_factory=list)
    """What the user's code left. If the audit is exact, they end in a line for each library."""
    leftovers: list[Finding] = field(default_factory=list)
    """What libraries left by themselves. One that is not exact stops naming them early."""
    has_children: bool = False
    has_busy_children: bool = False
    """Whether any is the user's, or may be using a GPU."""
    may_hold_gpu_memory: bool = False
    explained: Counter[str] = field(default_factory=Counter)
    """The bytes on each device that a finding has already named."""

    @property
    def clean(self) -> bool:
        return not (self.findings or self.leftovers or self.doubts or self.out_of_time)

    @property
    def holds_gpu(self) -> bool:
        """Whether the next trial should wait for this worker's GPU memory, or its children."""
        return self.may_hold_gpu_memory or self.has_busy_children

    @property
    def is_late(self) -> bool:
        return time.thread_time() > self.deadline

    def require_time(self) -> None:
        if self.is_late:
            raise OutOfTime


class Probe:
    """Watches one kind of state. The constructor takes the baseline."""

    watches_every_import: ClassVar[bool] = False
    """Whether it needs `library_import` also where the worker exits anyway. It must be quick."""

    def __init__(self) -> None:
        self.after_fork()

    def after_fork(self) -> None:
        """Takes what the worker's own setup changed into the baseline."""

    @contextmanager
    def library_import(self) -> Iterator[None]:
        """Surrounds a trial's import of a library, whose effects may join the baseline."""
        yield

    def check(self, audit: Audit) -> Iterator[Finding]:
        raise NotImplementedError


class SettingsProbe(Probe):
    """A probe of state that can be read as a table of plain values. None means unset."""

    kind: ClassVar[FindingKind]
    advice: ClassVar[str] = "Set it before the sweep starts, or restore it in a finally block."
    remark: ClassVar[str] = "{where} is {new} after the trial, and was {old} before."
    imports_may_change: ClassVar[bool] = False
    spellings: ClassVar[tuple[str, ...]] = ()
    """Names with which code changes these settings, beyond the words of the settings' own."""

    def read(self) -> dict[str, object]:
        raise NotImplementedError

    def describe(self, where: str, old: Any, new: Any) -> str:
        if type(new) is dict:
            old = old or self._imported.get(where) or {}
            changed = (name for name, value in new.items() if value != old.get(name))
            parts = (f"{name} is {new[name]} and was {old.get(name)}" for name in changed)
            return f"The trial left {where} changed: {'; '.join(parts)}."
        was, now = ("unset" if value is None else value for value in (old, new))
        return self.remark.format(where=where, old=was, new=now)

    def library(self, where: str, new: Any, attribution: Attribution) -> str | None:
        """The library that changed the setting by itself, or None if the user's code did."""
        old = self._baseline.get(where)
        parts = [k for k in new if new[k] != old.get(k)] if type(old) is type(new) is dict else []
        own = {word for name in (where.rpartition(".")[2], *parts) for word in words(name)}
        is_named = bool(own & attribution.dealings.words - _COMMON_WORDS)
        return attribution.unwitnessed(
            is_named or attribution.names(("__enter__", *self.spellings))
        )

    def after_fork(self) -> None:
        self._baseline = self.read()
        self._imported: dict[str, object] = {}

    @contextmanager
    def library_import(self) -> Iterator[None]:
        if not self.imports_may_change:
            yield
            return
        before = self.read()
        yield
        after = self.read()
        for where in before.keys() | after.keys():
            if before.get(where) != after.get(where) and self._expected(where, before.get(where)):
                self._imported[where] = after.get(where)

    def _expected(self, where: str, value: object) -> bool:
        # The value from before an import stays valid: the importer may have put it back.
        original = self._baseline.get(where)
        return value in (original, self._imported.get(where, original))

    def check(self, audit: Audit) -> Iterator[Finding]:
        now = self.read()
        if now == self._baseline:
            return
        for where in sorted(now.keys() | self._baseline.keys()):
            if not self._expected(where, now.get(where)):
                what = self.describe(where, self._baseline.get(where), now.get(where))
                library = self.library(where, now.get(where), audit.attribution)
                detail = f"{what} {self.advice}"
                yield Finding(kind=self.kind, where=where, detail=detail, library=library)
