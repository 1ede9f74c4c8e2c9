"""Real trials that report and log, with their memory on the host and on a GPU."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from freshsweep import Config
from tests.support.local_runs import run_locally

CASES = Path(__file__).parents[1] / "cases" / "growing.py"
MIB = 1 << 20
GROWING = ["kept_graphs", "summed_graphs", "kept_optimizers", "three_folds", "until_it_is_full"]
STEADY = ["clean_folds", "warms_up", "fills_a_cache", "varies"]


@pytest.fixture(scope="module", params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def sweep(request, tmp_path_factory):
    on_gpu = request.param == "gpu"
    hows = [*GROWING, *STEADY, "deletes_after_a_look", "never_waits" if on_gpu else "crashes"]
    config = Config(
        objective=f"{CASES}:objective",
        space={"how": {"choices": hows}},
        dir=tmp_path_factory.mktemp("growth"),
        sampler="grid",
        pruner="none",
        gpus=int(on_gpu),
        parallel=1,
        retries=1,
        # Otherwise glibc reuses freed blocks, and resident memory follows tensors only loosely.
        env={"MALLOC_MMAP_THRESHOLD_": str(MIB)},
        **{f"{request.param}_memory": "1GiB"},
    )
    records = {record.params["how"]: record for record in run_locally(config)}
    return SimpleNamespace(memory=request.param, **records)


def growth(record):
    return [finding for finding in record.findings if finding.kind == "growth"]


def test_a_list_of_losses_is_named_with_its_pace_and_its_end(sweep):
    [finding] = growth(sweep.kept_graphs)
    print(finding.detail)
    assert finding.where == "growing.kept_graphs.<local losses>" and not finding.is_leak
    assert finding.bytes == pytest.approx(4 * MIB, rel=0.1)
    assert "autograd graphs" in finding.detail and "loss.item()" in finding.detail
    full = re.search(rf"{sweep.memory}_memory \(1 GiB\) is full at step (\d+)", finding.detail)
    last = getattr(sweep.kept_graphs.reports[-1], f"{sweep.memory}_bytes")
    assert int(full[1]) == pytest.approx(19 + (1024 * MIB - last) / (4 * MIB), rel=0.15)


def test_a_sum_of_losses_is_named_in_a_trial_that_only_logs(sweep):
    [finding] = growth(sweep.summed_graphs)
    assert finding.where == "growing.summed_graphs.<local total>"
    assert [step for step, _ in sweep.summed_graphs.metrics["total"]] == list(range(20))


@pytest.mark.parametrize(("how", "unit"), [("kept_optimizers", "fold"), ("three_folds", "step")])
def test_an_optimizer_that_is_kept_from_each_fold_is_named(sweep, how, unit):
    [finding] = growth(getattr(sweep, how))
    print(finding.detail)
    assert finding.where == f"growing.{how}.<local optimizers>"
    assert finding.bytes == pytest.approx(64 * MIB, rel=0.1)
    assert f"MiB a {unit}" in finding.detail and "AdamW" in finding.detail


def test_a_trial_that_runs_out_of_memory_is_told_why(sweep):
    record = sweep.until_it_is_full
    [finding] = growth(record)
    print(finding.detail)
    assert (record.outcome, record.exhausted) == ("oom", sweep.memory)
    assert finding.where == 'growing.until_it_is_full.<local learner>.history["outputs"]'
    assert f"at step {record.reports[-1].step}, after which it ran out" in finding.detail


@pytest.mark.parametrize("how", STEADY)
def test_warm_up_a_cache_and_noise_are_no_growth(sweep, how):
    record = getattr(sweep, how)
    assert (record.outcome, growth(record)) == ("complete", [])


def test_looking_at_variables_keeps_none_alive(sweep):
    assert growth(sweep.deletes_after_a_look)[0].where.endswith("<local kept>")
    assert sweep.deletes_after_a_look.user_attrs["is_freed"]


def test_each_report_has_its_time_and_memory(sweep):
    record = sweep.warms_up
    times = [report.time_s for report in record.reports]
    sizes = [getattr(report, f"{sweep.memory}_bytes") / MIB for report in record.reports]
    assert times == sorted(times) and 0 < times[0] < times[-1]
    assert [size - sizes[0] for size in sizes] == pytest.approx([0, 40, *[80] * 10], abs=2)
    assert all(report.host_bytes > 50 * MIB for report in record.reports)


@pytest.mark.parametrize("sweep", ["host"], indirect=True)
def test_a_trial_that_crashes_keeps_what_each_attempt_added(sweep):
    record = sweep.crashes
    assert (record.outcome, record.attempts) == ("crashed", 2)
    expected = list(enumerate([1, 1, 1, 2, 2, 2]))
    assert [(one.step, one.value) for one in record.reports] == expected
    assert record.metrics == {"loss": [(n, n / 2) for n in range(6)], "attempt": expected}
    assert all(one.host_bytes and one.gpu_bytes is None for one in record.reports)


@pytest.mark.gpu
@pytest.mark.parametrize("sweep", ["gpu"], indirect=True)
def test_a_report_does_not_wait_for_the_gpu(sweep):
    record = sweep.never_waits
    assert record.outcome == "complete", record.error
    assert record.user_attrs["is_busy"]
    assert record.reports[-1].gpu_bytes == record.user_attrs["allocated"]


@pytest.mark.gpu
def test_the_step_at_which_the_card_is_full_is_given_for_a_function_and_a_script(tmp_path):
    script = tmp_path / "prints.py"
    script.write_text(
        "import time, torch\n"
        "kept = []\n"
        "for step in range(12):\n"
        "    kept.append(torch.empty(64 << 20, dtype=torch.uint8, device='cuda'))\n"
        "    print('loss', 0.5)\n"
        "    time.sleep(0.3)\n"
    )
    space = {"how": {"value": "kept_graphs"}}
    for name, keys in {
        "function": {"objective": f"{CASES}:objective", "space": space},
        "script": {"command": ["python", str(script)], "metric": r"loss (\S+)"},
    }.items():
        [record] = run_locally(Config(dir=tmp_path / name, trials=1, gpus=1, **keys))
        print(
            name, [one.gpu_bytes for one in record.reports], *(one.detail for one in growth(record))
        )
        if name == "function" or record.memory.gpu_peak_process_bytes:  # NVML may list nobody.
            assert re.search(
                r"the card \(.* GiB\) is full at step [\d,]+", growth(record)[0].detail
            )
