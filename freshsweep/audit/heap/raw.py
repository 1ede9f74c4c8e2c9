"""An accelerator, which rules places out without reading them from Python.

Looking at an object from Python writes to its reference count, which in a forked worker copies
its page. This compares the memory in which an object keeps its references instead: while those
bytes are the same, a reader would find no difference. It knows the layouts of the builds for which
tests/audit/test_raw.py shows that, and on any other it rules nothing out.
"""

import bisect
import ctypes
import sys
from array import array
from collections import OrderedDict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from freshsweep.audit.heap import readers
from freshsweep.audit.names import is_a, namespace

# An object's header is larger where Python is free-threaded or traces references.
KNOWS_LAYOUT = sys.version_info < (3, 15) and object.__basicsize__ == 16

_LONG = 4096  # Words. A longer span is hashed.
_BATCH = 8192  # Larger temporaries would each be mapped anew, and fault on every page.
_ORIGIN = 4096  # NumPy refuses an array at address 0.
_CONSTANT = (id(None) + 8 - _ORIGIN) >> 3  # A word that never changes.

# All of memory. Never printed or iterated: only addresses inside living objects may be read.
_INTERFACE = {"data": (_ORIGIN, True), "shape": (1 << 54,), "typestr": np.dtype(np.int64).str}
_MEMORY = np.asarray(SimpleNamespace(__array_interface__=_INTERFACE) if KNOWS_LAYOUT else ())
_WORDS = _MEMORY.data

Span = tuple[int, int, int]
"""A level, an address and a count of words. It stays allocated while the lower levels are equal."""


def _word(address: int) -> int:
    return _WORDS[(address - _ORIGIN) >> 3]


def _bytes(address: int) -> bytes:
    return ctypes.string_at(address, 8)


def _dict_spans(table: dict[Any, Any]) -> Iterator[Span]:
    at = id(table)
    if sys.version_info < (3, 13):
        yield 0, at + 24, 1  # A tag that changes with every write, which later versions lack.
        return
    keys, values = _word(at + 32), _word(at + 40)
    yield from ((0, at + 16, 1), (0, at + 32, 2))
    if values:  # An instance's attributes, whose names its class keeps.
        room = _bytes(values)[0]
        yield 1, values, 1 + room + -(-room // 8)  # A header, the values, and their order.
    else:
        _, index_bits, only_strings = _bytes(keys + 8)[:3]
        yield 1, keys + 16, 2
        yield 2, keys + 32 + (1 << index_bits), _word(keys + 24) * (2 if only_strings else 3)


def _spans(reader: readers.Reader, obj: Any) -> Iterator[Span]:
    at = id(obj)
    if isinstance(reader, readers.Namespace):
        yield from _dict_spans(reader.table(obj))
    elif reader is readers.ITEMS:
        yield from _dict_spans(obj)
        if is_a(obj, OrderedDict):
            yield 0, at + 88, 1  # It counts changes of order.
    elif reader is readers.ATTRIBUTES or reader is readers.SETTING:
        yield from _dict_spans(namespace(obj))
        yield from ((0, at + 8, 1), (0, _dict_pointer(ctypes.py_object(obj)), 1))
    elif isinstance(reader, readers.Slots):
        yield 0, at + 16, type(obj).__basicsize__ // 8 - 2
    elif reader is readers.FUNCTION:
        yield 0, at + 48, 3  # Its code, defaults and keyword defaults.
        yield from ((0, id(cell) + 16, 1) for cell in obj.__closure__ or ())
    elif reader is readers.MEMBERS[list]:
        yield from ((0, at + 16, 2), (1, _word(at + 24), _word(at + 16)))
    elif reader is readers.MEMBERS[set]:
        yield from ((0, at + 16, 4), (1, _word(at + 40), 2 * (_word(at + 32) + 1)))


if KNOWS_LAYOUT:
    _dict_pointer = ctypes.PyDLL(None)._PyObject_GetDictPtr
    _dict_pointer.restype = ctypes.c_size_t


class _Level:
    """Words of memory, each with its owner and what it held when it was added."""

    def __init__(self) -> None:
        self._indices, self._expected, self._owners = array("q"), array("q"), array("i")
        self._long: dict[int, tuple[slice, int]] = {}

    def add(self, owner: int, address: int, count: int) -> None:
        span = slice(first := (address - _ORIGIN) >> 3, first + count)
        if count > _LONG:
            self._long[owner] = span, xxhash.xxh3_64_intdigest(_WORDS[span])
        elif count:
            self._indices.extend(range(first, span.stop))
            self._expected.frombytes(_WORDS[span].tobytes())
            self._owners.extend((owner,) * count)

    def drop(self, owner: int) -> None:
        self._long.pop(owner, None)
        rows = slice(bisect.bisect_left(self._owners, owner), bisect.bisect(self._owners, owner))
        np.asarray(self._indices)[rows] = _CONSTANT
        np.asarray(self._expected)[rows] = _WORDS[_CONSTANT]

    def changed(self) -> set[int]:
        indices, expected, owners = map(np.asarray, (self._indices, self._expected, self._owners))
        found = {
            owner
            for owner, (span, digest) in self._long.items()
            if xxhash.xxh3_64_intdigest(_WORDS[span]) != digest
        }
        for start in range(0, len(indices), _BATCH):
            rows = slice(start, start + _BATCH)
            found.update(owners[rows][_MEMORY.take(indices[rows]) != expected[rows]].tolist())
        return found


class Watch:
    """Tells which of many places may have changed. The caller keeps their objects alive."""

    def __init__(self) -> None:
        self._levels = [_Level(), _Level(), _Level()]
        self._suspects: set[int] = set()

    def add(self, owner: int, reader: readers.Reader, obj: Any) -> None:
        """Owners must come in rising order."""
        if not KNOWS_LAYOUT:
            self._suspects.add(owner)
            return
        for level, address, count in _spans(reader, obj):
            self._levels[level].add(owner, address, count)

    def suspects(self) -> set[int]:
        """All whose memory has ever been seen to differ."""
        self._suspects |= self.take()
        return self._suspects

    def take(self) -> set[int]:
        """Those whose memory differs now. They are no longer looked at, since it may be freed."""
        found: set[int] = set()
        for level in self._levels:
            for owner in level.changed():
                found.add(owner)
                for each in self._levels:
                    each.drop(owner)
        return found
