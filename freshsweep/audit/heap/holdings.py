"""What newly made objects keep alive, and through which references."""

import functools
import gc
import sys
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CellType, FrameType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any, cast

import numpy as np
import torch

from freshsweep.audit.heap import by_type, readers
from freshsweep.audit.heap.contents import Block, array_block, storage_block, storages
from freshsweep.audit.heap.graph import Graph
from freshsweep.audit.names import SCALARS, class_name, is_a, module_of, plural
from freshsweep.audit.probe import Audit
from freshsweep.model.units import format_bytes

_MOST_OBJECTS = {True: 20_000, False: 1_500}  # By whether the audit is exact.
_ALWAYS = 300  # Objects that are followed even if time is up.
_NOTABLE = (torch.optim.Optimizer, torch.nn.Module, torch.amp.GradScaler, TracebackType)


@dataclass
class Holding:
    tensors: int = 0
    arrays: int = 0
    data: Counter[str] = field(default_factory=Counter)
    """The bytes of tensors and arrays, by device."""
    plain: int = 0
    """The bytes of all other objects."""
    path: str = ""
    """From the first object to the largest tensor or array."""
    start: int = 0
    """Which of the first objects that path begins at."""
    through: str | None = None
    users: Any = None
    """A function or an instance of the user's, if there is one among the objects."""
    partial: bool = False

    @property
    def size(self) -> int:
        return self.data.total() + self.plain

    def amount(self) -> str:
        """ "412 MiB on cuda:0 and 3 MiB on the host"."""
        sizes = self.data + Counter(cpu=self.plain if self.plain > self.data.total() / 20 else 0)
        parts = [
            f"{format_bytes(size)} on {'the host' if device == 'cpu' else device}"
            for device, size in sizes.most_common()
        ]
        return f"{'at least ' if self.partial else ''}{' and '.join(parts)}"

    def summary(self) -> str:
        """ "AdamW, 24 tensors"."""
        counts = ((self.tensors, "tensor"), (self.arrays, "array"))
        parts = [self.through, *(plural(count, noun) for count, noun in counts if count)]
        return ", ".join(filter(None, parts)) or "Python objects"


def is_graph_node(obj: object) -> bool:
    return hasattr(type(obj), "next_functions")


def hidden_parts(obj: Any, may_unpack: bool) -> Iterator[tuple[str, Any]]:
    """References that the garbage collector is not told of."""
    if is_a(obj, torch.Tensor):
        if obj.is_leaf or obj.retains_grad:
            yield ".grad", obj.grad
        with suppress(RuntimeError):  # A view whose base was changed in place.
            yield ".grad_fn", obj.grad_fn
    elif is_a(obj, np.ndarray):
        if obj.dtype == object:
            yield from ((".flat[...]", item) for item in obj.ravel()[:1000])
    elif is_graph_node(obj):
        yield from ((".next_functions[...]", node) for node, _ in obj.next_functions)
        yield ".variable", getattr(obj, "variable", None)
        for name in _saved_by(cast(Hashable, type(obj))):
            with suppress(RuntimeError, AttributeError):  # Freed by a backward pass.
                # Its `data` runs no unpack hook, which under checkpointing would recompute.
                saved = getattr(obj, name.removeprefix("_raw") if may_unpack else name)
                for one in saved if type(saved) is tuple else (saved,):
                    yield f".{name.removeprefix('_raw')}", one if may_unpack else one.data


@functools.lru_cache(maxsize=1024)
def _saved_by(node: Hashable) -> tuple[str, ...]:
    return tuple(name for name in dir(node) if name.startswith("_raw_saved_"))


def blocks_of(obj: Any) -> list[Block] | None:
    """None for anything but a tensor, a storage or an array."""
    if is_a(obj, torch.Tensor):
        return [storage_block(storage) for storage in storages(obj)]
    if is_a(obj, torch.UntypedStorage):
        return [] if obj.device.type == "meta" else [storage_block(obj)]
    return [array_block(obj)] if is_a(obj, np.ndarray) else None


def plain_size(obj: object) -> int:
    exact_size = type(obj) in (bytes, bytearray, str, list, dict, set, tuple)
    native = type(obj).__module__ in ("_io", "array", "collections")
    return sys.getsizeof(obj) if exact_size or native else type(obj).__basicsize__


