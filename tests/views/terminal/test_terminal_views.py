"""status, the summary, show, check and compare, as they reach a pipe."""

import io
import re
import subprocess
import sys

import pytest

from freshsweep.model.record import Attempt, Memory, Profile, Worker
from freshsweep.model.sweep import Holder
from freshsweep.views.terminal.compare import print_comparison
from freshsweep.views.terminal.findings import print_findings
from freshsweep.views.terminal.show import print_trial
from freshsweep.views.terminal.status import print_status, print_summary
from tests.support.sample_sweeps import (
    ADVICE,
    EPOCH,
    GIB,
    LEAK,
    MIB,
    error_text,
    gpu_memory,
    hostile_sweep,
    sweep,
    training_sweep,
    trial,
    write_log,
)

WORKER = Worker(id="w3", node="gpu-03", pid=42, gpus=["1"])
DRIVER = Holder(host="login", pid=7, started=EPOCH)
RECORDS = [
    trial(0, 0.5, params={"lr": 0.1}, memory=gpu_memory(GIB), findings=[LEAK]),
    trial(1, 0.25, params={"lr": 0.01}, memory=gpu_memory(3 * GIB), findings=[LEAK, ADVICE]),
    trial(2, None, "error", error=error_text()),
    trial(3, None, None, params={"lr": 1e-5}, worker=WORKER, attempts=2),
]


@pytest.fixture
def printed(capsys):
    """A view's lines, with runs of spaces closed up."""

    def printed(view, *args):
        view(*args)
        out, err = capsys.readouterr()
        assert err == ""
        return [re.sub(" +", " ", line.strip(" ")) for line in out.split("\n")]

    return printed


def test_status_of_a_running_sweep(printed):
    lines = printed(print_status, sweep(RECORDS, target=10, driver=DRIVER, driver_alive=True))
    assert lines[:3] == [
        "Sweep digits: 3 of 10 trials finished",
        "2 complete, 1 error, 1 running",
        "The driver is running (pid 7 on login).",
    ]
    assert {
        "Best: trial 1, value 0.25 (minimize)",
        "lr 0.01",
        "trial 3 gpu-03, GPU 1, attempt 2 lr=1e-05",
        "NameError: name 'lr' is not defined",
        "GPU peak allocated 2 GiB 3 GiB 1",
        "memory: train.OPTIMIZERS (2 trials)",
        LEAK.detail,
    } <= set(lines)


def test_status_says_when_the_driver_is_gone(printed):
    lines = printed(print_status, sweep(RECORDS, target=10, driver=DRIVER, resume_command="go on"))
    assert lines[1:4] == [
        "2 complete, 1 error, 1 unfinished",
        "The driver is gone (pid 7 on login), with 7 trials unfinished.",
        "Resume with: go on",
    ]


@pytest.mark.parametrize(
    ("records", "directions", "expected"),
    [
        ([], ["minimize"], "No best trial: none has completed"),
        ([trial(0, 1.0, feasible=False)], ["minimize"], "violates a constraint"),
        ([trial(0, float("inf"))], ["maximize"], "Best: trial 0, value inf"),
        ([trial(0, 1.0, None, state="COMPLETE")], ["minimize"], "1 complete"),
        ([trial(0, None, None, state="FAIL")], ["minimize"], "failed: trial 0"),
        ([trial(0, [1.0, 2.0]), trial(1, [2.0, 1.0])], ["minimize"] * 2, "Pareto front: 2 trials"),
    ],
)
@pytest.mark.parametrize("view", [print_status, print_summary])
def test_unusual_sweeps(printed, view, records, directions, expected):
    assert expected in "\n".join(printed(view, sweep(records, directions=directions)))


def test_status_of_ten_thousand_trials_is_short(printed):
    large = training_sweep(10_000, objectives=3)
    findings = [LEAK.model_copy(update={"where": f"thread {n}"}) for n in range(500)]
    large.records.append(trial(10_000, None, "pruned", findings=findings))
    lines = printed(print_status, large)
    assert lines[0] == "Sweep digits: 10,001 trials finished"
    assert "and 486 more" in lines
    assert len(lines) < 90


def test_the_summary_says_what_to_run_next(printed, tmp_path):
    folder = tmp_path / "my sweep"
    lines = printed(print_summary, sweep(RECORDS, dir=folder, resume_command="go on"))
    assert lines[-5:-1] == [
        f"Trial freshsweep show '{folder}' 1",
        f"Report freshsweep report '{folder}'",
        f"Retry freshsweep retry '{folder}' # 1 failed trial",
        "Resume go on",
    ]
    assert printed(print_summary, sweep(RECORDS, storage=None))[-2] == "Storage in memory"


