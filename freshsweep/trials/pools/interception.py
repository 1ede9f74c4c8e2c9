"""Noticing that a trial starts a new interpreter for a pool, and asking for a sibling instead.

multiprocessing and the libraries that follow it call `_posixsubprocess.fork_exec` themselves, to
run an entry point of theirs with some descriptors. `subprocess` holds its own reference to that
function, so the programs that it starts are never seen here.
"""

import _posixsubprocess
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from freshsweep.trials import siblings
from freshsweep.trials.pools import adoption, inheritance
from freshsweep.trials.pools.interpreter import NewInterpreter

_FORK_EXEC: Any = _posixsubprocess.fork_exec
_NO_REDIRECTION = (-1,) * 6
_NO_SETUP = (False, False, -1, None, None, None, -1, None)  # From `restore_signals` on.


def install() -> None:
    adoption.install()
    _posixsubprocess.fork_exec = _fork_exec


def _fork_exec(*arguments: Any) -> int:
    if interpreter := _interpreter_for(arguments):
        with suppress(OSError):  # A real start may work, or else will say what is wrong.
            return adoption.adopt(siblings.start(interpreter, interpreter.descriptors))
    pid: int = _FORK_EXEC(*arguments)
    return pid


def _interpreter_for(arguments: tuple[Any, ...]) -> NewInterpreter | None:
    """None unless a sibling would behave as this process would."""
    if adoption.is_pool_child() or not siblings.available():
        return None  # A pool's child is killed with its descendants, so they must be real.
    if arguments[6:12] != _NO_REDIRECTION or arguments[14:22] != _NO_SETUP:
        return None
    words, programs, closes, passed, folder, entries = arguments[:6]
    argv = tuple(map(os.fsdecode, words))
    if list(map(os.fsdecode, programs)) != [sys.executable] or not (closes and passed) or folder:
        return None
    env = dict(os.environ) if entries is None else _as_dict(entries)
    flags = tuple(subprocess._args_from_interpreter_flags())  # type: ignore[attr-defined]
    rest = argv[1 + len(flags) :] if argv[1 : 1 + len(flags)] == flags else argv[1:]
    if len(rest) < 2 or rest[0] not in ("-c", "-m") or not inheritance.suits(env):
        return None
    ignored = [number for number in signal.Signals if signal.getsignal(number) == signal.SIG_IGN]
    return NewInterpreter(
        argv=argv,
        entry=rest,
        env=env,
        folder=os.getcwd(),
        descriptors=tuple(sorted({0, 1, 2, *passed})),
        parent=os.getpid(),
        cpus=os.sched_getaffinity(0),
        blocked=signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        ignored=ignored,
    )


def _as_dict(entries: Sequence[bytes]) -> dict[str, str]:
    return {name: value for name, _, value in (os.fsdecode(e).partition("=") for e in entries)}