def step(parent: Any, child: object) -> str:
    """How one would write the way from one object to the other."""
    found: list[tuple[str, Any]] = []
    if type(parent) is FrameType:
        found = [(f".<local {name}>", value) for name, value in parent.f_locals.items()]
        found.append((".f_back", parent.f_back))
    elif type(parent) is TracebackType:
        found = [(".tb_frame", parent.tb_frame), (".tb_next", parent.tb_next)]
    elif type(parent) is MethodType:
        found = [(".__self__", parent.__self__), (".__func__", parent.__func__)]
    elif type(parent) is FunctionType:
        found = [(".__closure__", parent.__closure__), (".__defaults__", parent.__defaults__)]
    elif type(parent) is CellType:
        return ".cell_contents"
    elif is_a(parent, BaseException):
        found = [(".__traceback__", parent.__traceback__), (".args", parent.args)]
    for label, value in found:
        if value is child:
            return label
    for reader in () if is_a(parent, type) else by_type.readers_of(type(parent)):
        if not reader.polled or isinstance(reader, readers.Members):
            for key, value in reader.items(reader.read(parent)):
                if value is child:
                    return reader.step(key)
    return ".keys()" if is_a(parent, dict) else ""


class Weigher:
    """Follows references through the objects that were made since the baseline."""

    def __init__(self, graph: Graph, young: list[Any] | None, audit: Audit) -> None:
        self._graph = graph
        self._young = None if young is None else set(map(id, young))
        self._audit = audit
        # torch 2.7 shows what a graph has saved only by unpacking it.
        self._may_unpack = not hasattr(torch._C._autograd.SavedTensor, "data") and (
            young is not None and "torch.utils.checkpoint" not in map(module_of, map(type, young))
        )
        self.seen: dict[int, object] = {}
        """Objects that a finding has accounted for. None is counted twice."""
        self.blocks: set[Block] = set()
        self.gave_up = False
        """Whether a finding holds more objects than were followed."""

    def is_new(self, obj: object) -> bool:
        if id(obj) in self._graph.known or is_a(obj, ModuleType):
            return False
        if self._young is None:
            return not is_a(obj, (type, FunctionType)) or self._graph.owners.made(obj)
        return id(obj) in self._young or not gc.is_tracked(obj)

    def weigh(self, starts: list[Any], *, claim: bool) -> Holding:
        holding, largest = Holding(), (0, id(None))
        trail: dict[int, tuple[Any, Any, str | None]] = {}  # Each object, its parent, their step.
        blocks: set[Block] = set()
        queue: deque[tuple[Any, Any, str | None]] = deque((start, None, "") for start in starts)
        most = _MOST_OBJECTS[self._audit.exact]
        while queue and len(trail) < most:
            if len(trail) > _ALWAYS and self._audit.is_late:
                break
            obj, parent, label = entry = queue.popleft()
            if obj is None or id(obj) in trail:
                continue
            if holding.users is None and not is_a(obj, type) and self._graph.owners.made(obj):
                holding.users = obj
            made_by_torch = bool(label) and parent is not None
            if (claim and id(obj) in self.seen) or id(obj) in self._graph.known:
                continue
            if not (made_by_torch or self.is_new(obj)):
                continue
            trail[id(obj)] = entry
            if size := self._count(obj, holding, blocks):
                largest = max(largest, (size, id(obj)), key=lambda pair: pair[0])
            if type(obj) not in SCALARS:
                queue.extend(
                    (part, obj, name) for name, part in hidden_parts(obj, self._may_unpack)
                )
                queue.extend((part, obj, None) for part in gc.get_referents(obj)[:most])
        holding.partial = bool(queue)
        if claim:
            self.seen.update((address, entry[0]) for address, entry in trail.items())
            self.blocks |= blocks
            self.gave_up |= holding.partial
            self._audit.explained += holding.data + Counter(cpu=holding.plain)
            if largest[0]:
                _trace(holding, trail, largest[1], starts)
        return holding

    def _count(self, obj: Any, holding: Holding, blocks: set[Block]) -> int:
        if (found := blocks_of(obj)) is None:
            holding.plain += plain_size(obj)
            return 0
        found = [
            block
            for block in found
            if not (block in blocks or block in self._graph.polling.blocks or block in self.blocks)
        ]
        blocks.update(found)
        for block in found:
            holding.data[block.device] += block.size
        if found and is_a(obj, np.ndarray):
            holding.arrays += 1
        elif found:
            holding.tensors += 1
        return sum(block.size for block in found)


def _trace(
    holding: Holding, trail: dict[int, tuple[Any, Any, str | None]], end: int, starts: list[Any]
) -> None:
    obj, parent, label = trail[end]
    steps: list[str] = []
    while True:
        if is_a(obj, _NOTABLE):
            holding.through = "a traceback" if type(obj) is TracebackType else class_name(obj)
        elif is_graph_node(obj):
            holding.through = "an autograd graph"
        if parent is None:
            break
        steps.append(step(parent, obj) if label is None else label)
        obj, parent, label = trail[id(parent)]
    steps = [one for one in reversed(steps) if one not in ("", ".__dict__")]
    holding.path = "".join(steps if len(steps) <= 8 else [*steps[:5], " ... ", *steps[-2:]])
    holding.start = next(index for index, start in enumerate(starts) if start is obj)
