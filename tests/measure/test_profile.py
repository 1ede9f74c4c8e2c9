"""The profiler on ordinary models: its figures, its findings, and that it changes nothing."""

import gc
import warnings
import weakref
from collections.abc import Callable

import pytest
import torch
from torch import nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torch.optim.optimizer import _global_optimizer_post_hooks, register_optimizer_step_post_hook

from freshsweep.measure.profile import Precision, Profiler
from freshsweep.model.record import Finding, Memory, Profile
from freshsweep.system.doubts import Doubts

HOST = Memory(host_start_bytes=1_000_000, host_peak_bytes=3_000_000)
ELEMENTS = 2 * (16 * 16 + 16)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def profiled(
    work: Callable[[], object], precision: Precision | None = None, memory: Memory = HOST
) -> tuple[Profile, list[Finding]]:
    profiler = Profiler(precision, Doubts())
    profiler.start()
    try:
        work()
    finally:
        result = profiler.stop(memory)
    return result


def global_hooks():
    return [*_global_forward_hooks, *_global_forward_pre_hooks, *_global_optimizer_post_hooks]


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16))


def train(model: nn.Module, autocast: bool = False, steps: int = 3) -> float:
    weight = next(model.parameters())
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        with torch.autocast(weight.device.type, torch.bfloat16, enabled=autocast):
            loss = model(torch.randn(4, 16).to(weight)).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()


def test_the_peak_is_split_into_its_parts() -> None:
    profile, findings = profiled(lambda: train(mlp()), "fp32")
    assert profile == Profile(
        compute_dtype="float32",
        parameters={"float32": 4 * ELEMENTS},
        gradients={"float32": 4 * ELEMENTS},
        optimizer={"float32": 8 * ELEMENTS},
        other_peak_bytes=2_000_000 - 16 * ELEMENTS,
    )
    assert findings == []


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_leaves_the_weights_in_fp32(device: str) -> None:
    profile, findings = profiled(lambda: train(mlp().to(device), autocast=True), "bf16")
    assert (profile.compute_dtype, findings) == ("bfloat16", [])
    assert profile.parameters == {"float32": 4 * ELEMENTS}


@pytest.mark.parametrize("device", DEVICES)
def test_a_cast_model_halves_everything(device: str) -> None:
    profile, _ = profiled(lambda: train(mlp().to(device, torch.bfloat16)))
    assert profile.parameters == profile.gradients == {"bfloat16": 2 * ELEMENTS}
    assert profile.optimizer == {"bfloat16": 4 * ELEMENTS}


@pytest.mark.parametrize("device", DEVICES)
def test_the_peak_is_that_of_the_models_device(device: str) -> None:
    memory = HOST.model_copy(update={"gpu_peak_allocated_bytes": 500_000})
    profile, _ = profiled(lambda: train(mlp().to(device)), memory=memory)
    assert profile.other_peak_bytes == {"cpu": 2_000_000, "cuda": 500_000}[device] - 16 * ELEMENTS


@pytest.mark.parametrize(
    ("stated", "autocast", "seen"),
    [("bf16", False, "float32"), ("fp16", True, "bfloat16"), ("fp32", True, "bfloat16")],
)
def test_a_precision_that_did_not_run_is_a_finding(
    stated: Precision, autocast: bool, seen: str
) -> None:
    _, [finding] = profiled(lambda: train(mlp(), autocast), stated)
    assert finding.kind == "precision"
    assert f"precision is {stated}, but the model computed in {seen}." in finding.detail


def test_without_a_model_nothing_is_claimed() -> None:
    assert profiled(lambda: torch.ones(3).sum(), "bf16", Memory()) == (Profile(), [])


def test_a_long_evaluation_in_fp32_does_not_hide_the_training() -> None:
    def work() -> None:
        model = mlp()
        with torch.no_grad():
            for _ in range(400):
                model(torch.ones(16))
        assert not _global_forward_hooks and not _global_forward_pre_hooks
        train(model, autocast=True)

    profile, findings = profiled(work, "bf16")
    assert (profile.compute_dtype, findings) == ("bfloat16", [])


def test_a_cast_of_the_output_does_not_hide_autocast() -> None:
    def work() -> None:
        model = nn.Linear(16, 16)
        inner = torch.autocast("cpu", torch.bfloat16)(model.forward)
        model.forward = lambda x: inner(x).float()
        train(model)

    assert profiled(work)[0].compute_dtype == "bfloat16"


def test_inference_with_tied_weights_and_a_large_embedding() -> None:
    def work() -> None:
        model = nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 100, bias=False))
        model[1].weight = nn.Parameter(model[0].weight.data)
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            model(torch.tensor([1]))

    profile, _ = profiled(work)
    assert (profile.compute_dtype, profile.parameters) == ("bfloat16", {"float32": 3200})
    assert profile.gradients == profile.optimizer == {}


def test_models_add_up_only_while_they_live_together() -> None:
    def together() -> None:
        models = [mlp().bfloat16(), mlp()]
        for model in models:
            train(model)

    def in_turn() -> None:
        for _ in range(2):
            train(mlp())
            gc.collect()

    assert profiled(together)[0].parameters == {"float32": 4 * ELEMENTS, "bfloat16": 2 * ELEMENTS}
    assert profiled(in_turn)[0].parameters == {"float32": 4 * ELEMENTS}


def test_several_optimizers_and_sparse_gradients() -> None:
    def work() -> None:
        table, head = nn.Embedding(1000, 4, sparse=True), nn.LazyLinear(1, bias=False)
        head(table(torch.tensor([1, 2]))).sum().backward()
        optimizers = [
            torch.optim.SparseAdam(table.parameters()),
            torch.optim.SGD(head.parameters(), momentum=0.9),
        ]
        for optimizer in optimizers:
            optimizer.step()

    profile, _ = profiled(work)
    assert profile.gradients == {"float32": 2 * 16 + 16, "int64": 2 * 8}
    assert profile.optimizer == {"float32": 2 * 16_000 + 16}


@pytest.mark.parametrize("device", DEVICES)
def test_results_are_the_same_to_the_bit(device: str) -> None:
    losses = []

    def work() -> None:
        torch.manual_seed(0)
        normed = nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16))
        model = nn.Sequential(normed, nn.Dropout(), nn.TransformerEncoderLayer(16, 2, 16))
        losses.append(train(model.to(device), steps=12))

    work()
    profiled(work)
    assert losses[0] == losses[1]


def test_the_hooks_come_off_early_and_keep_nothing_alive() -> None:
    def work() -> None:
        model = mlp()
        train(model, steps=12)
        assert not global_hooks()
        weight = weakref.ref(next(model.parameters()))
        del model
        gc.collect()
        assert weight() is None

    profiled(work)


def test_stopping_leaves_no_trace() -> None:
    train(mlp())  # torch's first optimizer imports modules that add filters.
    filters = list(warnings.filters)
    profiled(lambda: train(mlp(), steps=1))
    assert not global_hooks()
    assert warnings.filters == filters


def test_the_users_own_step_hook_runs_at_every_step() -> None:
    steps = []

    def work() -> None:
        with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
            train(mlp(), steps=15)

    profiled(work)
    assert len(steps) == 15


def test_functional_transforms_still_work() -> None:
    def work() -> None:
        model = mlp()
        stacked, _ = torch.func.stack_module_state([model, mlp()])
        call = torch.vmap(
            lambda weights: torch.func.functional_call(model, weights, torch.ones(16))
        )
        assert call(stacked).shape == (2, 16)

    assert profiled(work)[0].compute_dtype == "float32"
