"""The template: imports torch and the user's code once, then forks a worker on request."""

import faulthandler
import gc
import os
import select
import signal
import time
import traceback
import warnings
from contextlib import suppress
from typing import NoReturn

import torch

from freshsweep.audit.auditor import import_probes
from freshsweep.audit.probe import Effort
from freshsweep.errors import Refused
from freshsweep.system import open_files, processes, visibility
from freshsweep.system.doubts import Doubts
from freshsweep.trials import outcomes
from freshsweep.trials.pools import inheritance
from freshsweep.wire.channel import Channel
from freshsweep.wire.imports import Preload
from freshsweep.wire.messages import Down, Imported, Unlisted
from freshsweep.wire.node_messages import Boot, Exited, Fork, Forked, Kill
from freshsweep.wire.plan import Command, Plan
from freshsweep.workers.forked import exiting, gpu_count, hazards, services, warmup
from freshsweep.workers.forked.hazards import ImportWatch, reopen
from freshsweep.workers.forked.program import Program
from freshsweep.workers.forked.sibling_server import SiblingServer
from freshsweep.workers.forked.worker import DOUBTS, WorkerProcess, load_profiler
from freshsweep.workers.preloading.late import LateImports

_ORPHAN_PATIENCE_S = 10.0
_TEMPLATE_PATIENCE_S = 1.0


def prepare_snapshot() -> None:
    """Once, for all the templates that it will fork."""
    with torch.device("cpu"):  # The caller's default device must not make an import start CUDA.
        _import_torch()
    inheritance.descend_from_caller()


def print_gpus() -> None:
    """For a driver whose NVML cannot say what a template would find."""
    _import_torch()
    print("\nGPUs:", " ".join(gpu_count.gpus_in_view()))


def _import_torch() -> None:
    gpu_count.keep_counting_safe()
    warmup.import_what_trials_need(DOUBTS)


def main(descriptor: int) -> None:
    faulthandler.enable(2)
    _import_torch()
    channel = Channel.inherited(descriptor)
    channel.receive()  # `ImportNews`
    news, output = channel.take_descriptor(), channel.take_descriptor()
    os.dup2(output, 1)  # The supervisor hides passwords in what the user's code prints.
    os.dup2(output, 2)
    os.close(output)
    boot: Boot = channel.receive()
    plan = boot.plan
    try:
        missing_gpus = _choose_gpus(boot, channel)
    except RuntimeError as error:  # As when AMD's variables are at odds with each other.
        channel.send(Down(f"torch cannot count its GPUs: {error}", for_good=True))
        return
    os.chdir(plan.root)
    processes.adopt_orphans()
    load_profiler(plan.settings)
    # Python 3.12 warns of any fork with native threads; `ImportWatch` judges which are safe.
    warnings.filterwarnings("ignore", r".*use of fork\(\)", DeprecationWarning)
    services.install(plan)
    late = LateImports(news, is_on=plan.preloads)
    watch, program, started = ImportWatch(), None, time.monotonic()
    # A rank's import may read torchrun's variables, which it has only after the fork.
    if boot.imports and (plan.ranks is None or isinstance(plan.objective, Command)):
        try:
            with services.importing(), watch.culprits.tracing():
                program = Program.load(plan)
        except BaseException as error:
            channel.send(Down(_explain(error), for_good=True))
            return
    open_files.flush_files()
    found = watch.hazards() if program else []
    if program and not found:
        program.take_baseline(plan, Effort.NAME)
    elif not program:
        import_probes(Doubts())  # So that no worker has to. It meets the same failures.
    imported = Imported(
        services.loaded_code(plan),
        hazards.findings(found, plan),
        (*missing_gpus, *(program.warnings if program else ())),
        is_shared=not found,
        may_be_ahead=not any(hazard.is_exclusive for hazard in found),
        seconds=time.monotonic() - started if program else None,
    )
    channel.send(imported)
    if found:
        exiting.run_exit_handlers()
        return
    late.start_serving()
    gc.collect()
    gc.freeze()  # A worker's collections then leave the shared pages alone.
    Template(channel, plan, program, late, watch.offsets()).serve()


def _choose_gpus(boot: Boot, channel: Channel) -> tuple[str, ...]:
    """Gives warnings. NVML opens its devices now, and the user's import isn't blamed for them."""
    gpu_count.keep_counting_safe()
    may_be_wrong = boot.plan.settings.gpus == "auto" and boot.imports and not boot.gpus
    if may_be_wrong and (unlisted := gpu_count.gpus_in_view()):
        channel.send(Unlisted(unlisted))
    visibility.show_only(boot.gpus, is_rocm=bool(torch.version.hip))
    return gpu_count.shortfall(boot.gpus)


def _explain(error: BaseException) -> str:
    if isinstance(error, Refused):
        return str(error)
    return f"The objective cannot be imported:\n{outcomes.describe(error).traceback.rstrip()}"


