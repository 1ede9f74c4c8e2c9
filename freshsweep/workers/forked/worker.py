"""A worker: runs a trial on its main thread, measures it, and audits itself."""

from __future__ import annotations

import dataclasses
import faulthandler
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import torch

from freshsweep.audit.probe import Effort
from freshsweep.config import Settings
from freshsweep.measure.meter import Meter, release_caches
from freshsweep.measure.mutations.optimizer_watch import OptimizerWatch
from freshsweep.model.record import Memory
from freshsweep.system import kept_code, procfs
from freshsweep.system.doubts import Doubts
from freshsweep.system.exclusive import says_gpu_is_taken
from freshsweep.system.trial_files import TrialFiles
from freshsweep.trials import context, outcomes, wandb_runs
from freshsweep.trials.command.execution import CommandRun
from freshsweep.trials.command.script import Script
from freshsweep.trials.forwarding import ForwardingStudy, ForwardingTrial
from freshsweep.trials.link import LINK
from freshsweep.trials.nesting import NestedSweep
from freshsweep.trials.pools import inheritance
from freshsweep.trials.scores import Scores
from freshsweep.trials.seeding import seed_generators
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import Exclusive, Task
from freshsweep.wire.node_messages import Begun, Loaded, Released, Warm
from freshsweep.wire.plan import Command, Plan
from freshsweep.workers.forked import cuda_warmup, exiting, torchrun, warmup
from freshsweep.workers.forked.aftermath import able_to_report
from freshsweep.workers.forked.cuda_settings import cap_gpu_memory, configured_cuda, cuda_variables
from freshsweep.workers.forked.import_cost import ImportCost
from freshsweep.workers.forked.program import Program

if TYPE_CHECKING:
    from freshsweep.measure.profile import Profiler

DOUBTS = Doubts()
"""What has failed in this process, or in its template. Every result carries them."""

_NO_PROFILE = "Trials get no profile and no check of their precision, because the profiler failed"


