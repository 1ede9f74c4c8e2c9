"""A trial on two nodes that see none of the driver's folders, and use the same real GPU."""

import subprocess

import pytest

from tests.support.cluster import Cluster

pytestmark = pytest.mark.gpu
TRAIN = """
import os
import torch
import torch.distributed as dist
import freshsweep

def objective(trial):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
    optimizer = torch.optim.Adam(model.parameters())
    saved, start = freshsweep.trial_dir() / f"rank-{rank}.pt", 0
    if saved.exists():
        start, weights, moments = torch.load(saved)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    trial.set_user_attr("start", start)
    for step in range(start, 1000):
        x = torch.randn(64, 256, generator=torch.Generator().manual_seed(2 * step + rank)).cuda()
        loss = (model(x) - x[:, :1]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 99:
            torch.save((step + 1, model.state_dict(), optimizer.state_dict()), saved)
            freshsweep.report(loss.item(), step)
        if (trial.number, freshsweep.attempt(), rank, step) == (1, 1, 1, 950):
            os.abort()
    return loss.item()
"""


def test_ddp_across_nodes_goes_on_from_its_checkpoint_to_the_same_loss(cli):
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', cli.folder]
    if subprocess.run([*hiding, "true"]).returncode:
        pytest.skip("needs the privilege to make a mount namespace")
    cli.write("train.py", TRAIN)
    with Cluster() as cluster:
        for _ in range(2):
            cluster.add(cpus=2, gpus=1, prefix=hiding)
        keys = "nodes=2", "trials=2", "trial_seed=same", "pruner=none", "dir=s"
        said = cli.ok("run", "train.py:objective", *keys, env=cluster.client_env).stderr
    whole, resumed = cli.records("s")
    assert "is sent a copy" in said and (whole["attempts"], resumed["attempts"]) == (1, 2)
    assert resumed["user_attrs"]["start"] > 0 and resumed["values"] == whole["values"]
    assert [rank["gpu_peak_allocated_bytes"] > 1 << 20 for rank in resumed["ranks"]] == [True] * 2
    assert len(list(cli.folder.glob("s/trials/1/rank-?.pt"))) == 2
