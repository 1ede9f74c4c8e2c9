"""Getting a cached result: from the store, after another process has put it there if need be.

The trial that asks first reads the same file as every other, and the function never runs in it.
"""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from freshsweep.errors import FreshsweepError, TrialError
from freshsweep.system import processes
from freshsweep.trials import context, seeding, siblings
from freshsweep.trials.caching import mapped, scope
from freshsweep.trials.caching.cached_call import CachedCall
from freshsweep.trials.caching.decorator import CachedFunction
from freshsweep.trials.caching.entries import StoreEntry, WatchedArguments, command_line
from freshsweep.trials.caching.scope import CacheScope

_DEEPEST = 200  # Each level is a process that waits.

_chain: tuple[StoreEntry, ...] = ()
"""The calls that wait for this process, the innermost last."""


class _Stored(BaseException):
    """Ends a sibling's import, once that has made the call for which the sibling is there."""


@dataclass(frozen=True)
class _Raised:
    """An exception, on its way to the process that asked."""

    summary: str
    traceback: str
    pickled: bytes | None

    @classmethod
    def of(cls, error: BaseException, given: mapped.Given) -> "_Raised":
        report, pickled = traceback.TracebackException.from_exception(error), None
        while report.stack and report.stack[0].filename == __file__:
            del report.stack[0]
        with suppress(Exception):
            pickled = mapped.dumps(error, given)
        summary = next(report.format_exception_only()).strip()
        return cls(summary, "".join(report.format()).rstrip(), pickled)

    @staticmethod
    def found_in(report: BinaryIO) -> "_Raised | None":
        report.seek(0)
        data = report.read()
        return pickle.loads(data) if data else None

    def write(self, report: int) -> None:
        with open(report, "wb", closefd=False) as file:
            pickle.dump(self, file)

    def rebuilt(self, call: CachedCall) -> BaseException:
        error: BaseException = TrialError(self.summary)
        with suppress(Exception):
            error = mapped.loads(self.pickled, call.given) if self.pickled else error
        error.__notes__ = [f"In the cached function {call.name}:\n{self.traceback}"]
        return error


def obtain(
    run: CacheScope, function: CachedFunction[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    call = CachedCall(run, function, args, kwargs)
    argv = command_line() if run.is_command else None
    entry = StoreEntry(os.path.join(run.folder, call.key), call.name, argv)
    if not entry.exists():
        _fill(entry, call)
    with seeding.generators_kept():  # Unpickling may construct a model, or import a library.
        return entry.read(call.given)


def _fill(entry: StoreEntry, call: CachedCall) -> None:
    if _chain and scope.importing:  # This process is there for no trial, and every import is alike.
        _store(entry, call.run, call.parts, call.given)
        if entry == _chain[-1]:
            raise _Stored
        return
    if entry in _chain:
        raise RecursionError(f"the cached function {call.name} needs its own result")
    if len(_chain) >= _DEEPEST:
        raise RecursionError(f"cached functions call each other more than {_DEEPEST} deep")
    with entry.locked():
        if entry.exists():
            return
        if siblings.available():
            raised, status = _ask_sibling(entry, call)
        elif _can_fork():
            raised, status = _ask_fork(entry, call)
        else:  # Then no worker will come from this template either.
            _run_for(entry, call)
            return
    if raised:
        raise raised.rebuilt(call)
    if not entry.exists():
        code = os.waitstatus_to_exitcode(status)
        end = f"was killed by {processes.signal_name(-code)}" if code < 0 else f"exited ({code})"
        raise FreshsweepError(f"The process that ran the cached function {call.name} {end}.")


def _ask_sibling(entry: StoreEntry, call: CachedCall) -> tuple[_Raised | None, int]:
    is_imported = call.parts[0].label and not call.run.sends_user_code
    path = () if is_imported else tuple(map(os.path.abspath, sys.path))
    job = _Computation((*_chain, entry), call.run, call.pickled(), path)
    with _report_file() as report:
        pid = siblings.start(job, [report.fileno()])
        try:
            status = siblings.wait_status(pid)
        except BaseException:  # Such as an alarm of the trial's. The lock is about to go.
            processes.signal_all([pid, *processes.descendants(pid)], signal.SIGKILL)
            raise
        return _Raised.found_in(report), status or 0


def _can_fork() -> bool:
    if sys.modules["torch"].cuda.is_initialized():
        return False
    return processes.threads_lost_in_a_fork() <= set(scope.threads_before_import)


def _run_for(entry: StoreEntry, call: CachedCall) -> None:
    global _chain
    _chain = (entry,)
    try:
        _store(entry, call.run, call.parts, call.given)
    finally:
        _chain = ()


def _ask_fork(entry: StoreEntry, call: CachedCall) -> tuple[_Raised | None, int]:
    """For the template's own import, which no trial has touched."""
    with _report_file() as report:
        if (pid := os.fork()) == 0:
            try:
                _run_for(entry, call)
            except BaseException as error:
                _Raised.of(error, call.given).write(report.fileno())
            finally:
                os._exit(0)
        status = os.waitpid(pid, 0)[1]
        return _Raised.found_in(report), status


def _report_file() -> BinaryIO:
    """Not a pipe, which would fill up, and which a child of the function could hold open."""
    return open(processes.memory_file(), "rb")


@dataclass(frozen=True)
class _Computation:
    """A sibling's job."""

    chain: tuple[StoreEntry, ...]
    run: CacheScope
    call: bytes
    path: tuple[str, ...]
    """Where to look for a module that the trial has imported."""

    def __call__(self, job_input: siblings.JobInput) -> int:
        global _chain
        _chain, entry, given = self.chain, self.chain[-1], {}
        try:
            if job_input.load_program and not self.run.sends_user_code:
                job_input.load_program()
            sys.path += [folder for folder in self.path if folder not in sys.path]
            if entry.argv is not None:
                sys.argv = WatchedArguments(entry.argv)  # type: ignore[assignment]
            parts, given = pickle.loads(self.call)
            _store(entry, self.run, parts, given)
        except _Stored:
            pass
        except BaseException as error:
            _Raised.of(error, given).write(job_input.descriptors[0])
        return 0


def _store(entry: StoreEntry, run: CacheScope, parts: Any, given: mapped.Given) -> None:
    function, args, kwargs = parts
    with seeding.generators_kept(), context.withheld(f"the cached function {entry.name}"):
        seeding.seed_generators(run.seed)
        entry.write(function.__wrapped__(*args, **kwargs), given)
