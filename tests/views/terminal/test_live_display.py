"""A running sweep, on a real pipe and a real pseudo-terminal."""

import contextlib
import os
import re
import sys

import pytest

from freshsweep.model.sweep import Progress
from freshsweep.views.terminal import live
from freshsweep.views.terminal.live import LiveDisplay
from tests.support.sample_sweeps import (
    GIB,
    LEAK,
    error_text,
    gpu_memory,
    hostile_sweep,
    sweep,
    trial,
)


@pytest.fixture
def stderr(monkeypatch):
    """Make a pipe, or a terminal of some width, the process's own stderr."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(live, "REDRAW_S", 0)
    monkeypatch.setattr(live, "EXIT_PATIENCE_S", 0)
    with contextlib.ExitStack() as files:

        def connect(columns=None):
            reader, writer = os.openpty() if columns else os.pipe()
            if columns:
                monkeypatch.setenv("COLUMNS", str(columns))
            stream = files.enter_context(open(writer, "w", encoding="utf-8"))
            monkeypatch.setattr(sys, "stderr", stream)
            monkeypatch.setattr(sys, "__stderr__", stream)
            return files.enter_context(open(reader, "rb", buffering=0))

        yield connect


def everything(reader):
    sys.stderr.close()
    data = b""
    with contextlib.suppress(OSError):  # A terminal ends with EIO.
        while chunk := reader.read(65536):
            data += chunk
    return data.decode()


def screen(output):
    """The lines that a terminal is left with. It knows only the codes that the display may use."""
    lines, row, column = [""], 0, 0
    for token in re.findall(r"\x1b\[(?:[\d;]*m|1A|2K|\?25[hl])|.", output, re.DOTALL):
        if token == "\r":
            column = 0
        elif token == "\n":
            row += 1
            lines += [""] * (row + 1 - len(lines))
        elif token == "\x1b[1A":
            row -= 1
        elif token == "\x1b[2K":
            lines[row] = ""
        elif len(token) == 1:
            assert token.isprintable()
            lines[row] = lines[row][:column] + token + lines[row][column + 1 :]
            column += 1
    return [line for line in lines if line]


def run(display):
    display.begin(sweep([trial(0, 0.5)], target=4))
    display.tick(Progress(running=(1,)))
    display.finished(trial(1, 0.25, params={"lr": 0.1}, duration_s=2, memory=gpu_memory(GIB)))
    display.note("trial 2 crashed; trying again")
    display.finished(trial(2, None, "timeout"))
    display.tick(Progress(running=(3,), gpu_bytes=2 * GIB))


def test_a_pipe_gets_one_plain_line_for_each_trial(stderr):
    reader = stderr()
    with LiveDisplay() as display:
        run(display)
    assert everything(reader).splitlines() == [
        "Sweep digits: 4 trials, 1 already finished, in /data/sweeps/digits",
        "[2/4] trial 1 complete after 2s | value 0.25 | best 0.25 | GPU peak allocated 1 GiB"
        " | lr=0.1",
        "trial 2 crashed; trying again",
        "[3/4] trial 2 timeout",
    ]


def shown_while_running(reader):
    with LiveDisplay() as display:
        run(display)
        print("so far", file=sys.__stderr__, flush=True)
    return everything(reader).partition("so far")[0]


def test_a_terminal_keeps_one_bar_below_the_notes(stderr):
    output = shown_while_running(stderr(100))
    *above, bar = screen(output)
    assert above[1:] == ["trial 2 crashed; trying again", "[3/4] trial 2 timeout"]
    assert re.fullmatch(r"[━╸╺]{30} 3/4  best 0.25  1 running  .*GPU 2 GiB  1 failed", bar)
    assert output.rindex("\x1b[?25h") > output.rindex("\x1b[?25l")  # The cursor is visible.


def test_the_bar_is_gone_at_the_end(stderr):
    reader = stderr(100)
    with LiveDisplay() as display:
        run(display)
    assert screen(everything(reader))[-1] == "[3/4] trial 2 timeout"


@pytest.mark.parametrize("columns", [10, 20, 45, 70])
def test_the_bar_never_wraps(stderr, columns):
    bar = screen(shown_while_running(stderr(columns)))[-1]
    assert "3/4" in bar and len(bar) <= columns


def test_no_color_leaves_the_bar_without_styles(stderr, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    output = shown_while_running(stderr(100))
    assert "3/4" in screen(output)[-1] and not re.search(r"\x1b\[[\d;]*m", output)


def test_a_print_goes_above_the_bar_or_to_its_own_pipe(capsys, stderr):
    reader = stderr(100)
    with LiveDisplay() as display:
        run(display)
        print("[b]warning", file=sys.stderr)
        print("result")
    assert screen(everything(reader))[-1] == "[b]warning"
    assert capsys.readouterr().out == "result\n"


@pytest.mark.parametrize(("term", "bar"), [("dumb", True), ("xterm", False)])
def test_a_terminal_without_the_bar_gets_no_escape_codes(stderr, monkeypatch, term, bar):
    reader = stderr(100)
    monkeypatch.setenv("TERM", term)
    with LiveDisplay(bar) as display:
        run(display)
    output = everything(reader)
    assert "trial 1 complete" in output and "\x1b" not in output


def test_a_traceback_and_a_finding_are_printed_once(stderr):
    reader = stderr()
    with LiveDisplay() as display:
        for number, line in enumerate([12, 12, 30]):
            error = error_text(f"message {number}", line)
            display.finished(trial(number, None, "error", error=error, findings=[LEAK]))
    output = everything(reader)
    assert [output.count(text) for text in ("line 12", "line 30", LEAK.detail)] == [1, 1, 1]
    assert "message 1" in output


@pytest.mark.parametrize("columns", [None, 100])
def test_hostile_text_stays_text(stderr, tmp_path, columns):
    hostile, reader = hostile_sweep(tmp_path), stderr(columns)
    with LiveDisplay() as display:
        display.begin(hostile)
        display.tick(Progress(running=()))
        display.note(hostile.name)
        display.finished(hostile.records[10])
    text = "\n".join(screen(everything(reader).replace("\n", "\r\n")))
    assert text.count(r"\x1b]0;title\x07") >= 6
    assert "hunter2" not in text


def test_a_reader_that_falls_behind_stops_nothing_and_misses_nothing(stderr):
    reader, received = stderr(), b""
    notes = [f"{number} {'x' * 1000}" for number in range(300)]
    with LiveDisplay() as display:
        for note in notes:
            display.note(note)
        while received.count(b"\n") < len(notes):
            received += reader.read(1 << 20)
            display.tick(Progress(running=()))
    assert received.decode().splitlines() == notes


def test_a_terminal_that_nobody_reads_stops_nothing(stderr):
    reader = stderr(100)
    with LiveDisplay() as display:
        run(display)
        for number in range(300):
            display.note(f"{number} {'x' * 1000}")
            display.tick(Progress(running=()))
    output = everything(reader)
    assert "0 xxx" in output and "299 xxx" not in output


@pytest.mark.parametrize("columns", [None, 100])
def test_a_reader_that_has_left_stops_nothing(stderr, columns):
    reader = stderr(columns)
    with LiveDisplay() as display:
        reader.close()
        run(display)
    sys.stderr.close()  # It would raise if bytes were left in its buffer.
    assert sys.stderr.closed
