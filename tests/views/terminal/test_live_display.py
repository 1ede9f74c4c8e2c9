"""A running sweep, on a real pipe and a real pseudo-terminal."""

import contextlib
import os
import re
import sys
import termios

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
                termios.tcsetwinsize(writer, (24, columns))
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
    for token in re.findall(r"\x1b\[[\d;]*[AJm]|.", output, re.DOTALL):
        if token == "\r":
            column = 0
        elif token == "\n":
            row += 1
            lines += [""] * (row + 1 - len(lines))
        elif token == "\x1b[A":
            row -= 1
        elif token == "\x1b[J":
            lines[row:] = [lines[row][:column]]
        elif len(token) == 1:
            assert token.isprintable()
            lines[row] = lines[row][:column] + token + lines[row][column + 1 :]
            column += 1
    return [line for line in lines if line]


def run(display):
    display.begin(sweep([trial(0, 0.5)], target=4))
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


def test_a_terminal_keeps_one_bar_below_the_notes(stderr):
    reader = stderr(100)
    run(LiveDisplay())
    *above, bar = screen(everything(reader))
    assert above[1:] == ["trial 2 crashed; trying again", "[3/4] trial 2 timeout"]
    assert re.fullmatch(r"━{22}─{8} 3/4  best 0.25  1 running  .*GPU 2 GiB  1 failed", bar)


def test_the_bar_is_gone_at_the_end(stderr):
    reader = stderr(100)
    with LiveDisplay() as display:
        run(display)
    assert screen(everything(reader))[-1] == "[3/4] trial 2 timeout"


@pytest.mark.parametrize("columns", [5, 20, 45, 70])
def test_the_bar_never_wraps(stderr, columns):
    reader = stderr(columns)
    run(LiveDisplay())
    bar = screen(everything(reader))[-1]
    assert "3/4" in bar and len(bar) < columns


@pytest.mark.parametrize(("term", "bar"), [("dumb", True), ("xterm", False)])
def test_a_terminal_without_the_bar_gets_no_escape_codes(stderr, monkeypatch, term, bar):
    reader = stderr(100)
    monkeypatch.setenv("TERM", term)
    run(LiveDisplay(bar))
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


def test_a_reader_that_has_left_stops_nothing(stderr):
    stderr().close()
    with LiveDisplay() as display:
        run(display)
    sys.stderr.close()  # It would raise if bytes were left in its buffer.
    assert sys.stderr.closed
