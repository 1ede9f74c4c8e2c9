"""Whether the bytes of a tensor, an array or a buffer are what they were."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xxhash

from freshsweep.audit.names import is_a
from freshsweep.audit.probe import Audit
from freshsweep.system import procfs

_CHUNK = 256 << 10
_GPU_CHUNK = 4 << 20
_SAMPLED_BYTES = 4 << 20  # All that is read of one piece of data, when the worker exits anyway.
_PAGE = procfs.PAGE_BYTES
_PRESENT, _FILE, _EXCLUSIVE = 1 << 63, 1 << 61, 1 << 56
_STATUS = np.uint64(_PRESENT | _FILE | _EXCLUSIVE)
_READ_ONLY = 0x100
_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


@dataclass(frozen=True)
class Block:
    """A stretch of memory."""

    device: str
    address: int
    size: int


def storages(tensor: torch.Tensor) -> Iterator[torch.UntypedStorage]:
    if tensor.layout == torch.sparse_coo:
        parts = [tensor._indices(), tensor._values()]
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    else:
        parts = [tensor]
    for part in parts:
        try:
            storage = part.untyped_storage()
            if storage.device.type != "meta" and storage.data_ptr():
                yield storage
        except RuntimeError:  # A wrapper around other tensors, or an opaque layout.
            continue


def storage_block(storage: torch.UntypedStorage) -> Block:
    return Block(str(storage.device), storage.data_ptr(), storage.nbytes())


def array_block(array: Any) -> Block:
    """All the memory of the array that this one is a view of."""
    while is_a(array.base, np.ndarray):
        array = array.base
    low = high = np.ndarray.view(array, np.ndarray).ctypes.data
    if not array.size:
        return Block("cpu", low, 0)
    for length, stride in zip(array.shape, array.strides, strict=True):
        low += min(0, (length - 1) * stride)
        high += max(0, (length - 1) * stride)
    return Block("cpu", low, high - low + array.itemsize)


def _page_status(address: int, size: int) -> Any:
    first, last = address // _PAGE, (address + size - 1) // _PAGE
    entries = procfs.page_entries(first, last - first + 1)
    if len(entries) != (last - first + 1) * 8:
        raise OSError("The page map is incomplete.")
    return np.frombuffer(entries, np.uint64) & _STATUS


def written_chunks(block: Block) -> Sequence[int]:
    """The chunks that a forked process may have written: all, where the kernel doesn't say.

    A page that is still shared with the template has not been written since the fork.
    """
    count = -(-block.size // _CHUNK)
    witness = bytearray(b"just written")
    try:
        if _page_status(id(witness), 1)[0] != _PRESENT | _EXCLUSIVE:
            return range(count)
        pages = np.flatnonzero(_page_status(block.address, block.size) != _PRESENT)
    except OSError:
        return range(count)
    starts = pages * _PAGE - block.address % _PAGE
    written = np.zeros(count, bool)
    for offsets in (starts, starts + _PAGE - 1):
        written[np.clip(offsets // _CHUNK, 0, count - 1)] = True
    chunks: list[int] = np.flatnonzero(written).tolist()
    return chunks


class Contents:
    """Hashes of a block, chunk by chunk. The block must still be allocated when it is compared."""

    def __init__(self, block: Block, storage: torch.UntypedStorage | None, whole: bool) -> None:
        self._block = block
        self._storage = None if block.device == "cpu" else storage
        self._step = _CHUNK if block.device == "cpu" else _GPU_CHUNK
        self._all = range(-(-block.size // self._step))
        self.sample_bytes = len(self._sample()) * min(self._step, block.size)
        self._pid = os.getpid()
        chunks = self._all if whole else self._sample()
        self._hashes = {chunk: self._hash(chunk) for chunk in chunks}

    def _sample(self) -> Sequence[int]:
        return self._all[:: max(1, -(-self._block.size // _SAMPLED_BYTES))]

    def _hash(self, chunk: int) -> int:
        start = chunk * self._step
        size = min(self._step, self._block.size - start)
        if self._storage is None:
            return xxhash.xxh3_64_intdigest(_view(self._block.address + start, size, _READ_ONLY))
        view = torch.empty(0, dtype=torch.uint8, device=self._storage.device)
        return xxhash.xxh3_64_intdigest(
            view.set_(self._storage, start, (size,), (1,)).cpu().numpy().data
        )

    def changed(self, audit: Audit) -> bool:
        chunks: Sequence[int] = self._all if audit.exact else self._sample()
        forked = self._block.device == "cpu" and os.getpid() != self._pid
        # A page that the worker wrote is shared again for as long as a child of its own lives.
        if audit.exact and forked and len(chunks) > 4 and not audit.has_children:
            chunks = written_chunks(self._block)
        for chunk in filter(self._hashes.__contains__, chunks):
            audit.require_time()
            if self._hash(chunk) != self._hashes[chunk]:
                return True
        return False
