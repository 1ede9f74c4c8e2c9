"""The bytes of parameters, gradients and optimizer state at one moment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from freshsweep.model.record import Memory, Profile


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Category(NamedTuple):
    table: str
    dtype: str
    on_gpu: bool


@dataclass(frozen=True)
class Census:
    sizes: Counter[Category] = field(default_factory=Counter)
    at_step: bool = False

    @classmethod
    def take(
        cls, models: Iterable[nn.Module], optimizers: Iterable[Optimizer], at_step: bool
    ) -> Census:
        """Counts storages, each once: tied weights and views of a flat buffer share theirs."""
        parameters: list[torch.Tensor] = [p for model in models for p in model.parameters()]
        state: list[torch.Tensor] = []
        for optimizer in optimizers:
            parameters += [p for group in optimizer.param_groups for p in group["params"]]
            state += [tensor for tensor in _tensors_in(optimizer.state) if tensor.dim()]
        parameters = [p for p in parameters if not nn.parameter.is_lazy(p)]
        gradients = [p.grad for p in parameters if p.is_leaf and p.grad is not None]
        tables = {"parameters": parameters, "gradients": gradients, "optimizer": state}
        sizes: Counter[Category] = Counter()
        counted = set()
        for table, tensors in tables.items():
            for part in (part for tensor in tensors for part in _dense_parts(tensor)):
                with suppress(RuntimeError):  # Under torch.func, for one, it has no storage.
                    storage = part.untyped_storage()
                    key = (storage.device, storage.data_ptr())
                    if key[1] and key not in counted:
                        counted.add(key)
                        category = Category(table, dtype_name(part.dtype), part.is_cuda)
                        sizes[category] += storage.nbytes()
        return cls(sizes, at_step)

    def completeness(self) -> tuple[bool, int]:
        """At an optimizer's step the gradients exist, and FSDP has let go of gathered weights."""
        return self.at_step, self.sizes.total()

    def explain(self, memory: Memory, compute_dtype: str | None) -> Profile:
        """Split the peak of the GPU, if the model was there, or else of the host."""
        if self.sizes:
            on_gpu = any(category.on_gpu for category in self.sizes)
        else:
            on_gpu = bool(memory.gpu_peak_allocated_bytes)
        tables: dict[str, dict[str, int]] = {"parameters": {}, "gradients": {}, "optimizer": {}}
        for category, size in self.sizes.most_common():
            if category.on_gpu == on_gpu:
                tables[category.table][category.dtype] = size
        peak = memory.gpu_peak_allocated_bytes if on_gpu else None
        if not on_gpu and memory.host_peak_bytes and memory.host_start_bytes is not None:
            peak = memory.host_peak_bytes - memory.host_start_bytes
        explained = sum(size for table in tables.values() for size in table.values())
        other = None if peak is None else max(0, peak - explained)
        return Profile(compute_dtype=compute_dtype, other_peak_bytes=other, **tables)


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def _dense_parts(tensor: Any) -> Iterator[torch.Tensor]:
    """The plain tensors that hold the data: for a DTensor, this rank's shard."""
    if hasattr(tensor, "__tensor_flatten__"):
        for inner in _tensors_in([getattr(tensor, n) for n in tensor.__tensor_flatten__()[0]]):
            yield from _dense_parts(inner)
    elif tensor.is_sparse:
        yield from (tensor._values(), tensor._indices())
    elif not isinstance(tensor, torch._subclasses.FakeTensor):
        yield tensor
