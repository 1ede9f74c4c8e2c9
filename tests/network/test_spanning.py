"""Trials of two nodes, over gloo."""

import json
import signal
import sys

import pytest

TRAIN = """
import os, sys, time
from pathlib import Path
import optuna, torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
import freshsweep

def train(how):
    dist.init_process_group("gloo")
    rank, last = dist.get_rank(), dist.get_world_size() - 1
    dist.all_gather_object(hosts := [None] * (last + 1), os.environ.get("NODE"))
    if rank == 0:
        freshsweep.current_trial().set_user_attr("hosts", hosts)
    block = torch.ones((100 << 20) * (rank == last), dtype=torch.uint8)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    if how == "fsdp":
        fully_shard(model, mesh=init_device_mesh("cpu", (last + 1,)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(1 + rank)
    for step in range(4):
        if (rank, how) == (last, "raises"):
            raise ValueError("only here")
        if (rank, how) == (last, "aborts"):
            os.abort()
        x = torch.randn(16, 8)
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        freshsweep.report(99.0 if how == "pruned" else loss.item())
    while how == "waits":
        time.sleep(0.05)
    dist.barrier()
    return loss.item()

def objective(trial):
    return train(trial.params["how"])

if __name__ == "__main__":
    train(sys.argv[1])
    dist.destroy_process_group()
"""
GATED = """
import os, time
from pathlib import Path

def objective(trial):
    gates = Path(os.environ["GATES"])
    name = "{TORCHELASTIC_RUN_ID}-{RANK}".format_map(os.environ)
    (gates / name).write_text(str(os.getpid()))
    while not (gates / f"open-{trial.number}").exists():
        time.sleep(0.05)
    return 0.0
"""
WATCH = """
import json, os, pathlib, time, ray
ray.init()
while True:
    states = [group["state"] for group in ray.util.placement_group_table().values()]
    facts = {"groups": sorted(set(states) - {"REMOVED"}), "free": ray.available_resources()}
    pathlib.Path("ray.new").write_text(json.dumps(facts))
    os.replace("ray.new", "ray.json")
    time.sleep(0.2)
"""


def config(cli, name, hows, **keys):
    keys |= {"space": {"how": {"choices": hows}}, "sampler": "grid", "nodes": 2, "retries": 0}
    keys["pruner"] = {"name": "threshold", "upper": 90}
    return cli.write(f"{name}.json", json.dumps(keys))


def by_how(records):
    return {record["params"]["how"]: record for record in records}


@pytest.fixture(scope="module")
def ran(standing_cluster, shared_cli):
    """Three sweeps that compete for the same two nodes, each of which needs both whole.

    One node's name resolves to loopback, and the other's not at all.
    """
    cli = standing_cluster.attach(shared_cli)
    cli.write("train.py", TRAIN)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    endings = ["pruned", "raises", "aborts", "waits"]
    configs = [
        config(cli, "function", ["ddp", "fsdp", *endings], objective="train.py:objective", gpus=2),
        config(
            cli, "script", ["ddp", "fsdp", "pruned", "raises"],
            command=["python", "train.py", "{how}"], gpus=2, ranks=2,
        ),
        config(cli, "torchrun", ["ddp"], command=[*torchrun, "train.py", "{how}"], gpus=2),
    ]  # fmt: skip
    for node, name in zip(standing_cluster.nodes, ("localhost", "nameless"), strict=True):
        node.run("hostname", name)
    try:
        drivers = [cli.start("run", file) for file in configs]

        def waits():
            record = by_how(cli.records_so_far("sweeps/function")).get("waits")
            return record if record and record["reports"] else drivers[0].poll() is not None

        waiting = cli.until(waits, 400)
        assert waiting is not True, cli.finish(drivers[0]).stderr
        cli.ok("stop", "sweeps/function", waiting["number"])
        for done in map(cli.finish, drivers):
            assert done.returncode == 0, done.stderr
    finally:
        for node in standing_cluster.nodes:
            node.run("hostname", node.name)
    return {file.stem: by_how(cli.records(f"sweeps/{file.stem}")) for file in configs}


def test_ddp_and_fsdp_give_the_loss_of_the_same_ranks_on_one_node(ran, shared_cli):
    here = ("nodes=1", "ranks=4", "gpus=0", "--format", "json")
    done = shared_cli.ok("compare", "function.json", "how=ddp,fsdp", *here, prefix=())
    on_one_node = by_how(json.loads(done.stdout))
    spanning = [(how, sweep[how]) for sweep in ran.values() for how in on_one_node if how in sweep]
    assert len(spanning) == 5
    for how, record in spanning:
        assert record["values"] == on_one_node[how]["values"], record["error"]
        assert record["user_attrs"]["hosts"] == ["node1", "node1", "node2", "node2"]
        assert len(record["reports"]) == 4, "only rank 0's count"


@pytest.mark.parametrize("kind", ["function", "script"])
def test_each_ranks_memory_is_recorded(ran, kind):
    *small, large = (memory["host_peak_bytes"] for memory in ran[kind]["ddp"]["ranks"])
    assert len(small) == 3 and large - max(small) > 70 << 20


def test_the_first_failure_ends_every_part_and_is_recorded_with_its_rank(ran):
    for kind in ("function", "script"):
        assert ran[kind]["raises"]["error"].startswith("ValueError: only here (rank 3)")
    aborts = ran["function"]["aborts"]
    assert aborts["outcome"] == "crashed" and "(rank 3)" in aborts["error"]


def test_pruning_and_stop_end_every_part(ran):
    assert [ran[kind]["pruned"]["outcome"] for kind in ("function", "script")] == ["pruned"] * 2
    assert ran["function"]["waits"]["outcome"] == "stopped"


def test_nothing_stays_reserved_after_a_lost_node_or_a_killed_driver(cluster, cli, shared_disk):
    def ray_has(groups, free_gpus):
        facts = json.loads(watched.read_text()) if watched.exists() else {"groups": 0, "free": {}}
        return (facts["groups"], facts["free"].get("GPU", 0)) == (groups, free_gpus)

    def ranks_of(attempt):
        pids = [file.read_text() for file in gates.glob(f"trial-{attempt}-*")]
        return len(pids) == 2 and all(pids) and set(map(int, pids))

    def are_gone(pids):
        return not pids & {one.pid for node in cluster.nodes for one in node.processes()}

    (gates := shared_disk / "spanning").mkdir()
    watched, doomed = cli.folder / "ray.json", cluster.nodes[1]
    cli.write("train.py", GATED)
    cli.start_python("-c", WATCH)
    keys = ("nodes=2", "gpus=2", "ranks=1", "trials=2", f"env.GATES={gates}")
    driver = cli.start("run", "train.py:objective", *keys)
    first = cli.until(lambda: ranks_of("0-1"))
    cli.until(lambda: ray_has(["CREATED", "PENDING"], 0))  # The second trial shows as demand.
    doomed.kill()
    try:
        cli.until(lambda: are_gone(first) and ray_has(["PENDING"], 2))
    finally:
        doomed.start_ray(cpus=2, gpus=2)
    cli.until(lambda: ranks_of("0-2"))
    (gates / "open-0").touch()
    last = cli.until(lambda: ranks_of("1-1"))
    driver.send_signal(signal.SIGKILL)
    cli.until(lambda: are_gone(last) and ray_has([], 4))
    record = cli.records("sweeps/objective")[0]
    assert [attempt["end"] for attempt in record["history"]] == ["lost", "complete"]
