"""What the kernel, libc, Python and NumPy keep for each process."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps each answer in a slow enum.
import _socket
import _tracemalloc
import ctypes
import decimal
import faulthandler
import gc
import itertools
import locale
import os
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from freshsweep.audit import first_use
from freshsweep.audit.attribution import Attribution
from freshsweep.audit.names import code_name
from freshsweep.audit.probe import SettingsProbe

_LIBC = ctypes.CDLL(None)
_ENVIRON = ctypes.POINTER(ctypes.c_char_p).in_dll(_LIBC, "environ")
_ROUNDING = ctypes.CDLL("libm.so.6").fegetround
_LIMITS = {name: limit for name, limit in vars(resource).items() if name.startswith("RLIMIT_")}
_LIMITS.pop("RLIMIT_OFILE", None)  # Another name for RLIMIT_NOFILE.
_SIGNALS = {int(number): f"the handler of {number.name}" for number in signal.Signals}
_TIMERS = {name: timer for name, timer in vars(signal).items() if name.startswith("ITIMER_")}


class Environment(SettingsProbe):
    kind = "process-state"
    advice = "Set it before the sweep starts, or pass the value as an argument."
    imports_may_change = True

    def read(self) -> dict[str, object]:
        # libc's table, unlike os.environ, also shows os.putenv and native code's setenv.
        pointers = map(_ENVIRON.__getitem__, itertools.count()) if _ENVIRON else iter(())
        entries: Iterator[bytes] = itertools.takewhile(bool, pointers)
        pairs = (os.fsdecode(entry).partition("=") for entry in entries)
        return {
            f'os.environ["{name}"]': value
            for name, _, value in pairs
            if not name.startswith(first_use.VARIABLES)
        }

    def describe(self, where: str, old: object, new: object) -> str:
        verb = "set" if old is None else "deleted" if new is None else "changed"
        return f"The trial {verb} {where}."

    def library(self, where: str, new: object, attribution: Attribution) -> str | None:
        name = where.removeprefix('os.environ["').removesuffix('"]')
        unseen = attribution.unwitnessed(attribution.names(("putenv", "setenv", "unsetenv")))
        return attribution.origins.variables.get(name, unseen)


class SignalState(SettingsProbe):
    kind = "process-state"
    advice = "Put the earlier one back in a finally block."
    imports_may_change = True
    spellings = ("signal.signal", "alarm", "setitimer", "pthread_sigmask")

    def read(self) -> dict[str, object]:
        state: dict[str, object] = {}
        for number, where in _SIGNALS.items():
            handler = _signal.getsignal(number)
            if type(handler) is int:
                state[where] = "SIG_IGN" if handler else None
            elif handler is not None and code_name(handler) not in first_use.HANDLERS:
                state[where] = f"{code_name(handler)} at {id(handler):#x}"
        state["the set of blocked signals"] = sorted(_signal.pthread_sigmask(signal.SIG_BLOCK, ()))
        for name, timer in _TIMERS.items():
            state[f"the timer {name}"] = "running" if signal.getitimer(timer)[0] else "stopped"
        return state

    def library(self, where: str, new: object, attribution: Attribution) -> str | None:
        module, dot, _ = new.partition(".") if type(new) is str else ("", "", "")
        maker = attribution.owners.library(module) if dot and module in sys.modules else None
        return maker or attribution.unwitnessed(attribution.names(self.spellings))


class Kernel(SettingsProbe):
    kind = "process-state"
    spellings = (
        *("chdir", "fchdir", "setpriority", "cpu_affinity", "setrlimit"),
        *("setpgid", "setpgrp", "setsid", "fesetround"),
    )

    def read(self) -> dict[str, object]:
        umask = os.umask(0o077)  # It can only be read by setting it.
        os.umask(umask)
        try:
            folder = os.getcwd()
        except FileNotFoundError:
            folder = "a deleted folder"
        return {
            "the working directory": folder,
            "os.umask": f"{umask:#o}",
            "os.nice": os.getpriority(os.PRIO_PROCESS, 0),
            "os.sched_setaffinity": sorted(os.sched_getaffinity(0)),
            "the process group": os.getpgrp(),
            "the floating-point rounding mode": _ROUNDING(),
            **{name: resource.getrlimit(limit) for name, limit in _LIMITS.items()},
        }


def _named(function: object) -> str | None:
    return None if function is None else code_name(function)


def _plain(options: Any) -> dict[str, object]:
    simple = (bool, int, float, str, type(None))
    return {k: v if type(v) in simple else code_name(v) for k, v in options.items()}


class Interpreter(SettingsProbe):
    """Settings of Python, NumPy and scikit-learn that no module's globals show."""

    kind = "process-state"
    imports_may_change = True
    spellings = ("gc.disable", "gc.enable", "getcontext", "setcontext", "__enter__")

    def library(self, where: str, new: object, attribution: Attribution) -> str | None:
        module, _, setter = where.rpartition(".")
        if module == "sklearn" and module not in attribution.dealings.libraries:
            return module  # Another library has imported it, and `set_config` is a common name.
        return attribution.unwitnessed(
            attribution.names((setter, f"{module}.enable", f"{module}.start", *self.spellings))
        )

    def read(self) -> dict[str, object]:
        context = decimal.getcontext()
        stack_size = threading.stack_size()  # Reading it resets it.
        threading.stack_size(stack_size)
        csv = sys.modules.get("_csv")
        sklearn = getattr(sys.modules.get("sklearn._config"), "get_config", None)
        return {
            "gc.isenabled()": gc.isenabled(),
            "gc.set_threshold": gc.get_threshold(),
            "gc.set_debug": gc.get_debug(),
            "sys.setrecursionlimit": sys.getrecursionlimit(),
            "sys.setswitchinterval": sys.getswitchinterval(),
            "sys.set_int_max_str_digits": sys.get_int_max_str_digits(),
            "sys.settrace": _named(sys.gettrace()),
            "sys.setprofile": _named(sys.getprofile()),
            "threading.stack_size": stack_size,
            "locale.setlocale": locale.setlocale(locale.LC_ALL),
            "socket.setdefaulttimeout": _socket.getdefaulttimeout(),
            "faulthandler.is_enabled()": faulthandler.is_enabled(),
            "tracemalloc.is_tracing()": _tracemalloc.is_tracing(),
            "csv.field_size_limit": csv and csv.field_size_limit(),
            "decimal.getcontext()": (
                context.prec,
                context.rounding,
                [trap.__name__ for trap, is_on in context.traps.items() if is_on],
            ),
            "numpy.seterr": np.geterr(),
            "numpy.seterrcall": _named(np.geterrcall()),
            "numpy.random.set_bit_generator": code_name(np.random.mtrand._rand._bit_generator),
            "numpy.setbufsize": np.getbufsize(),
            "numpy.set_printoptions": _plain(np.get_printoptions()),
            "sklearn.set_config": _plain(sklearn()) if sklearn else None,
        }
