"""The `wrapping` finding, with real DDP and both FSDPs in a process group of one."""

from collections.abc import Callable, Iterator

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP

from freshsweep.measure.profile import Profiler
from freshsweep.model.record import Memory
from freshsweep.system.doubts import Doubts

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def process_group(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def fsdp1(model: nn.Module) -> nn.Module:
    return FullyShardedDataParallel(model, device_id=torch.device("cpu"))


def fsdp2(model: nn.Module) -> nn.Module:
    return fully_shard(model, mesh=DeviceMesh.from_group(dist.group.WORLD, "cpu"))


def shard_inside_ddp(model: nn.Module) -> nn.Module:
    wrapped = DDP(model)
    fsdp2(model)
    return wrapped


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        pytest.param(DDP, [], id="ddp"),
        pytest.param(fsdp1, [], id="fsdp1"),
        pytest.param(fsdp2, [], id="fsdp2"),
        pytest.param(lambda m: nn.Sequential(DDP(m[0]), fsdp2(m[1])), [], id="side by side"),
        pytest.param(lambda m: fsdp1(DDP(m)), ["Sequential"], id="ddp in fsdp1"),
        pytest.param(lambda m: fsdp2(DDP(m)), ["Sequential"], id="ddp in fsdp2"),
        pytest.param(lambda m: DDP(fsdp1(m)), ["Sequential"], id="fsdp1 in ddp"),
        pytest.param(shard_inside_ddp, ["Sequential"], id="fsdp2 in ddp"),
    ],
)
def test_only_one_wrapper_within_the_other_is_a_finding(
    wrap: Callable[[nn.Module], nn.Module], expected: list[str]
) -> None:
    model = wrap(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)))
    profiler = Profiler("fp32", Doubts())
    profiler.start()
    try:
        with torch.no_grad():
            model(torch.ones(2, 8))
    finally:
        profile, findings = profiler.stop(Memory())
    assert [(one.kind, one.where) for one in findings] == [("wrapping", name) for name in expected]
    assert (profile.compute_dtype, profile.parameters) == ("float32", {"float32": 4 * 2 * 72})
