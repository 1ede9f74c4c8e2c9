"""What a fork of the template has settled already, and a new interpreter would settle anew.

That is the variables that were read at an import, the thread limits and the random generators.
"""

import ctypes
import functools
import os
import pickle
import random
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from traceback import walk_stack
from typing import Any

import numpy as np
import threadpoolctl
import torch

from freshsweep.system import procfs, user_code
from freshsweep.trials import seeding

# Read by the loader, the interpreter, torch and NumPy, all before anything can watch.
_READ_AT_START = re.compile(
    r"PYTHON|LD_|MALLOC_|GLIBC_|LC_|LANG$|TZ$|G?OMP_|MKL_|OPENBLAS_|NPY_|NUMPY_"
    r"|PYTORCH_|TORCH(?!ELASTIC)|ATEN_|(ONE)?DNNL?_"
)
_THREAD_LIMITS = {  # For each kind of pool, the variables in the order that it prefers.
    "torch": ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    "openmp": ("OMP_NUM_THREADS",),
    "mkl": ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"),
    "blis": ("BLIS_NUM_THREADS", "OMP_NUM_THREADS"),
}
_THREAD_VARIABLES = {name for names in _THREAD_LIMITS.values() for name in names}
_SET_BY_POOLS = re.compile(r"_THREADS$|^ENABLE_IPC$")
_LARGEST_SEED = 1 << 64  # NumPy takes 128 bits from the system where it is given none.
_LIBC = ctypes.CDLL(None)

APPLIED_VARIABLES: set[str] = set()
"""In a pool's child, those that the loaded native libraries obey without being loaded anew."""
_variables: dict[str, str] = {}
"""As the template has them."""
_limits_in_force: dict[str, int] | None = None
"""None for those of the variables that the process has started with."""
_import_was_watched = True
_read_by_import: set[str] = set()
_seeded_by_import: set[str] = set()
_python_state: Any = None
"""As the import has left it. Python seeds this generator anew at every fork."""
_unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()
_unseeded_bits: list[np.random.BitGenerator] = []


def descend_from_caller() -> None:
    """In the snapshot, whose libraries were loaded under other variables, with nobody watching."""
    global _limits_in_force, _import_was_watched
    _limits_in_force, _import_was_watched = _thread_limits(os.environ), False
    _set_limits(_limits_in_force)


def note_variables() -> None:
    _variables.clear()
    _variables.update(os.environ)


@contextmanager
def watching_import() -> Iterator[None]:
    global _python_state

    def seeded(generator: str) -> Callable[..., None]:
        def note(*args: object, **kwargs: object) -> None:
            is_ours = sys._getframe(2).f_globals is vars(seeding)
            if not is_ours and any(seed is not None for seed in (*args, *kwargs.values())):
                _seeded_by_import.add(generator)

        return note

    def made(generator: random.Random, a: object = None, *_: object, **__: object) -> None:
        (_unseeded.add if a is None else _unseeded.discard)(generator)

    with ExitStack() as taps:
        taps.enter_context(_tapped(os.environ, "encodekey", _note_read))
        taps.enter_context(_tapped(random, "seed", seeded("random")))
        taps.enter_context(_tapped(np.random, "seed", seeded("numpy")))
        taps.enter_context(_tapped(torch, "manual_seed", seeded("torch")))
        taps.enter_context(_tapped(torch.random, "manual_seed", seeded("torch")))
        taps.enter_context(_tapped(random.Random, "seed", made))
        yield
    _python_state = random.getstate()
    for module in user_code.user_modules().values():
        _unseeded_bits.extend(filter(None, map(_unseeded_bits_of, vars(module).values())))


def was_read_by_import(variable: str) -> bool:
    return variable in _read_by_import


def _note_read(name: str) -> None:
    """Unless it is freshsweep that copies the environment."""
    callers = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(sys._getframe(2)))
    reader = next((module for module in callers if module not in ("os", "collections.abc")), "")
    if reader.partition(".")[0] != "freshsweep":
        _read_by_import.add(name)


@contextmanager
def _tapped(owner: object, name: str, note: Callable[..., object]) -> Iterator[None]:
    original, is_on = getattr(owner, name), True

    def tap(*args: Any, **kwargs: Any) -> Any:
        if is_on:  # `from random import seed` keeps the tap.
            note(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, functools.wraps(original)(tap))
    try:
        yield
    finally:
        is_on = False
        if getattr(owner, name) is tap:
            setattr(owner, name, original)


def _unseeded_bits_of(value: Any) -> np.random.BitGenerator | None:
    if type(value) not in (np.random.Generator, np.random.RandomState):
        return None
    bits: np.random.BitGenerator = value._bit_generator
    entropy = getattr(bits.seed_seq, "entropy", None)
    return bits if isinstance(entropy, int) and entropy >= _LARGEST_SEED else None


def suits(env: Mapping[str, str]) -> bool:
    """Whether a sibling can be made to behave as an interpreter that starts with these."""
    changed = {name for name, _ in env.items() ^ _variables.items()} - _THREAD_VARIABLES
    if any(_READ_AT_START.match(name) for name in changed):
        return False
    return not any(map(_may_have_been_read, changed)) and all(_thread_limits(env).values())


def _may_have_been_read(name: str) -> bool:
    if name.startswith("FRESHSWEEP_"):
        return False
    return name in _read_by_import if _import_was_watched else not _SET_BY_POOLS.search(name)


def _thread_limits(env: Mapping[str, str]) -> dict[str, int]:
    """0 where there is none."""
    limits = {
        kind: next((env[name] for name in names if name in env), "")
        for kind, names in _THREAD_LIMITS.items()
    }
    return {kind: int(limit) if limit.isdecimal() else 0 for kind, limit in limits.items()}


class _ThreadPools(threadpoolctl.ThreadpoolController):  # type: ignore[misc]
    def _make_controller_from_path(self, filepath: str) -> None:
        """Most of the loaded files are extension modules, which have no pool to limit."""
        if not filepath.endswith(EXTENSION_SUFFIXES[0]):
            super()._make_controller_from_path(filepath)


def limit_threads() -> None:
    """To what the environment now says, also in libraries that are preloaded and not imported."""
    APPLIED_VARIABLES.update(_THREAD_VARIABLES)
    wanted = _thread_limits(os.environ)
    if wanted != (_limits_in_force or _thread_limits(procfs.variables_at_start())):
        _set_limits(wanted)


def _set_limits(limits: dict[str, int]) -> None:
    for pool in _ThreadPools().lib_controllers:
        if limit := limits.get(pool.internal_api):
            pool.set_num_threads(limit)
    torch.set_num_threads(limits["torch"])


def renew_generators() -> None:
    """Each gets new entropy, unless the import has seeded it, as it would in every child."""
    _renew()
    fresh = _states()

    def after_fork() -> None:
        # A fork server would import these libraries only in its children.
        if _states() == fresh:
            _renew()

    os.register_at_fork(after_in_child=after_fork)


def _states() -> tuple[object, ...]:
    return pickle.dumps(np.random.get_state(legacy=False)), torch.get_rng_state().numpy().tobytes()


def _renew() -> None:
    _LIBC.srand(1)
    if "random" in _seeded_by_import:
        random.setstate(_python_state)
    if "numpy" not in _seeded_by_import:
        np.random.seed()
    if "torch" not in _seeded_by_import:
        seed = torch.default_generator.seed()
        if torch.backends.cuda.is_built():
            torch.cuda.manual_seed_all(seed)
    for generator in _unseeded:
        generator.seed()
    for bits in _unseeded_bits:
        bits.state = type(bits)().state
