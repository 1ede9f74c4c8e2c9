"""A value in a file: a pickle, then the memory of its arrays and tensors, mapped privately."""

from __future__ import annotations

import ctypes
import io
import mmap
import os
import pickle
import struct
import sys
from collections.abc import Iterable, Mapping
from pickle import PickleBuffer
from types import FunctionType
from typing import TYPE_CHECKING, Any, BinaryIO

import cloudpickle
import numpy as np

from freshsweep.trials.caching.decorator import CachedFunction, find_by_name

if TYPE_CHECKING:
    import torch

_TRAILER = struct.Struct("!Q")
_ALIGNMENT = 64  # As torch allocates. Vectorized sums may round otherwise at another alignment.
_WIDEST_ITEM = 16
_COPIED_BYTES = 256  # A mapped storage can't be resized, which small buffers sometimes are.
_PLAIN_ARRAYS = (np.ndarray, np.memmap, np.recarray, np.matrix)
_MAP_NORESERVE = 0x4000
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_ssize_t
_LIBC.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_LIBC.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)

Given = Mapping[str, object]
"""Classes and functions of which the writer has a copy, and the reader its own original."""


class _Bytes:
    """Memory at an address, for `np.asarray`."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, False),
        }
        self._owner = owner


class _PrivateMap:
    """Unlike Python's `mmap`, it keeps no descriptor open."""

    def __init__(self, descriptor: int, size: int) -> None:
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE
        self._size, self._unmap = size, _LIBC.munmap
        self.address = _LIBC.mmap(None, size, access, flags, descriptor, 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def __del__(self) -> None:
        if self.address != -1:
            self._unmap(self.address, self._size)


def _buffer_at(address: int, size: int, owner: object) -> PickleBuffer:
    return PickleBuffer(np.asarray(_Bytes(address, size, owner)))  # type: ignore[arg-type, unused-ignore]


class _SharingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Gives arrays and storages as the memory that they span, so that views stay views."""

    def __init__(self, file: BinaryIO, given: Given, buffers: list[PickleBuffer] | None) -> None:
        super().__init__(file, 5, buffer_callback=None if buffers is None else buffers.append)
        self._keys = {id(value): key for key, value in given.items()}

    def reducer_override(self, obj: Any) -> Any:
        cls, torch = type(obj), sys.modules.get("torch")
        if id(obj) in self._keys:
            return _given, (self._keys[id(obj)],)
        if cls in _PLAIN_ARRAYS and obj.nbytes and not obj.dtype.hasobject:
            return _reduce_array(obj)
        if torch and cls is torch.TypedStorage:
            return _typed_storage, (obj._untyped_storage, obj.dtype)
        if torch and cls is torch.UntypedStorage:
            return _reduce_storage(obj)
        is_named = issubclass(cls, type | FunctionType | CachedFunction)
        if is_named and find_by_name(obj.__module__, obj.__qualname__) is obj:
            return NotImplemented  # By name, also from `__main__`: the reader has the same.
        return super().reducer_override(obj)


class _GivenUnpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, given: Given, buffers: Iterable[memoryview]) -> None:
        super().__init__(file, buffers=buffers)
        self._given = given

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._given.__getitem__ if found is _given else found


def _given(key: str) -> object:
    raise pickle.UnpicklingError(f"only this module's readers can find {key}")


def _reduce_array(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize
    memory = _buffer_at(array.ctypes.data - before, size, array)
    layout = (array.shape, array.dtype, memory, before, array.strides)
    return _array, (type(array), layout, array.flags.writeable)


def _array(cls: Any, layout: tuple[Any, ...], writeable: bool) -> object:
    array = np.ndarray(*layout)
    array.flags.writeable = writeable
    return array if cls is np.ndarray else array.view(cls)


def _reduce_storage(storage: torch.UntypedStorage) -> tuple[Any, ...]:
    host, size = storage.cpu(), storage.nbytes()
    memory = _buffer_at(host.data_ptr(), size, host) if size else None
    # Sharing its memory with an array would have made it unresizable.
    return _storage, (memory, storage.device, size <= _COPIED_BYTES and storage.resizable())


def _storage(memory: memoryview | None, device: torch.device, is_copied: bool) -> object:
    """A typed storage of bytes, which is what torch expects of an unpickled one."""
    import torch

    if memory is None:
        return torch.empty(0, dtype=torch.uint8, device=device)._typed_storage()
    return torch.frombuffer(memory, dtype=torch.uint8).to(device, copy=is_copied)._typed_storage()


def _typed_storage(storage: torch.TypedStorage, dtype: torch.dtype) -> object:
    import torch

    return torch.TypedStorage(wrap_storage=storage._untyped_storage, dtype=dtype, _internal=True)


def write(file: BinaryIO, value: object, given: Given) -> None:
    buffers: list[PickleBuffer] = []
    _SharingPickler(file, given, buffers).dump(value)
    arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    places = [(0, 0)] * len(arrays)
    end = shift = 0  # The address up to which memory is written, and its offset less its address.
    for index in sorted(range(len(arrays)), key=lambda index: arrays[index].ctypes.data):
        array, start = arrays[index], arrays[index].ctypes.data
        if start >= end:
            file.write(bytes(-file.tell() % _ALIGNMENT + start % _WIDEST_ITEM))
            end, shift = start, file.tell() - start
        file.write(array[end - start :].data)
        end = max(end, start + array.size)
        places[index] = (start + shift, array.size)
    table = pickle.dumps(places)
    file.write(table + _TRAILER.pack(len(table)))


def read(file: BinaryIO, given: Given) -> Any:
    size = os.fstat(file.fileno()).st_size
    private = _PrivateMap(file.fileno(), size)
    memory = np.asarray(_Bytes(private.address, size, private)).data
    (table_size,) = _TRAILER.unpack(memory[-_TRAILER.size :])
    places = pickle.loads(memory[-_TRAILER.size - table_size :])
    buffers = (memory[offset : offset + length] for offset, length in places)
    return _GivenUnpickler(file, given, buffers).load()


def dumps(value: object, given: Given) -> bytes:
    """For a small value, which needs no file."""
    file = io.BytesIO()
    _SharingPickler(file, given, None).dump(value)
    return file.getvalue()


def loads(data: bytes, given: Given) -> Any:
    return _GivenUnpickler(io.BytesIO(data), given, ()).load()
