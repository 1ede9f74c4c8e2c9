"""Readers of objects that keep their state in C: tensors, arrays, generators, files."""

import ctypes
import io
import mmap
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, cast

import numpy as np
import torch
import xxhash

from freshsweep.audit.heap.contents import Block, array_block, storage_block, storages
from freshsweep.audit.heap.readers import Entries, Reader
from freshsweep.audit.names import SCALARS, is_a, is_mutator, namespace

STATE = "<state>"
"""The key of a value that means nothing to a reader, except that it differs."""
CONTENTS = "<contents>"
_POINTER = ctypes.sizeof(ctypes.c_void_p)


class Native(Reader):
    polled = True

    def blocks(self, obj: Any) -> list[tuple[Block, torch.UntypedStorage | None]]:
        """The memory whose contents belong to the object's state."""
        return []

    def step(self, key: Any) -> str:
        return "" if key in (STATE, CONTENTS) else super().step(key)


class Tensor(Native):
    def read(self, obj: Any) -> Entries:
        strided = obj.layout == torch.strided and not obj.is_nested
        return {
            "shape": None if obj.is_nested else tuple(obj.shape),
            "dtype": obj.dtype,
            "requires_grad": obj.requires_grad,
            "grad": obj.grad if obj.is_leaf or obj.retains_grad else None,
            "_backward_hooks": tuple((obj._backward_hooks or {}).values()),
            "_post_accumulate_grad_hooks": tuple((obj._post_accumulate_grad_hooks or {}).values()),
            STATE: (obj.stride(), obj.storage_offset(), obj.is_leaf) if strided else None,
        }

    def blocks(self, obj: Any) -> list[tuple[Block, torch.UntypedStorage | None]]:
        return [(storage_block(storage), storage) for storage in storages(obj)]


class Array(Native):
    def read(self, obj: Any) -> Entries:
        array = np.ndarray.view(obj, np.ndarray)
        found = {
            "shape": array.shape,
            "dtype": str(array.dtype) if array.dtype.names else array.dtype.str,
            "flags.writeable": array.flags.writeable,
            STATE: array.strides,
        }
        if array.dtype == object:
            found["flat"] = tuple(array.flat)
        return found

    def blocks(self, obj: Any) -> list[tuple[Block, torch.UntypedStorage | None]]:
        base = obj
        while is_a(base, np.ndarray):
            base = base.base
        if is_a(base, mmap.mmap) and memoryview(base).readonly:
            return []  # Only a write to the file could change it.
        return [(array_block(obj), None)]


class Buffer(Native):
    """A bytearray, an array.array, a ctypes value, or a mapped file."""

    def read(self, obj: Any) -> Entries:
        if is_a(obj, mmap.mmap):
            return {STATE: obj.closed or obj.tell()}
        return {}

    def blocks(self, obj: Any) -> list[tuple[Block, torch.UntypedStorage | None]]:
        with suppress(ValueError, BufferError, TypeError):  # Closed, or not in one piece.
            if not memoryview(obj).readonly:
                return [(array_block(np.frombuffer(obj, np.uint8)), None)]
        return []


class Stream(Native):
    def read(self, obj: Any) -> Entries:
        found: Entries = {}
        with suppress(OSError, ValueError):  # Closed, detached, or in the middle of an iteration.
            found["closed"] = obj.closed
            if issubclass(type(obj), (io.BytesIO, io.StringIO)):
                text = obj.getvalue()
                data = text if isinstance(text, bytes) else text.encode(errors="replace")
                found[CONTENTS] = xxhash.xxh3_64_intdigest(data)
            if obj.readable() and obj.seekable():
                found["tell()"] = obj.tell()
        return found


class Opaque(Native):
    """A state that can be compared, but not shown."""

    def __init__(self, state: Callable[[Any], object]) -> None:
        self._state = state

    def read(self, obj: Any) -> Entries:
        return {STATE: self._state(obj)}


def struct_bytes(base: type, obj: object) -> bytes:
    """Those of the object itself: an iterator's position, or a random generator's state."""
    state = bytearray(ctypes.string_at(id(obj), base.__basicsize__))
    for offset in (base.__weakrefoffset__, base.__dictoffset__):
        if offset > 0:  # These are made lazily.
            state[offset : offset + _POINTER] = bytes(_POINTER)
    return bytes(state[object.__basicsize__ :])


def _digest(state: object, depth: int = 4) -> object:
    """Of what `__getstate__` gives. Other objects in it are watched, if at all, by themselves."""
    if type(state) is str:
        state = state.encode(errors="replace")
    if type(state) in (bytes, bytearray):
        return xxhash.xxh3_64_intdigest(cast(bytes, state))
    if type(state) is np.ndarray and not state.dtype.hasobject:
        return _digest(state.tobytes())
    if type(state) in (tuple, list, dict) and depth:
        parts: Any = state.items() if type(state) is dict else state
        return hash(tuple(_digest(part, depth - 1) for part in parts))
    return repr(state) if type(state) in SCALARS else None


def _pickled(obj: Any) -> object:
    with suppress(Exception):  # Some define it only to refuse.
        return _digest(obj.__getstate__())
    return None


def pickled_state(cls: type) -> tuple[Reader, ...]:
    """The reader of an extension's class that gives its state to pickle, as a tokenizer does."""
    methods = (namespace(base).get("__getstate__") for base in cls.__mro__[:-1])
    method = next(filter(None, methods), None)
    return () if method is None or type(method) is FunctionType else (PICKLED,)


def mutators(obj: object) -> set[str]:
    """The names of its methods that are there to change it."""
    names = (name for base in type(obj).__mro__[:-1] for name in namespace(base))
    return {name for name in names if type(name) is str and is_mutator(name)}


class Scripted(Reader):
    """The tensors of a TorchScript module, which only C++ holds."""

    fixed = True

    def read(self, obj: Any) -> Entries:
        return {
            **dict(obj.named_parameters(recurse=False)),
            **dict(obj.named_buffers(recurse=False)),
        }


TENSOR, ARRAY, BUFFER, STREAM, SCRIPTED = Tensor(), Array(), Buffer(), Stream(), Scripted()
PICKLED = Opaque(_pickled)
GENERATOR = Opaque(lambda generator: generator.gi_frame and generator.gi_frame.f_lasti)
TORCH_GENERATOR = Opaque(lambda generator: generator.get_state().numpy().tobytes())
