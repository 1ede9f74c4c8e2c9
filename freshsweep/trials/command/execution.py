"""A trial that is a command: the worker starts it, reads its output and prunes it."""

import dataclasses
import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from freshsweep.config import render_command
from freshsweep.system.processes import descendants, signal_all, signal_name
from freshsweep.trials import context, outcomes
from freshsweep.trials.command.metric_reader import MetricReader
from freshsweep.trials.command.printed_rests import PrintedRests
from freshsweep.trials.command.program_gauge import ProgramGauge
from freshsweep.trials.command.rank_errors import RankErrors
from freshsweep.trials.command.relay import Relay, connect
from freshsweep.trials.command.script import PRUNE_SIGNAL, Script, resolve_python
from freshsweep.trials.forwarding import ForwardingTrial
from freshsweep.trials.link import LINK
from freshsweep.trials.oom import exhausted_in_output
from freshsweep.trials.scores import Scores
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import QUIET_WAIT_S, Note, Task
from freshsweep.wire.plan import Command, Plan

_GRACE_S = 2.0
_TAIL_BYTES = 8192
_TAIL_LINES = 20
_END_BY_THEMSELVES = ("resource_tracker", "multiprocessing.forkserver", "torch_shm_manager")
_STILL_EXITING = (
    "has reached the end of its script, and waits for the script's threads, children or exit"
    " handlers, as Python does. trial_timeout limits that."
)

RunScript = Callable[[Script, Channel], NoReturn]
"""Runs in the forked child, sends a `Result` on the channel, and exits."""


