import json
from pathlib import Path

import psutil
import pytest

from tests.support.family import family, find

ROOT = Path(__file__).parent.parent.parent


def test_help_imports_nothing_heavy(cli):
    done = cli.python("-X", "importtime", "-m", "freshsweep", "--help")
    assert all(name in done.stdout for name in ("run", "status", "check", "compare", "replay"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"torch", "ray", "optuna", "pydantic"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "s.yaml"], 's.yaml: unknown key "trails"; did you mean "trials"?'),
        (["run", "missing.py:objective"], "missing.py"),
        (["status", "nowhere"], "no sweep at nowhere"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_creates_nothing(cli, arguments, said):
    cli.write("s.yaml", "objective: a:b\ntrails: 3\n")
    done = cli(*arguments)
    assert done.returncode == 2 and said in done.stderr and "Traceback" not in done.stderr
    assert [file.name for file in cli.folder.iterdir()] == ["s.yaml"]


def test_check_names_the_leaks_of_the_leaky_example(cli):
    done = cli("check", f"{ROOT}/examples/leaky.py:objective", "--format", "json")
    assert done.returncode == 1, done.stderr
    found = {finding["kind"]: finding for finding in json.loads(done.stdout)}
    assert found["memory"]["where"].startswith("leaky.OPTIMIZERS")
    assert found["memory"]["bytes"] >= 16 << 20
    assert found["amp"]["where"].startswith("leaky.SCALER")
    assert list(cli.folder.iterdir()) == []


def test_digits_learns_in_one_worker_and_ray_listens_on_loopback_only(cli):
    overrides = ("isolation=audited", "parallel=1", "trials=5", "seed=0", "enqueue=[{lr: 0.01}]")
    driver = cli.start("run", ROOT / "configs/digits.yaml", *overrides)
    cli.until(lambda: find(driver.pid, "worker"))
    ours = {process.pid for process in family(driver.pid)}
    sockets = [socket for socket in psutil.net_connections() if socket.pid in ours]
    assert {socket.laddr.ip.removeprefix("::ffff:") for socket in sockets} == {"127.0.0.1"}
    assert cli.finish(driver).returncode == 0
    records = cli.records("sweeps/digits")
    assert max(record["values"][0] for record in records) > 0.95
    assert [record["worker"]["trials_before"] for record in records] == [0, 1, 2, 3, 4]