def test_show(printed, tmp_path):
    write_log(tmp_path, 7, "old\n" * 300_000 + "10%\r\x1b[32m100%\x1b[0m\r\nlast\n")
    record = trial(
        7,
        None,
        "error",
        params={"lr": 0.123456789},
        seed=1234,
        code="1a2b3c",
        error=error_text(),
        log="trials/7/log.txt",
        memory=gpu_memory(2 * GIB),
        ranks=[gpu_memory(GIB), gpu_memory(2 * GIB)],
        profile=Profile(compute_dtype="bfloat16", parameters={"float32": 4 * MIB}),
        findings=[LEAK],
        history=[Attempt(started=EPOCH, ended=EPOCH + 65, end="crashed", worker=WORKER)],
    )
    lines = printed(print_trial, sweep(dir=tmp_path), record)
    assert {
        "Trial 7 of digits: error",
        "seed 1234",
        "code 1a2b3c",
        "lr 0.123456789",
        "GPU peak allocated 2 GiB 1 GiB 2 GiB",
        "parameters float32 4 MiB",
        'File "train.py", line 12, in objective',
        LEAK.detail,
    } <= set(lines)
    assert any(line.endswith("1m05s crashed w3 on gpu-03, pid 42, GPU 1") for line in lines)
    assert lines[-3:] == ["100%", "last", ""] and lines.count("old") == 28


def test_show_calls_what_was_not_measured_unknown(printed, tmp_path):
    record = trial(0, 1.0, None, state="COMPLETE", log="trials/0/log.txt")
    lines = printed(print_trial, sweep(dir=tmp_path), record)
    assert {"seed unknown", "host peak unknown"} <= set(lines)
    assert lines[-2] == "(it cannot be read: No such file or directory)"


def test_findings(printed):
    lines = printed(print_findings, [ADVICE, LEAK])
    assert lines[:3] == [
        "The objective leaves 1 leak behind",
        "memory: train.OPTIMIZERS",
        LEAK.detail,
    ]
    assert lines[4] == "Advice"
    assert printed(print_findings, [ADVICE])[0].startswith("No leaks")


def test_compare(printed):
    def setting(name, dtype, size):
        profile = Profile(compute_dtype=dtype, parameters={dtype: size})
        return trial(0, 0.5, params={"p": name}, profile=profile, memory=gpu_memory(4 * size))

    records = [setting("fp32", "float32", GIB), setting("bf16", "bfloat16", GIB // 2)]
    records.append(trial(0, None, "oom", params={"p": "fp64"}, error="too big", findings=[LEAK]))
    assert {
        "p fp32 bf16 fp64",
        "parameters float32 1 GiB - unknown",
        "GPU peak allocated 4 GiB 2 GiB unknown",
        "p=fp64: oom",
        "memory: train.OPTIMIZERS (p=fp64)",
    } <= set(printed(print_comparison, records, ["p"]))


def test_a_wide_comparison_continues_below(printed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    memory = Memory(host_start_bytes=MIB, host_peak_bytes=3 * MIB)
    records = [trial(n, 1.0, params={"n": n}, memory=memory) for n in range(5)]
    lines = printed(print_comparison, records, ["n"])
    assert [line for line in lines if line.startswith("n ")] == ["n 0 1 2", "n 3 4"]
    assert "host peak over start 2 MiB 2 MiB" in lines


def test_a_pipe_gets_whole_plain_rows_whatever_the_environment_asks(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setenv("FORCE_COLOR", "1")
    print_status(sweep([trial(0, 1.0, params={"a": 1, "long": "word " * 40 + "end"})]))
    out = capsys.readouterr().out
    assert f"\n  a     1\n  long  {'word ' * 40}end\n" in out and "\x1b" not in out


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_narrow_terminal_folds_tables_but_not_commands(capsys, monkeypatch, no_color):
    for name, value in {"COLUMNS": "40", "TERM": "xterm", "NO_COLOR": no_color}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_summary(sweep([trial(0, 1.0, params={"long": "q" * 100})]))
    out = capsys.readouterr().out
    assert f"  long  {'q' * 32}\n" in out
    assert out.count("q") == 101  # With the one in "sqlite".
    assert "Report   freshsweep report /data/sweeps/digits\n" in out
    assert ("\x1b[1m" in out) == ("\x1b" in out) == (not no_color)


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_hostile_text_stays_text(tmp_path, monkeypatch, encoding):
    hostile = hostile_sweep(tmp_path)
    records = hostile.records
    for view, *args in [
        (print_status, hostile),
        (print_summary, hostile),
        (print_trial, hostile, records[10]),
        (print_findings, records[0].findings),
        (print_comparison, records, list(records[0].params)),
    ]:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), encoding))
        view(*args)
        text = raw.getvalue().decode(encoding)
        assert text.replace("\n", "").isprintable()
        assert r"[bold red]x[/nope] :smile: \x1b]0;title\x07" in text
        assert "hunter2" not in text


def test_the_terminal_views_import_nothing_heavy():
    script = (
        "import sys; from freshsweep.views import export;"
        "from freshsweep.views.terminal import compare, findings, live, show, status;"
        "print({'jinja2', 'numpy', 'optuna', 'plotly', 'ray', 'rich', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
