"""Work that every trial would repeat, done before it is on the sweep's clock."""

import sys
from contextlib import suppress

import torch

from freshsweep.system.doubts import Doubts
from freshsweep.system.processes import import_quickly

COLD = "Trials start more slowly, because a part of the warm-up failed"
_COMPILER_KEYS = (
    ("torch._inductor.codecache", "torch_key"),
    ("triton.runtime.cache", "triton_key"),
    ("triton.compiler.compiler", "triton_key"),
)


def import_what_trials_need(doubts: Doubts) -> None:
    """What the first optimizer would import, taking seconds in every trial."""
    with doubts.on_failure(COLD):
        import_quickly("torch._dynamo")
    with doubts.on_failure(COLD), suppress(ImportError):  # Only newer versions have it.
        import_quickly("torch.profiler._cupti_monitor")


def hash_compilers() -> None:
    """The keys of Inductor's and Triton's disk caches, which depend on the installation alone."""
    for module, function in _COMPILER_KEYS:
        with suppress(Exception):  # The trial does it itself, then.
            getattr(sys.modules[module], function)()


def renew_thread_pool() -> None:
    """torch does so at its first use after a fork, and aborts if two threads get there at once."""
    torch.set_num_threads(torch.get_num_threads())
