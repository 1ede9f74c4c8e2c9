"""A real Ray cluster of several nodes on loopback. Its GPUs are declared, not real."""

import json
import os
import socket

import pytest

from tests.support.cluster import Cluster

GATED = """
import os, time
from pathlib import Path

def objective(trial):
    place = f"{os.environ['NODE']}-{os.environ['CUDA_VISIBLE_DEVICES']}"
    trial.set_user_attr("place", place)
    Path("seen", place).touch()
    if Path("break", place).exists():
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    while not Path("open").exists():
        time.sleep(0.05)
    time.sleep(float(os.environ.get("SECONDS_A_TRIAL", 0)))
    return 0.0
"""


@pytest.fixture
def cluster(cli):
    cli.write("train.py", GATED)
    (cli.folder / "seen").mkdir()
    with Cluster() as cluster:
        cli.env |= cluster.client_env
        yield cluster


def start(cli, *overrides, **options):
    with open(cli.folder / "stderr", "w") as stderr:
        return cli.start("run", "train.py:objective", *overrides, stderr=stderr, **options)


def said(cli):
    return (cli.folder / "stderr").read_text()


def seen(cli):
    return {file.name for file in (cli.folder / "seen").iterdir()}


def ask_ray(cli, expression):
    """Through a file, since Ray tells of a dead node on the stdout of whoever is connected."""
    answer = f"pathlib.Path('answer').write_text(json.dumps({expression}))"
    done = cli.python("-c", f"import json, pathlib, ray; ray.init(); {answer}")
    assert done.returncode == 0, done.stderr
    return json.loads((cli.folder / "answer").read_text())


PENDING = "[a['State'] for a in ray._private.state.actors().values()].count('PENDING_CREATION')"


def test_trials_spread_nodes_join_and_a_lost_node_costs_only_its_attempts(cli, cluster):
    cluster.add(cpus=2, gpus=2, env={"NODE": "a"})
    doomed = cluster.add(cpus=1, gpus=1, env={"NODE": "b"})
    driver = start(cli, "trials=8", "retries=0")
    cli.until(lambda: seen(cli) == {"a-0", "a-1", "b-0"})
    assert ask_ray(cli, PENDING) == 5, "the waiting trials show as demand"
    cluster.add(cpus=1, gpus=1, env={"NODE": "c"})
    cli.until(lambda: "c-0" in seen(cli))
    cluster.kill(doomed)
    cli.until(lambda: "Lost the supervisor" in said(cli))
    (cli.folder / "open").touch()
    assert cli.finish(driver).returncode == 0, said(cli)
    records = cli.records("sweeps/objective")
    assert [record["outcome"] for record in records] == ["complete"] * 8
    assert sorted(record["attempts"] for record in records) == [1] * 7 + [2]
    assert len({record["worker"]["node"] for record in records}) == 2
    for record in records:
        assert record["worker"]["gpus"] == [record["user_attrs"]["place"][-1]]
    assert ask_ray(cli, "ray.available_resources()['GPU']") == 3


def test_a_bad_gpu_is_set_aside_and_a_different_node_is_named(cli, cluster):
    other = cli.folder / "other" / "optuna-0.1.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: optuna\nVersion: 0.1\n")
    cluster.add(cpus=2, gpus=2, env={"NODE": "a"})
    path = os.pathsep.join([str(other.parent), os.environ.get("PYTHONPATH", "")])
    cluster.add(cpus=1, gpus=1, env={"NODE": "b", "PYTHONPATH": path})
    cli.write("break/a-1", "")
    driver = start(cli, "trials=8")
    cli.until(lambda: seen(cli) == {"a-0", "a-1"})
    (cli.folder / "open").touch()
    assert cli.finish(driver).returncode == 0, said(cli)
    assert [record["outcome"] for record in cli.records("sweeps/objective")] == ["complete"] * 8
    assert "GPU 1 of" in said(cli) and "set aside" in said(cli)
    assert "is not used: it has optuna 0.1" in said(cli)
    assert seen(cli) == {"a-0", "a-1"}


def test_the_token_is_needed_and_a_lost_head_stops_the_sweep_until_it_resumes(cli, cluster):
    head = cluster.add(cpus=2, env={"NODE": "a"})
    refused = cli("run", "train.py:objective", env={"RAY_AUTH_TOKEN": "0" * 64})
    assert refused.returncode == 2 and "RAY_AUTH_TOKEN" in refused.stderr
    driver = start(cli, "trials=3")
    cli.until(lambda: len(cli.records_so_far("sweeps/objective")) == 2 and seen(cli))
    cluster.kill(head)
    assert cli.finish(driver).returncode == 1
    assert f"lost the Ray cluster at {cluster.address}" in said(cli)
    (cli.folder / "open").touch()
    cli.ok("run", "train.py:objective", "trials=3", "ray_address=local", env={"NODE": "here"})
    assert [record["outcome"] for record in cli.records("sweeps/objective")] == ["complete"] * 3


def test_an_unreachable_cluster_or_database_gets_a_message(cli):
    cli.write("train.py", GATED)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        for key in (
            f"ray_address={place}",
            f"storage=postgresql://me:hunter2@{place}/db",
            "gpus=64",
        ):
            done = cli("run", "train.py:objective", key)
            assert done.returncode == 2 and (place in done.stderr or "gpus is 64" in done.stderr)
            assert "Traceback" not in done.stderr and "hunter2" not in done.stderr
