"""Objectives for a GPU. With GPU_CASES_EAGER set, the import itself starts CUDA."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

MIB = 1 << 20
KEPT: list[Any] = []
SCALER = torch.amp.GradScaler("cuda") if os.environ.get("GPU_CASES_EAGER") else None
TABLE = torch.ones(10 * MIB, device="cuda") if os.environ.get("GPU_CASES_EAGER") else None


def _train(model: nn.Module, inputs: torch.Tensor, scaler: Any = None) -> torch.optim.Optimizer:
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    scaler = scaler or torch.amp.GradScaler("cuda")
    for _ in range(2):
        with torch.autocast("cuda"):
            loss = model(inputs.cuda()).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return optimizer


def linear(trial: Any) -> float:
    _train(nn.Linear(64, 64), torch.randn(8, 64))
    return 0.0


def convolution(trial: Any) -> float:
    width = 8 * (1 + os.urandom(1)[0] % 8)
    layers = [nn.Conv2d(1, width, 3), nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 3)]
    _train(nn.Sequential(*layers), torch.randn(32, 1, 8, 8))
    return 0.0


def attention(trial: Any) -> float:
    _train(nn.TransformerEncoderLayer(64, 2, 64, batch_first=True), torch.randn(4, 16, 64))
    return 0.0


def pinned_loader(trial: Any) -> float:
    loader = DataLoader(TensorDataset(torch.ones(32, 64)), 8, num_workers=2, pin_memory=True)
    for (batch,) in loader:
        _train(nn.Linear(64, 64), batch)
    return 0.0


def warm_up(trial: Any) -> float:
    import any_case

    from freshsweep.measure.meter import release_caches
    from freshsweep.system.doubts import Doubts
    from freshsweep.workers.forked import cuda_warmup

    doubts = Doubts()
    cuda_warmup.start_cuda(doubts, kernels=True, cudnn=True)
    release_caches(doubts)
    assert not doubts, doubts
    any_case.auditor().after_fork()
    return 0.0


def keep_optimizer(trial: Any) -> float:
    model = nn.Linear(2048, 2048, bias=False, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2, 2048, device="cuda")).sum().backward()
    optimizer.step()
    KEPT.append(optimizer)
    return 0.0


def keep_graph(trial: Any) -> float:
    weight = torch.ones(1, device="cuda", requires_grad=True)
    KEPT.append((weight * torch.ones(4 * MIB, device="cuda")).sum())
    return 0.0


def keep_raw_block(trial: Any) -> float:
    torch.cuda.caching_allocator_alloc(64 * MIB)
    return 0.0


def allocate_outside_torch(trial: Any) -> float:
    """Returns 1.0 where NVML can't tell this process's memory."""
    from freshsweep.system import nvml

    torch.ones(1, device="cuda")
    address = ctypes.c_uint64()
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(2048 * MIB)) == 0
    return float(not any(os.getpid() in card.processes() for card in nvml.all_cards()))


def break_context(trial: Any) -> float:
    with suppress(RuntimeError):
        torch.ones(2, device="cuda")[torch.tensor([9], device="cuda")].item()
    return 0.0


def leave_side_stream(trial: Any) -> float:
    torch.cuda.set_stream(torch.cuda.Stream())
    return float(torch.zeros(1, device="cuda"))


def leave_autocast(trial: Any) -> float:
    torch.autocast("cuda").__enter__()
    return 0.0


def read_table(trial: Any) -> float:
    return float(TABLE.sum())


def write_table(trial: Any) -> float:
    TABLE.data[7_654_321] = 2
    return 0.0


def share_scaler(trial: Any) -> float:
    _train(nn.Linear(64, 64), torch.randn(8, 64), SCALER)
    return 0.0
