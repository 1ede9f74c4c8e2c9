"""Commands that report, log and print, in a study of two objectives."""

import pytest

from freshsweep import Config
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.opening import open_config
from freshsweep.orchestrator.pool.local import LocalPool

MIB = 1 << 20
SCRIPT = """
import sys, time
import freshsweep

how, kept = sys.argv[-1], []
for step in range(8):
    kept.append(bytearray(b"x") * (16 << 20))
    if how == "prints":
        print(f"size {step} loss {step / 10}")
        time.sleep(0.15)
    elif how == "repeats":
        freshsweep.current_trial().report(0.1, step % 2)
        freshsweep.report([7, 0.1], step % 2)
    else:
        freshsweep.log({"train": {"loss": 1 / (step + 1)}}, lr=None, step=10 * step)
        freshsweep.report([step, step / 10])
"""


class Remarks(Observer, list):
    remark = list.append


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    (script := folder / "train.py").write_text(SCRIPT)
    points = [("-u", "forked"), ("-B", "executed"), ("-u", "prints"), ("-u", "repeats")]
    config = Config(
        command=["python", "{option}", str(script), "{how}"],
        metric=[r"size (\S+)", r"loss (\S+)"],
        space={"option": {"choices": ["-u", "-B"]}, "how": {"choices": [p[1] for p in points]}},
        enqueue=[{"option": option, "how": how} for option, how in points],
        direction=["maximize", "minimize"],
        pruner={"name": "threshold", "upper": 0.65},
        prune_by=1,
        trials=len(points),
        parallel=1,
        gpus=0,
        dir=folder / "sweep",
    )
    with open_config(config, remarks := Remarks()) as run:
        launch.run_config(run, config, LocalPool(config))
        return {r.params["how"]: r for r in run.sweep(alive=False).records} | {"remarks": remarks}


@pytest.mark.parametrize("how", ["forked", "executed", "prints"])
def test_it_is_pruned_by_one_objective_and_its_own_memory_is_recorded(sweep, how):
    record = sweep[how]
    assert record.outcome == "pruned"
    assert [(one.step, one.value, one.values) for one in record.reports] == [
        (step, step / 10, [step, step / 10]) for step in range(8)
    ]
    assert record.reports[-1].host_bytes - record.reports[0].host_bytes > 32 * MIB
    assert 0 < record.reports[0].time_s < record.reports[-1].time_s


@pytest.mark.parametrize("how", ["forked", "executed"])
def test_it_logs_and_is_told_of_growth(sweep, how):
    assert sweep[how].metrics == {"train.loss": [(10 * n, 1 / (n + 1)) for n in range(8)]}
    [finding] = [one for one in sweep[how].findings if one.kind == "growth"]
    assert finding.where == ("train.kept" if how == "forked" else "host memory")


def test_reports_whose_step_repeats_are_said_at_the_end(sweep):
    assert (sweep["repeats"].values, sweep["repeats"].steps) == ([7, 0.1], 2)
    assert [text for text in sweep["remarks"] if "14 reports were dropped, in trial 3," in text]
