"""The global random generators."""

import ctypes
import random

import numpy as np
import torch

_LIBC = ctypes.CDLL(None)


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    _LIBC.srand(ctypes.c_uint(seed))
    _LIBC.srand48(ctypes.c_long(seed))
