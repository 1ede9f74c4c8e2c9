"""Cells of a notebook, in one real kernel."""

import re

import pytest

from tests.support.kernel import started_kernel


@pytest.fixture(scope="module")
def kernel(shared_cli):
    with started_kernel(shared_cli.folder, shared_cli.env) as kernel:
        kernel.ok("import os, signal, optuna, freshsweep")
        yield kernel


FIRST = """
SEEN = []

def objective(trial):
    SEEN.append(trial.suggest_categorical("text", ["<b>$x$</b>"]))
    if trial.number == 1:
        raise ValueError("on purpose")
    if trial.number == 3 and freshsweep.attempt() == 1:
        signal.pause()
    return 10.0 - trial.number

study = optuna.create_study()
freshsweep.optimize(study, objective, n_trials=5, catch=ValueError)
"""

SECOND = """
from unittest import mock
from freshsweep.orchestrator.pool.local import LocalPool

def write(study, trial):
    freshsweep.write_report(study, "so-far.html")

with mock.patch("freshsweep.orchestrator.launch.RayPool", lambda settings, _: LocalPool(settings)):
    freshsweep.optimize(
        study, objective, 1, callbacks=[write], show_progress_bar=False, inherit=False
    )
"""


@pytest.fixture(scope="module")
def interrupted(kernel, shared_cli):
    def is_stuck(cell):
        return any("3/5  best 8  1 running" in shown[-1]["text/plain"] for shown in cell.displays)

    cell = kernel.run(FIRST, interrupt_when=is_stuck)
    cell.files, cell.processes = list(shared_cli.folder.iterdir()), shared_cli.processes()
    cell.states = kernel.value("[trial.state.name for trial in study.trials]")
    return cell


@pytest.fixture(scope="module")
def resumed(kernel, interrupted):
    """Without the cost of a second Ray."""
    return kernel.ok(SECOND)


def test_one_bar_is_updated_in_place_and_stays(interrupted):
    [shown] = interrupted.displays
    assert re.match(r"\[-{30}\] 0/5", shown[0]["text/plain"])
    bar, *latest = shown[-1]["text/plain"].splitlines()
    assert re.fullmatch(r"\[#{18}-{12}\] 3/5  best 8  1 failed  stopped", bar)
    assert [line.split()[3] for line in latest] == ["complete", "error", "complete"]
    assert '<progress max="1" value="0.6"' in shown[-1]["text/html"]


def test_the_users_text_is_not_markup(interrupted):
    last = interrupted.displays[0][-1]
    assert "text=<b>$x$</b>" in last["text/plain"]
    assert re.fullmatch(r"<pre.*text=&lt;b&gt;\$x\$&lt;/b&gt;</pre>", last["text/html"], re.DOTALL)


def test_failures_and_findings_are_printed_and_other_trials_are_not(interrupted):
    assert "trial 1 error" in interrupted.stderr and "ValueError: on purpose" in interrupted.stderr
    assert "SEEN (first in trial 0)" in interrupted.stderr
    assert "trial 0 complete" not in interrupted.stderr


def test_an_interrupt_leaves_no_process_and_no_folder(interrupted):
    assert interrupted.error == "KeyboardInterrupt"
    assert interrupted.states == ["COMPLETE", "FAIL", "COMPLETE", "WAITING"]
    assert len(interrupted.processes) == 1  # The kernel.
    assert interrupted.files == []


def test_the_next_cell_resumes_the_trial_that_was_cut_off(kernel, resumed, shared_cli):
    assert kernel.value("freshsweep.dataframe(study).attempts.tolist()") == [1, 1, 1, 2]
    assert kernel.value("[record.log for record in freshsweep.records(study)]") == [None] * 4
    assert not (shared_cli.folder / "sweeps").exists()


def test_without_the_bar_each_trial_gets_a_line(resumed):
    assert resumed.displays == [] and "[4/4] trial 3 complete" in resumed.stderr


def test_a_callback_writes_the_report(resumed, shared_cli):
    page = (shared_cli.folder / "so-far.html").read_text()
    assert "4 of 4 trials finished" in page and "still running" in page


SET_UP = """
import logging, sys, pandas as pd
from IPython.display import display

logging.basicConfig(level=logging.INFO, force=True)
pd.set_option("display.max_rows", 7)

def failing(trial):
    print("printed")
    logging.info("logged")
    display("displayed")
    raise KeyError(pd.get_option("display.max_rows"))  # the cell's line
"""

FAILING = """
with mock.patch("freshsweep.orchestrator.launch.RayPool", lambda settings, _: LocalPool(settings)):
    freshsweep.optimize(optuna.create_study(), failing, 1, dir="{0}", inherit={0})
"""


@pytest.mark.parametrize("inherit", [True, False])
def test_a_trial_has_earlier_cells_settings_and_source_lines(kernel, resumed, shared_cli, inherit):
    kernel.ok(SET_UP)
    cell = kernel.run(FAILING.format(inherit))
    assert cell.error == "KeyError" and "KeyError: 7" in cell.traceback
    assert "# the cell's line" in cell.stderr and "# the cell's line" in cell.traceback
    assert "Warning" not in cell.stderr and "forks of this program" not in cell.stderr
    log = (shared_cli.folder / f"{inherit}/trials/0/log.txt").read_text()
    assert log.splitlines()[:2] == ["printed", "INFO:root:logged"] and "displayed" in log
    assert "printed" not in cell.stdout and len(cell.displays) == 1  # The bar.


FLOOD = """
from pathlib import Path
from freshsweep.model.sweep import Progress, Sweep
from freshsweep.views.terminal.live import LiveDisplay

with LiveDisplay() as live:
    live.begin(Sweep(name="a", dir=Path(), storage=None, directions=["minimize"], records=[]))
    for number in range(2000):
        live.tick(Progress(running=(number,)))
        error = f'KeyError: {number}\\n  File "a.py", line {1 + (number == 1500)}'
        fields = {"state": "FAIL", "outcome": "error", "error": error}
        live.finished(freshsweep.TrialRecord(number=number, **fields))
"""


def test_a_flood_of_trials_keeps_the_notebook_small(kernel):
    cell = kernel.ok(FLOOD)
    [shown] = cell.displays
    assert len(shown) < 100 and len(shown[-1]["text/html"]) < 1000
    assert "2000 finished  2000 failed  done" in shown[-1]["text/plain"]
    assert "value=" not in shown[0]["text/html"] and 'value="1"' in shown[-1]["text/html"]
    assert re.findall(r"trial (\d+) error", cell.stderr) == [*map(str, range(10)), "1500"]
    assert cell.stderr.count("dataframe(study) lists them all") == 1


def test_ipython_in_a_terminal_is_no_notebook(cli):
    code = "from freshsweep.views.notebook import in_notebook; print(in_notebook())"
    done = cli.python("-m", "IPython", "-c", code, env={"IPYTHONDIR": str(cli.folder)})
    assert done.stdout.split()[-1].endswith("False"), done.stderr
