"""What the deployment files promise about access and versions. No container is started."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from freshsweep.config import load_config
from freshsweep.storage.optuna_compat import TESTED

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SECRET = re.compile("PASSWORD|TOKEN")


def lines(name):
    text = (ROOT / name).read_text().replace("\\\n", " ")
    return [line for line in text.splitlines() if line.strip() and not line.startswith("#")]


def build_argument(name):
    return re.search(rf"^ARG {name}=(\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]


@pytest.fixture
def services():
    return yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


@pytest.fixture
def job():
    return yaml.safe_load((ROOT / "configs/kuberay.yaml").read_text())["spec"]


@pytest.fixture
def cluster(job):
    return job["rayClusterSpec"]


def test_the_image_is_not_root_and_asks_for_a_token_that_it_does_not_hold():
    steps = lines("Dockerfile")
    assert [step for step in steps if step.startswith("USER")] == ["USER ${USER_ID}"]
    assert int(build_argument("USER_ID")) > 0
    assert any("RAY_AUTH_MODE=token" in step for step in steps)
    assert [step for step in steps if SECRET.search(step)] == []


def test_in_the_image_the_bases_python_programs_run_in_the_venv(tmp_path):
    (base := tmp_path / "base").mkdir()
    (base / "python").symlink_to(sys.executable)
    (base / "torchrun").write_text(f"#!{sys.executable}\nimport sys\nprint(sys.prefix)\n")
    (base / "torchrun").chmod(0o755)
    (base / "other").write_text("#!/bin/sh\n#!python\n")
    (step,) = (step for step in lines("Dockerfile") if "-m venv" in step)
    command = step.removeprefix("RUN").replace("/opt/venv", str(upper := tmp_path / "venv"))
    subprocess.run(["sh", "-c", command], env={"PATH": f"{base}:{os.defpath}"}, check=True)
    assert subprocess.check_output([upper / "bin/torchrun"], text=True) == f"{upper}\n"
    assert not (upper / "bin/other").exists()


def test_a_build_sees_what_it_copies_and_nothing_else():
    everything, *exceptions = lines(".dockerignore")
    copies = [step.split()[1:-1] for step in lines("Dockerfile") if step.startswith("COPY")]
    copied = {source for sources in copies for source in sources}
    assert everything == "*"
    assert {line[1:] for line in exceptions if line.startswith("!")} == copied
    assert all((ROOT / source).exists() for source in copied)


def test_compose_publishes_only_the_dashboards_and_only_on_loopback(services):
    published = {port for service in services.values() for port in service.get("ports", [])}
    assert published == {"127.0.0.1:8080:8080", "127.0.0.1:8265:8265"}
    assert not any("network_mode" in service for service in services.values())


def test_compose_has_no_default_secret(services):
    for name, service in services.items():
        secrets = [value for key, value in service["environment"].items() if SECRET.search(key)]
        assert secrets, name
        assert all(re.fullmatch(r"\$\{\w+:\?[^}]*\}", value) for value in secrets), name


def test_compose_nodes_share_the_project_and_the_token(services):
    head, worker = services["head"], services["worker"]
    assert head["volumes"] == worker["volumes"]
    assert head["environment"]["RAY_AUTH_TOKEN"] == worker["environment"]["RAY_AUTH_TOKEN"]


def test_the_kubernetes_cluster_has_a_token_and_matches_the_image(cluster):
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert cluster["rayVersion"] == build_argument("RAY_VERSION")
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        assert pod["securityContext"]["runAsNonRoot"] is True
        assert pod["securityContext"]["runAsUser"] == int(build_argument("USER_ID"))


def test_on_kubernetes_only_the_head_has_the_claim_and_trials_stay_below_a_pods_limit(job, cluster):
    head = cluster["headGroupSpec"]["template"]["spec"]
    assert {"name": "project", "mountPath": "/project"} in head["containers"][0]["volumeMounts"]
    _, _, target, *keys = job["entrypoint"].replace("/project/", f"{ROOT}/").split()
    config = load_config(target, keys)
    for group in cluster["workerGroupSpecs"]:
        pod = group["template"]["spec"]
        assert not any("persistentVolumeClaim" in volume for volume in pod["volumes"])
        limits = pod["containers"][0]["resources"]["limits"]
        at_once = int(limits["nvidia.com/gpu"]) // config.gpus
        assert 0 < at_once * config.host_memory < int(limits["memory"].removesuffix("Gi")) << 30


def test_the_slurm_job_draws_a_token_and_leaves_other_jobs_alone():
    script = "\n".join(lines("configs/slurm.sbatch"))
    (token,) = re.findall(r"RAY_AUTH_TOKEN=(.*)", script)
    assert "/dev/urandom" in token and "RAY_AUTH_MODE=token" in script
    assert not re.search("ray stop|pkill|killall", script)


def declared(*extras):
    optional = [text for extra in extras for text in PROJECT["optional-dependencies"][extra]]
    return [Requirement(text) for text in PROJECT["dependencies"] + optional]


def test_the_pins_lie_within_the_declared_ranges_and_the_image_has_the_same():
    pinned = lines("requirements.txt") + lines("requirements-dev.txt")
    pins = dict(line.lower().split("==") for line in pinned if "==" in line)
    for requirement in declared("postgres", "examples"):
        assert pins[requirement.name] in requirement.specifier, requirement
    assert pins["optuna"].rpartition(".")[0] in TESTED
    assert build_argument("RAY_VERSION") == pins["ray"]
    assert build_argument("BASE").startswith(f"pytorch/pytorch:{pins['torch']}-")
    assert f"optuna-dashboard=={pins['optuna-dashboard']} " in (ROOT / "Dockerfile").read_text()


@pytest.fixture
def planned(tmp_path):
    """The commands that make would run in a new clone."""
    for name in ("Makefile", "pyproject.toml", "requirements.txt", "requirements-dev.txt"):
        shutil.copy(ROOT / name, tmp_path)

    def planned(*arguments):
        command, env = ["make", "--dry-run", *arguments], {"PATH": os.environ["PATH"]}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    return planned


def test_the_oldest_combination_is_exactly_the_lower_bounds(planned):
    words = planned(".venv-oldest/ready").split()
    for requirement in declared("examples"):
        (bound,) = (part.version for part in requirement.specifier if part.operator == ">=")
        assert f"{requirement.name}=={bound}" in words
    assert {"python=3.11", "pytorch-cpu==2.7", f"optuna=={TESTED[0]}"} <= set(words)


def test_the_venv_is_kept_unless_another_python_is_named(planned, tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    (tmp_path / ".venv/demo-ready").touch()
    other = tmp_path / "other"
    other.write_text("#!/bin/sh\necho /opt/other 3.14.0\n")
    other.chmod(0o755)
    assert "install" not in planned("demo") + planned("demo", f"PYTHON={sys.executable}")
    anew = planned("demo", f"PYTHON={other}")
    assert f"{other} -m venv --clear .venv" in anew and "pip install" in anew
