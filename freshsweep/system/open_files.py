"""The files that Python objects hold open for writing, and what they have yet to write."""

import ctypes
import gc
import io
import sys
import weakref
from contextlib import suppress
from typing import Any

_LIBC = ctypes.CDLL(None)
_BUFFERED = (io.BufferedWriter, io.BufferedRandom)
_seen: weakref.WeakSet[Any] = weakref.WeakSet()
"""The collector no longer lists an object once it is frozen."""


def _writers() -> list[Any]:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if _buffers_output(kind)}
    _seen.update(obj for obj in objects if type(obj) in kinds)
    return list(_seen)


def _buffers_output(kind: type) -> bool:
    return kind in (io.TextIOWrapper, *_BUFFERED) or kind.__name__ == "_AsyncWriter"


def flush_files() -> None:
    """Write out what unclosed files and TensorBoard's writers still hold."""
    for stream in [sys.stdout, sys.stderr, *_writers()]:
        with suppress(Exception):
            stream.flush()
    _LIBC.fflush(None)


def text_descriptors() -> set[int]:
    """Of the files that are written as plain text, as of the last `flush_files`."""
    found = set()
    for stream in list(_seen):
        with suppress(ValueError, OSError):  # It is closed, or lies in memory.
            if type(stream) is io.TextIOWrapper and type(stream.buffer) in _BUFFERED:
                found.add(stream.fileno())
    return found