class Template:
    def __init__(
        self,
        channel: Channel,
        plan: Plan,
        program: Program | None,
        late: LateImports,
        offsets: dict[int, int],
    ) -> None:
        self._channel = channel
        self._plan = plan
        self._program = program
        self._late = late
        self._offsets = offsets
        self._templates: dict[int, int] = {}  # pid: template
        self._workers: dict[int, int] = {}  # pid: worker
        self._unreported: list[tuple[float, Exited]] = []
        self._siblings = SiblingServer(
            plan, program is not None, self._become_sibling, channel.send
        )
        self._stopping = False
        self._wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._wake_up[1], warn_on_full_buffer=False)
        self._user_handlers = {
            signal.SIGCHLD: signal.signal(signal.SIGCHLD, lambda *_: None),
            signal.SIGTERM: signal.signal(signal.SIGTERM, self._stop),
        }

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def serve(self) -> None:
        with suppress(ConnectionError):
            while not self._stopping and not self._channel.at_end:
                watched = select.poll()
                watched.register(self._channel, select.POLLIN)
                for source in (self._wake_up[0], *self._siblings.descriptors()):
                    watched.register(source, select.POLLIN)
                watched.poll(10 if self._unreported else None)
                with suppress(BlockingIOError):
                    os.read(self._wake_up[0], 4096)
                for message in self._channel.drain():
                    if isinstance(message, Fork):
                        self._fork(message.worker)
                    elif isinstance(message, Preload):
                        self._fork_template(message)
                    else:
                        self._kill(message)
                self._reap()
                self._siblings.serve()
        deadline = time.monotonic() + _TEMPLATE_PATIENCE_S  # They have exit handlers too.
        while self._templates and not self._stopping and time.monotonic() < deadline:
            time.sleep(0.005)
            with suppress(ConnectionError):
                self._reap()
        processes.kill_descendants()
        exiting.run_exit_handlers()  # Those of the user's import, such as a temporary folder's.

    def _fork(self, worker: int) -> None:
        line, output = self._channel.take_descriptor(), self._channel.take_descriptor()
        template = os.getpid()
        if (pid := os.fork()) == 0:
            self._late.worker = worker
            self._become_worker(template, line, output)
        with suppress(OSError):  # The child does so too; whoever is first closes the race.
            os.setpgid(pid, pid)
        os.close(line)
        self._siblings.add_worker(pid, worker, output)
        self._workers[pid] = worker
        self._channel.send(Forked(worker, pid))

    def _become_worker(self, template: int, line: int, output: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            self._leave(template, output)
            processes.adopt_orphans()
            services.enter_worker(self._siblings.address, os.getpid())
            WorkerProcess(Channel.inherited(line), self._plan, self._program).serve()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _become_sibling(self, template: int, output: int) -> None:
        self._late.worker = self._workers.get(os.getpgrp(), -1)
        self._leave(template, output)

    def _fork_template(self, order: Preload) -> None:
        line, template = self._channel.take_descriptor(), os.getpid()
        if (pid := os.fork()) == 0:
            self._become_template(template, line, order)
        os.close(line)
        self._templates[pid] = order.template

    def _become_template(self, template: int, line: int, order: Preload) -> NoReturn:
        try:
            self._leave(template, os.dup(1))
            processes.adopt_orphans()
            exiting.disown_exit_handlers()
            channel = Channel.inherited(line)
            from freshsweep.workers.preloading.learning import learn  # Few sweeps need it.

            answer, offsets = learn(order, self._late)
            open_files.flush_files()
            channel.send(answer)
            if answer.reasons:
                processes.kill_descendants()
                exiting.run_exit_handlers()
            else:
                offsets |= self._offsets
                Template(channel, self._plan, self._program, self._late, offsets).serve()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _leave(self, template: int, output: int) -> None:
        """In a fork: put away all that is the template's own."""
        processes.die_with_parent(template)
        os.dup2(output, 1)
        os.dup2(output, 2)
        signal.set_wakeup_fd(-1)
        for signum, handler in self._user_handlers.items():
            signal.signal(signum, handler or signal.SIG_DFL)
        for descriptor in (output, *self._wake_up):
            os.close(descriptor)
        self._channel.close()
        self._siblings.close()
        for descriptor, offset in self._offsets.items():
            reopen(descriptor, offset)

    def _kill(self, order: Kill) -> None:
        templates = [pid for pid, template in self._templates.items() if template == order.worker]
        processes.signal_all(templates, order.signum)
        for pid, worker in self._workers.items():
            if worker == order.worker:  # Not reaped yet, so the pid is still the worker's.
                for root in (pid, *self._siblings.of_worker(pid)):
                    processes.signal_all([root, *processes.descendants(root)], order.signum)

    def _reap(self) -> None:
        now = time.monotonic()
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                self._siblings.reaped(*reaped)
                self._templates.pop(reaped[0], None)
                if (worker := self._workers.pop(reaped[0], None)) is not None:
                    exited = Exited(worker, os.waitstatus_to_exitcode(reaped[1]))
                    self._unreported.append((now + _ORPHAN_PATIENCE_S, exited))
        if not self._unreported:
            return
        # A living worker adopts its own orphans, so any other child of ours is a dead worker's.
        others = set(processes.children(os.getpid())) - {*self._workers, *self._templates}
        orphans = [pid for pid in others if not self._siblings.belongs_to_a_worker(pid)]
        for orphan in orphans:
            processes.signal_all([orphan, *processes.descendants(orphan)], signal.SIGKILL)
        while self._unreported and (not orphans or self._unreported[0][0] < now):
            self._channel.send(self._unreported.pop(0)[1])