class WorkerProcess:
    def __init__(self, channel: Channel, plan: Plan, program: Program | None) -> None:
        self._channel = channel
        self._plan = plan
        self._settings = plan.settings
        self._program = program
        self._pid = os.getpid()
        self._import_s = 0.0
        exiting.disown_exit_handlers()
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.register(signal.SIGTERM, 2, chain=True)  # Shows where a hung trial was.
        if not isinstance(plan.objective, Command):  # A script is forked once more.
            warmup.renew_thread_pool()
        self._mark_baseline()

    def serve(self) -> None:
        with suppress(EOFError):
            while True:
                message = self._channel.receive()
                if isinstance(message, Warm):
                    self._warm(message)
                elif isinstance(message, Task) and not self._take(message):
                    return

    def _mark_baseline(self) -> None:
        if self._program and self._program.auditor:
            self._program.auditor.after_fork()

    def _warm(self, order: Warm) -> None:
        if order.load:
            try:
                self._load(Effort.OWN if order.hurried else Effort.GLANCE, is_ahead=True)
            except BaseException:  # Perhaps only because a trial runs. The next worker will see.
                self._channel.send(Loaded(may_be_ahead=False))
                raise
        if order.cuda:
            try:
                cuda_warmup.start_cuda(DOUBTS, kernels=order.kernels, cudnn=order.cudnn)
            except RuntimeError as error:
                if says_gpu_is_taken(str(error)):
                    self._channel.send(Exclusive())
                raise
        release_caches(DOUBTS)
        self._mark_baseline()

    def _take(self, task: Task) -> bool:
        """Run one trial, and say whether the worker may run another."""
        os.environ.update(torchrun.rank_variables(task, self._plan))
        clean = reusable = False
        if isinstance(self._plan.objective, Command):
            self._send_first(self._run_command(self._plan.objective, task))
        elif program := self._loaded():
            result, meter = self._run_function(program, task)
            self._send_first(result)  # Whatever happens to the audit, the result is safe.
            fit = result.outcome in ("complete", "pruned", "invalid") and not self._plan.ranks
            wanted = fit and (self._settings.isolation == "audited" or self._plan.checking)
            result = _with_retained(result, meter)
            audit = program.audit(self._plan, wanted, self._import_s)
            findings = [*result.measured.findings, *audit.findings]
            doubts = (*DOUBTS, *audit.doubts, *_read_too_early())
            result = dataclasses.replace(result, doubts=doubts, left_something=not audit.clean)
            self._channel.send(result.measuring(findings=findings))
            clean = fit and not (audit.findings or audit.holds_gpu)
            reusable = wanted and (audit.clean or self._plan.checking)
        if not reusable:
            exiting.run_exit_handlers()
        self._channel.send(Released(reusable, clean))
        return reusable

    def _send_first(self, result: Result) -> None:
        self._channel.send(dataclasses.replace(result, written=procfs.written(self._pid)))

    def _loaded(self) -> Program | None:
        if self._program is None:
            try:
                self._load(Effort.GLANCE, is_ahead=False)
            except BaseException as error:
                result = self._failed(error)
                self._channel.send(dataclasses.replace(result, in_import=True))
        return self._program

    def _load(self, effort: Effort, *, is_ahead: bool) -> None:
        cost = ImportCost(self._plan, is_ahead=is_ahead)
        program = Program.load(self._plan)
        program.take_baseline(self._plan, effort)
        loaded = cost.measure()
        self._program, self._import_s = program, loaded.seconds
        self._channel.send(loaded)

    def _enter(self, study: ForwardingStudy, task: Task) -> tuple[ForwardingTrial, Path]:
        trial = ForwardingTrial(study, task)
        number, attempt = task.key
        folder = task.folder or TrialFiles(self._plan.dir, number).folder
        score, log = Scores(trial).add, trial.send_metrics
        here = context.Context(trial, folder, attempt, score, log, LINK.rest)
        LINK.open(self._channel, task)
        context.enter(here)
        os.environ.update(here.variables)
        self._channel.send(Begun(procfs.resident_bytes(self._pid)))
        return trial, folder

    def _run_function(self, program: Program, task: Task) -> tuple[Result, Meter]:
        trial, _ = self._enter(program.study, task)

        def call() -> Result:
            value = program.call(trial)
            if task.rank:
                return Result("complete")
            return outcomes.from_value(value, len(self._plan.directions))

        try:
            result, meter = self._measure(call, task, trial)
            return dataclasses.replace(result, wandb_run=wandb_runs.left_open()), meter
        finally:
            LINK.close()
            context.enter(None)

    def _run_command(self, command: Command, task: Task) -> Result:
        def run_script(script: Script, channel: Channel) -> NoReturn:
            def call() -> Result:
                script.run()
                return Result("complete")

            self._pid = os.getpid()
            self._channel.close()
            warmup.renew_thread_pool()
            result, meter = self._measure(call, task, trial)
            channel.send(result)
            exiting.exit_as_python_does()
            vars(sys.modules["__main__"]).clear()  # A script's globals are its local variables.
            with suppress(Exception):  # The exit status is the script's alone.
                channel.send(_with_retained(result, meter))
            os._exit(0)

        trial, folder = self._enter(ForwardingStudy(self._plan), task)
        started = time.monotonic()
        result = CommandRun(command, self._plan, task, trial, folder).run(
            run_script, self._channel.send
        )
        return result.measuring(duration_s=time.monotonic() - started)

    def _measure(
        self, call: Callable[[], Result], task: Task, trial: ForwardingTrial
    ) -> tuple[Result, Meter]:
        settings = self._settings
        profiler = load_profiler(settings)
        parents = task.descent.numbers if task.descent else {}
        watch = OptimizerWatch(parents, lambda: trial.params, DOUBTS)
        watch.start()
        variables = cuda_variables()
        seed_generators(task.seed)
        meter, started = Meter(DOUBTS), time.monotonic()
        try:
            cap_gpu_memory(settings.gpu_memory, DOUBTS)
            if profiler:
                with DOUBTS.on_failure(_NO_PROFILE):
                    profiler.start()
            with able_to_report():
                result = call()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()  # A kernel's fault belongs to the trial that launched it.
        except BaseException as error:
            result = self._failed(error)
        if os.getpid() != self._pid:  # The trial forked, and this is its child.
            os._exit(0 if result.failure is None else 1)
        duration, memory = time.monotonic() - started, meter.peaks()
        cuda = meter.cuda_use()
        cudnn = bool(cuda.uuids) and procfs.has_mapped(b"libcudnn_engines")  # Loaded on first use.
        cuda = dataclasses.replace(cuda, cudnn=cudnn, configured=configured_cuda(variables))
        result = result.measuring(duration_s=duration, memory=memory, findings=watch.stop())
        if profiler:
            with DOUBTS.on_failure(_NO_PROFILE):
                profile, advice = profiler.stop(memory)
                profiled = profile if settings.profile else None
                findings = [*advice, *result.measured.findings]
                result = result.measuring(profile=profiled, findings=findings)
        files = frozenset(kept_code.LOADED)
        return dataclasses.replace(result, cuda=cuda, doubts=tuple(DOUBTS), files=files), meter

    def _failed(self, error: BaseException) -> Result:
        result = outcomes.from_exception(error)
        result = dataclasses.replace(result, in_import=isinstance(error, NestedSweep))
        if result.failure:
            with suppress(Exception):
                print(result.failure.traceback, end="", file=sys.__stderr__)
        return result


def load_profiler(settings: Settings) -> Profiler | None:
    """The template calls this too, so that no worker has to import it."""
    if settings.profile or settings.precision:
        with DOUBTS.on_failure(_NO_PROFILE):
            from freshsweep.measure.profile import Profiler

            return Profiler(settings.precision, DOUBTS)
    return None


def _read_too_early() -> list[str]:
    return [
        f"Your code reads {name} as it is imported, which is once for all trials, so it is not set"
        " then. Read it inside the objective."
        for name in context.TRIAL_VARIABLES
        if inheritance.was_read_by_import(name)
    ]


def _with_retained(result: Result, meter: Meter) -> Result:
    release_caches(DOUBTS)
    return result.measuring(memory=Memory.largest([result.measured.memory, meter.retained()]))
