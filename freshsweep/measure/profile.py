"""Where a trial's peak went and which dtype it computed in, seen from its first steps."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Literal
from weakref import WeakValueDictionary

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from freshsweep.audit.names import class_name
from freshsweep.measure.census import Census, dtype_name
from freshsweep.measure.hooks import Hooks
from freshsweep.model.record import Finding, Memory, Profile
from freshsweep.system.doubts import Doubts

Precision = Literal["fp32", "bf16", "fp16"]

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
# The hooks come off after this many steps, or calls of modules, that showed nothing new.
_QUIET_STEPS = 10
_QUIET_CALLS = 1000
_LOOKS = 2  # How often a new model or optimizer is counted: some state appears only on use.


class Profiler:
    """Holds models and optimizers weakly and by identity, since they may define `__eq__`."""

    def __init__(self, precision: Precision | None, doubts: Doubts) -> None:
        self._precision = precision
        self._hooks = Hooks(self, doubts)
        self._modules: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._models: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._optimizers: WeakValueDictionary[int, Optimizer] = WeakValueDictionary()
        self._looks_left: dict[int, int] = {}
        self._quiet_steps = self._quiet_calls = 0
        self._census = Census()
        self._trained_in: Counter[str] = Counter()
        self._inferred_in: Counter[str] = Counter()
        self._wrapping: dict[str, Finding] = {}

    def start(self) -> None:
        self._hooks.attach()

    def stop(self, memory: Memory) -> tuple[Profile, list[Finding]]:
        self._hooks.detach()
        # Evaluating in fp32 is usual, and says nothing about the precision of the training.
        seen = (self._trained_in or self._inferred_in).most_common(1)
        dtype = seen[0][0] if seen else None
        findings = list(self._wrapping.values())
        if self._precision and dtype and dtype != _DTYPES[self._precision]:
            findings.insert(0, _precision_finding(self._precision, dtype))
        return self._census.explain(memory, dtype), findings

    def called(self, module: nn.Module) -> None:
        if id(module) not in self._modules:  # A parent is called first, so this is a whole model.
            self._modules.update((id(part), part) for part in module.modules())
            self._models[id(module)] = module
            self._looks_left[id(module)] = _LOOKS
            self._quiet_calls = 0
            self._wrapping |= {finding.where: finding for finding in _wrapped_twice(module)}
        if id(module) in self._models:
            self._look(module, at_step=False)
        self._quiet_calls += 1
        if self._quiet_calls > _QUIET_CALLS + len(self._modules):
            self._hooks.rest(steps_too=False)  # Training may still follow.

    def returned(self, module: nn.Module, dtype: torch.dtype, device: str, training: bool) -> None:
        if weight := _matrix_elements(module):
            if dtype == torch.float32 and torch.is_autocast_enabled(device):
                dtype = torch.get_autocast_dtype(device)  # It ended on an op that stays in fp32.
            (self._trained_in if training else self._inferred_in)[dtype_name(dtype)] += weight

    def stepped(self, optimizer: Optimizer) -> None:
        if id(optimizer) not in self._optimizers:
            self._optimizers[id(optimizer)] = optimizer
            self._looks_left[id(optimizer)] = _LOOKS
            self._quiet_steps = self._quiet_calls = 0
            self._hooks.attach()  # A long evaluation may have used up the calls.
        self._look(optimizer, at_step=True)
        self._quiet_steps += 1
        if self._quiet_steps >= _QUIET_STEPS:
            self._hooks.rest(steps_too=True)

    def _look(self, cause: object, *, at_step: bool) -> None:
        if self._looks_left[id(cause)]:
            self._looks_left[id(cause)] -= 1
            census = Census.take(self._models.values(), self._optimizers.values(), at_step)
            self._census = max(self._census, census, key=Census.completeness)


def _matrix_elements(module: nn.Module) -> int:
    """The size of the module's own weight matrices, which stands for its share of the work."""
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return 0  # A look-up returns the table's dtype, whatever the precision.
    if isinstance(module, torch.jit.ScriptModule):  # Its parts run without hooks.
        own: list[object] = list(module.parameters())
    else:  # FSDP1 makes weights plain attributes. `module.weight` could run a parametrization.
        own = [*module._parameters.values(), vars(module).get("weight")]
    elements = sum(t.numel() for t in own if isinstance(t, torch.Tensor) and t.dim() > 1)
    return elements or int(isinstance(module, nn.Linear | nn.modules.conv._ConvNd))


def _precision_finding(stated: Precision, dtype: str) -> Finding:
    if dtype == "float32":
        advice = (
            f"Run the forward pass inside torch.autocast(dtype=torch.{_DTYPES[stated]}) for the "
            "model's device; with Fabric or Accelerate, call the model that `setup` or `prepare` "
            "returns."
        )
    else:
        advice = "Look for an autocast block, a cast, or the dtype that the model is loaded in."
    detail = f"precision is {stated}, but the model computed in {dtype}. {advice}"
    return Finding(kind="precision", where="precision", detail=detail)


def _wrapped_twice(model: nn.Module) -> Iterator[Finding]:
    """DDP beside FSDP, on another part of the model, is sound; one within the other is not."""
    if (fsdp := sys.modules.get("torch.distributed.fsdp")) is None:
        return
    sharding = (fsdp.FullyShardedDataParallel, fsdp.FSDPModule)
    sharded = [part for part in model.modules() if isinstance(part, sharding)]
    for ddp in model.modules():
        if not isinstance(ddp, DistributedDataParallel):
            continue
        around = any(part is ddp for outer in sharded for part in outer.modules())
        if around or any(isinstance(part, sharding) for part in ddp.modules()):
            inner = (part for part in ddp.modules() if part is not ddp)
            name = class_name(next(p for p in inner if not isinstance(p, sharding[0])))
            name = name.removeprefix("FSDP")  # `fully_shard` renames the class.
            yield Finding(
                kind="wrapping",
                where=name,
                detail=f"{name} is wrapped in both DistributedDataParallel and FSDP. DDP keeps "
                "full-size buffers on every rank, which undoes much of the sharding. FSDP "
                "averages the gradients itself: remove DDP.",
            )