class CommandRun:
    def __init__(
        self, command: Command, plan: Plan, task: Task, trial: ForwardingTrial, folder: Path
    ) -> None:
        self._command = command
        self._task = task
        self._objectives = len(plan.directions)
        self._argv = render_command(
            command.argv,
            trial.params,
            trial_dir=folder,
            seed=task.seed,
            trial=task.key[0],
            declared=command.parameters,
            generation=task.descent.generation if task.descent else 0,
        )
        self._scores = Scores(trial)
        self._reader = MetricReader(command.patterns if task.rank == 0 else (), self._warn)
        self._warnings: list[Note] = []
        self._relay = Relay(plan, task, self._scores)
        self._gauge = ProgramGauge(LINK.gauge.began, LINK.call)
        self._rests = LINK.rests and PrintedRests(LINK.rests)
        self._pid: int | None = None
        self._tail = b""
        self._rank_errors = RankErrors()
        self._stop_at: float | None = None
        self._script_pid: int | None = None

    def run(self, run_script: RunScript, say: Callable[[Note], None]) -> Result:
        os.environ[context.ADDRESS_VARIABLE] = self._relay.address
        output, inlet = os.pipe()
        os.set_blocking(output, False)
        script = Script.parse(self._argv)
        if script and not script.shadows_a_loaded_module():
            pid = self._script_pid = self._fork(script, inlet, run_script)
        else:
            try:
                program = subprocess.Popen(resolve_python(self._argv), stdout=inlet, stderr=inlet)
            except (OSError, ValueError) as error:
                failure = Failure(type(error).__name__, f"cannot run {self._argv[0]}: {error}")
                return Result("error", failure=failure, in_import=True)
            pid = program.pid
        os.close(inlet)
        self._pid = pid
        status = self._follow(pid, output, say)
        _name_survivors()
        return self._result(status)

    def _fork(self, script: Script, inlet: int, run_script: RunScript) -> int:
        if (pid := os.fork()) == 0:
            try:
                os.dup2(inlet, 1)
                os.dup2(inlet, 2)
                channel, here = connect(self._relay.address)
                context.enter(here)
                run_script(script, channel)
            finally:
                os._exit(1)
        return pid

    def _follow(self, pid: int, output: int, say: Callable[[Note], None]) -> int:
        """Wait for the program, not for the end of its output: a grandchild may hold the pipe."""
        is_open, next_signal, last_seen_running = True, signal.SIGTERM, time.monotonic()
        while True:
            watched = select.poll()
            for descriptor in self._relay.descriptors() + [output] * is_open:
                watched.register(descriptor, select.POLLIN)
            if not watched.poll(50 if is_open else 5):
                self._take(self._reader.settle())
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if reaped:
                self._pid = self._script_pid = None
            is_open = is_open and self._read(output)
            printed = self._scores.last
            self._relay.serve()
            if self._scores.last is not printed:
                self._reader.supersede()
            if reaped:
                self._take(self._reader.finish())
            elif self._rests:
                self._rests.poll()
            while self._warnings:
                say(self._warnings.pop(0))
            if reaped:
                return os.waitstatus_to_exitcode(status)
            if self._relay.script_result is None:
                last_seen_running = time.monotonic()
            elif time.monotonic() > last_seen_running + QUIET_WAIT_S:
                last_seen_running = math.inf
                say(Note(f"Trial {self._task.key[0]} {_STILL_EXITING}"))
            if self._scores.pruned and self._stop_at is None:
                self._stop_at = time.monotonic() + _GRACE_S  # It is unwinding from `report`.
            if self._stop_at is not None and time.monotonic() >= self._stop_at:
                signal_all(descendants(os.getpid()), next_signal)
                self._stop_at, next_signal = time.monotonic() + _GRACE_S, signal.SIGKILL

    def _read(self, output: int) -> bool:
        try:
            data = os.read(output, 1 << 20)
        except BlockingIOError:
            return True
        with open(1, "wb", closefd=False) as log:
            log.write(data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        self._rank_errors.feed(data)
        self._take(self._reader.feed(data))
        return bool(data)

    def _warn(self, text: str, topic: str) -> None:
        self._warnings.append(Note(f"In trial {self._task.key[0]}, {text}", topic))

    def _take(self, reports: list[tuple[float, ...]]) -> None:
        for values in reports:
            if (
                self._scores.add(values, None, self._gauge.read(self._pid))
                and self._stop_at is None
            ):
                self._stop_at = time.monotonic()
                if self._script_pid is not None:
                    self._stop_at += _GRACE_S
                    os.kill(self._script_pid, PRUNE_SIGNAL)
        if reports and self._rests and self._pid and not self._scores.pruned:
            self._rests.line_was_printed()

    def _result(self, status: int) -> Result:
        own = self._relay.script_result
        verdict = self._judge(status, own)
        if own is None:
            return verdict
        return dataclasses.replace(
            verdict, measured=own.measured, cuda=own.cuda, doubts=own.doubts, files=own.files
        )

    def _judge(self, status: int, own: Result | None) -> Result:
        text = self._tail.decode(errors="replace")
        lines = "\n".join(["Last lines of output:", *text.splitlines()[-_TAIL_LINES:]])
        if self._scores.pruned:
            return Result("pruned")
        if own and own.failure and own.failure.kind == "SystemExit":
            failure = dataclasses.replace(own.failure, traceback=lines)
            return dataclasses.replace(own, failure=failure)
        if own and own.outcome != "complete":
            return own
        if status < 0:
            failure = Failure(signal_name(-status), "the command was killed by this signal", lines)
            return Result("crashed", failure=failure)
        if status > 0:
            exhausted = exhausted_in_output(text)
            failure = self._rank_errors.failure(status, lines)
            return Result("oom" if exhausted else "error", failure=failure, exhausted=exhausted)
        if self._task.rank:
            return Result("complete")
        if complaint := self._reader.unreadable:
            return outcomes.invalid(complaint, lines)
        values = self._scores.best if self._command.result == "best" else self._scores.last
        if values is not None:
            return outcomes.from_value(values, self._objectives)
        if patterns := self._command.patterns:
            return outcomes.invalid(f"no line of output matched {' and '.join(patterns)}", lines)
        message = "the command reported nothing; set `metric`, or call freshsweep.report()"
        return outcomes.invalid(message, lines)


def _name_survivors() -> None:
    """Python would leave them running. Here they end with the trial, which its log should say."""
    for pid in descendants(os.getpid()):
        with suppress(psutil.Error):
            line = " ".join(psutil.Process(pid).cmdline())
            if line and not any(helper in line for helper in _END_BY_THEMSELVES):
                os.write(2, os.fsencode(f"freshsweep: Still running, and cut off: {line}\n"))
