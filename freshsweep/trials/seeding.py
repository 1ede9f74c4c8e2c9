"""The global random generators. torch is imported on use, since a command may run without it."""

import ctypes
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_LIBC = ctypes.CDLL(None)


def seed_generators(seed: int) -> None:
    import torch

    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    _LIBC.srand(ctypes.c_uint(seed))
    _LIBC.srand48(ctypes.c_long(seed))


@contextmanager
def generators_kept() -> Iterator[None]:
    """Python's, NumPy's and torch's are afterwards as they were before."""
    torch = sys.modules.get("torch")
    on_gpu = torch and torch.cuda.is_initialized()
    generators = [torch.default_generator] if torch else []
    generators += torch.cuda.default_generators if torch and on_gpu else ()
    states = [generator.get_state() for generator in generators]
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
