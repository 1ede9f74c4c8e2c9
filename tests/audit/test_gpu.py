"""The audit on a real GPU."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from tests.support.workers import Audited, Workers

pytestmark = pytest.mark.gpu
MIB = 1 << 20


@pytest.fixture(scope="module")
def forked() -> Iterator[Workers]:
    with Workers("check", "gpu_cases", gpu=True) as started:
        yield started


@pytest.fixture(scope="module")
def fresh() -> Iterator[Workers]:
    with Workers("fresh", "gpu_cases", gpu=True) as started:
        yield started


@pytest.fixture(scope="module")
def late() -> Iterator[Workers]:
    with Workers("check", "gpu_cases", gpu=True, GPU_CASES_EAGER="1") as started:
        yield started


@pytest.fixture(params=["forked", "fresh"])
def either(request: pytest.FixtureRequest) -> Workers:
    return request.getfixturevalue(request.param)


def run(workers: Workers, *cases: str) -> list[Audited]:
    return workers.run(*(f"gpu_cases.{case}" for case in cases))


def assert_clean(trials: list[Audited]) -> None:
    dirty = [f"trial {number}: {trial}" for number, trial in enumerate(trials) if not trial.clean]
    assert not dirty, "\n".join(dirty)


@pytest.mark.parametrize("case", ["linear", "convolution", "attention", "pinned_loader"])
def test_the_start_of_cuda_is_no_leak(either: Workers, case: str) -> None:
    assert_clean(run(either, case, case))


@pytest.mark.parametrize("first", ["linear", "warm_up"])
def test_libraries_that_start_in_a_later_trial_are_no_leak(forked: Workers, first: str) -> None:
    assert_clean(run(forked, first, "linear", *["convolution"] * 20, "attention", "linear"))


@pytest.mark.parametrize(("case", "size"), [("keep_optimizer", 64 * MIB), ("keep_graph", 16 * MIB)])
def test_kept_memory_is_named_once(either: Workers, case: str, size: int) -> None:
    (trial,) = run(either, case)
    assert [finding.where for finding in trial.findings] == ["gpu_cases.KEPT"], trial
    assert trial.findings[0].bytes == pytest.approx(size, rel=0.02), trial
    assert "on cuda:0" in trial.findings[0].detail


@pytest.mark.parametrize(
    ("case", "where", "kind"),
    [
        ("keep_raw_block", "tensors on cuda:0", "memory"),
        ("break_context", "CUDA context", "resource"),
        ("leave_side_stream", "torch.cuda.set_stream", "torch-flag"),
        ("leave_autocast", "torch.autocast", "amp"),
    ],
)
def test_a_leak_in_the_first_trial(forked: Workers, case: str, where: str, kind: str) -> None:
    (trial,) = run(forked, case)
    assert trial.at(where).kind == kind


@pytest.mark.parametrize("earlier", [(), ("linear",)])
def test_memory_outside_torch(forked: Workers, earlier: tuple[str, ...]) -> None:
    *_, trial = run(forked, *earlier, "allocate_outside_torch")
    if trial.value:
        pytest.skip("NVML does not list this process")
    assert trial.at("memory on cuda:0 outside torch").bytes > 1024 * MIB


def test_a_module_level_tensor_on_the_gpu(late: Workers) -> None:
    *clean, written = run(late, "read_table", "convolution", "write_table")
    assert_clean(clean)
    assert [finding.where for finding in written.findings] == ["gpu_cases.TABLE"], written


def test_a_shared_scaler(late: Workers) -> None:
    (trial,) = run(late, "share_scaler")
    assert trial.at("gpu_cases.SCALER").kind == "amp"
