"""With the profiler on, `torch.compile` builds the same graphs, as often, and without a warning."""

import warnings

import pytest
import torch
from torch import nn

from freshsweep.measure.profile import Profiler
from freshsweep.model.record import Memory
from freshsweep.system.doubts import Doubts

ELEMENTS = 3 * (8 * 8 + 8)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x).relu()


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block(), Block())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.blocks(x)


def train(how: str, backend: object, device: str = "cpu") -> float:
    torch.compiler.reset()
    torch.manual_seed(0)
    model = forward = Net().to(device)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    step = optimizer.step
    if how == "module":
        forward = torch.compile(model, backend=backend, fullgraph=True)
    elif how == "function":
        forward = torch.compile(lambda x: model(x), backend=backend, fullgraph=True)
    elif how == "blocks":
        for block in model.blocks:
            block.compile(backend=backend, fullgraph=True)
    else:
        step = torch.compile(lambda: optimizer.step(), backend=backend)
    for _ in range(14):  # Past the point where the hooks would come off.
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            loss = forward(torch.randn(4, 8, device=device)).float().sum()
        loss.backward()
        step()
    return loss.item()


@pytest.mark.parametrize("how", ["module", "function", "blocks", "optimizer"])
def test_compilation_is_unchanged(how: str) -> None:
    graphs = []

    def backend(graph: torch.fx.GraphModule, inputs: object) -> object:
        graphs.append([node.op for node in graph.graph.nodes])
        return graph.forward

    expected = (train(how, backend), graphs.copy())
    graphs.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        profiler = Profiler("bf16", Doubts())
        profiler.start()
        try:
            loss = train(how, backend)
        finally:
            profile, findings = profiler.stop(Memory())
    assert (loss, graphs) == expected
    assert [str(one.message) for one in caught if "hook" in str(one.message)] == []
    assert (profile.compute_dtype, findings) == ("bfloat16", [])
    assert profile.parameters == profile.optimizer == {"float32": 4 * ELEMENTS}


@pytest.mark.gpu
def test_inductor_on_a_gpu() -> None:
    expected = train("module", "inductor", "cuda")
    profiler = Profiler(None, Doubts())
    profiler.start()
    try:
        loss = train("module", "inductor", "cuda")
    finally:
        profile, _ = profiler.stop(Memory())
    assert (loss, profile.compute_dtype) == (expected, "bfloat16")
