"""One attempt at a trial, as its supervisor follows it: limits, endings and polled memory."""

import dataclasses
import math
import signal
import time

from freshsweep.model.record import Memory
from freshsweep.system import procfs
from freshsweep.system.trial_files import AttemptLog
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.folding import fold, is_echo, verdict
from freshsweep.wire.messages import Ended, Task
from freshsweep.wire.plan import Plan
from freshsweep.workers.supervisor import deaths
from freshsweep.workers.supervisor.handles import WorkerHandle
from freshsweep.workers.supervisor.mailed_log import MailedLog
from freshsweep.workers.supervisor.write_meter import WriteMeter

GRACE_S = 2.0
"""Between TERM and KILL, and for ranks to follow one that was pruned."""
_CAUSE_PATIENCE_S = 10.0
"""For the true cause, once another part has echoed it. A launcher takes seconds to exit."""
_EXIT_PATIENCE_S = 600.0
_HURRIED_EXIT_S = 10.0
_SLOW_DRIVER_S = 1.0
_FORKED_TOO_LATE = ("re-initialize CUDA", "autograd's threading")
_CONTEXT_ALLOWANCE = 3 << 29  # What CUDA itself may take in a process, beyond `gpu_memory`.


class LocalAttempt:
    def __init__(
        self,
        plan: Plan,
        task: Task,
        workers: list[WorkerHandle],
        log: AttemptLog | MailedLog,
        start_s: float,
    ) -> None:
        """`start_s` is how long the workers may take to begin before the trial's limit counts."""
        self.task = task
        self.workers = workers
        self.log = log
        self.reports = [0] * len(workers)
        """How many each rank has made."""
        self.host_bytes: int | None = None
        self.host_added_bytes = 0
        self.gpu_bytes: int | None = None
        self.pids: set[int] = set()
        self.begun: float | None = None
        self.shared = False
        self.was_locked_out = False
        """Another worker had the only context that the GPU allows."""
        self._settings = plan.settings
        self._clashed = False
        self.assigned = time.monotonic()
        self._oom_kills = procfs.kernel_oom_kills()
        self._polled = [Memory() for _ in workers]
        self._writes = WriteMeter(plan.root, [worker.pid for worker in workers])
        self._results: dict[int, Result] = {}
        self._imposed: Result | None = None
        self._ordered: Result | None = None
        self._obey_at = math.inf
        self._asked_at: float | None = None
        self._limit_s = plan.settings.trial_timeout or math.inf
        self._timed_from = self.assigned + start_s
        self._deadline = self._timed_from + self._limit_s
        self._signal_at = math.inf
        self._signum = signal.SIGTERM

    @property
    def next_alarm(self) -> float:
        return min(self._deadline, self._signal_at, self._obey_at)

    @property
    def is_untouched(self) -> bool:
        """It has not begun, and nobody has ended it."""
        return self.begun is None and self._imposed is None and self._ordered is None

    @property
    def is_decided(self) -> bool:
        """Its outcome is known, though its workers may not have gone yet."""
        return self._imposed is not None or len(self._results) == len(self.workers)

    @property
    def is_over(self) -> bool:
        return all(
            worker.status is not None
            or (worker.released and (worker.released.clean or worker.released.reusable))
            for worker in self.workers
        )

    @property
    def awaits_the_driver(self) -> bool:
        return self._asked_at is not None

    def processes(self) -> list[int]:
        return [pid for one in self.workers if one.pid for pid in (one.pid, *one.started())]

    def begin(self, rank: int, host_bytes: int | None) -> None:
        self._polled[rank] = Memory(host_start_bytes=host_bytes, host_peak_bytes=host_bytes)
        if self.begun is None:
            self.begun = self._timed_from = time.monotonic()
            self._deadline = self.begun + self._limit_s

    def retime(self, limit_s: float | None) -> None:
        if not self.is_decided:
            self._limit_s = limit_s or math.inf
            self._deadline = self._timed_from + self._limit_s

    def asked(self) -> None:
        self._asked_at = self._asked_at or time.monotonic()

    def answered(self) -> None:
        """Time in which the driver waits for its database, or for memory, is not the trial's."""
        waited = time.monotonic() - (self._asked_at or math.inf)
        self._asked_at = None
        if waited > _SLOW_DRIVER_S:
            self._deadline += waited
            self._timed_from += waited

    def take(self, rank: int, result: Result) -> None:
        """A rank's result: its own, first before and then after its audit, or that of its death."""
        if deaths.may_follow_a_kill(result) and procfs.kernel_oom_kills() > self._oom_kills:
            result = deaths.killed_for_memory(result)
        if self.workers[rank].result is None:
            self._writes.poll(rank, self.workers[rank].started(), result.written)
        self.workers[rank].result = result
        if rank in self._results or self._signum != signal.SIGTERM:
            return  # What a rank says after we signalled it is our doing.
        self._results[rank] = result
        now = time.monotonic()
        if len(self._results) == len(self.workers):
            self._signal_at = math.inf
            self._deadline = min(max(self._deadline, now + _HURRIED_EXIT_S), now + _EXIT_PATIENCE_S)
        elif result.outcome != "complete":
            can_wait = result.outcome in ("pruned", "invalid") or is_echo(result)
            self._signal_at = min(self._signal_at, now + GRACE_S * can_wait)

    def exited(self, rank: int, status: int) -> None:
        if self.workers[rank].result is None:
            self.take(rank, deaths.crashed(status, self.log.ending()))

    def enforce(self, now: float) -> None:
        if self._asked_at is not None and now - self._asked_at > _SLOW_DRIVER_S:
            self.answered()
            self._asked_at = now
        if self._ordered and now >= self._obey_at:
            self._obey_at = math.inf
            self.impose(self._ordered)
        if now >= self._deadline:
            self.impose(deaths.timed_out(self._limit_s))
        if now >= self._signal_at:
            lingering = self._signum == signal.SIGKILL or len(self._results) == len(self.workers)
            for worker in self.workers:
                if worker.status is None and (lingering or worker.result is None):
                    worker.retired = True
                    worker.kill(self._signum)
            self._signal_at, self._signum = now + GRACE_S, signal.SIGKILL

    def stop(self, result: Result, *, has_other_parts: bool) -> None:
        """The driver's order. Ranks get the time that they would get on one node, to be pruned
        too or to give the true cause."""
        wait_s = _CAUSE_PATIENCE_S if is_echo(result) else GRACE_S * (result.outcome == "pruned")
        self._ordered, self._obey_at = result, time.monotonic() + wait_s
        if not (wait_s and has_other_parts):
            self._obey_at = math.inf
            self.impose(result)

    def impose(self, result: Result) -> None:
        """End the ranks. The result stands unless they had one of their own by now."""
        undecided = all(known.outcome == "complete" for known in self._results.values())
        if undecided and len(self._results) < len(self.workers):
            self._imposed = self._imposed or result
        self._deadline = math.inf
        if self._signum == signal.SIGTERM:
            self._signal_at = time.monotonic()

    def clashed(self) -> None:
        """A process of the trial has met a preloaded library that it must not use, and stands."""
        self._clashed = len(self._results) < len(self.workers)
        self._end_at_once(Result("crashed"))

    def _end_at_once(self, result: Result) -> None:
        self.impose(result)
        self._signum, self._signal_at = signal.SIGKILL, time.monotonic()

    def measure(self, gpu_by_pid: dict[int, int]) -> None:
        self.log.save_tail()
        hosts, gpus, added = [], [], 0
        for rank, worker in enumerate(self.workers):
            start = self._polled[rank].host_start_bytes
            if worker.pid is None or worker.result or start is None:
                continue
            children = worker.started()
            self.pids |= {worker.pid, *children}
            self._writes.poll(rank, [worker.pid, *children])
            host = procfs.tree_bytes(worker.pid, children)
            on_gpu = [gpu_by_pid[pid] for pid in (worker.pid, *children) if pid in gpu_by_pid]
            now = Memory(host_peak_bytes=host, gpu_peak_process_bytes=sum(on_gpu) or None)
            self._polled[rank] = Memory.largest([self._polled[rank], now])
            hosts.append(host or 0)
            added += max(0, (host or 0) - start)
            gpus += on_gpu
        self.host_added_bytes = added
        self.host_bytes, self.gpu_bytes = sum(hosts) or None, sum(gpus) or None
        if (cap := self._settings.host_memory) and sum(hosts) > cap:
            # It could take the machine's memory while it unwinds.
            self._end_at_once(deaths.over_cap("host", sum(hosts), cap))
        # torch's allocator enforces `gpu_memory` exactly; this catches all that bypasses it.
        if (cap := self._settings.gpu_memory) and max(gpus, default=0) > cap + _CONTEXT_ALLOWANCE:
            self.impose(deaths.over_cap("gpu", max(gpus), cap))

    def end(self) -> Ended:
        self.log.close()
        result = self._imposed or verdict(self._results, self.task.rank)
        if result.outcome == "timeout" and result.failure:
            stack = deaths.python_stack(self.log.ending())
            result = dataclasses.replace(
                result, failure=dataclasses.replace(result.failure, traceback=stack)
            )
        own = [worker.result or Result("crashed") for worker in self.workers]
        ranks = [
            one.measuring(memory=_with_polled(one.measured.memory, polled))
            for one, polled in zip(own, self._polled, strict=True)
        ]
        result, now = fold(result, ranks), time.monotonic()
        duration = result.measured.duration_s or (now - self.begun if self.begun else 0.0)
        if self.was_locked_out:
            result = dataclasses.replace(result, in_import=False)
        needs_a_cold_worker = self.workers[0].warmed and _needed_a_cold_worker(result)
        return Ended(
            self.task.key,
            result.measuring(duration_s=duration),
            shared=self.shared,
            void=self._clashed or self.was_locked_out or needs_a_cold_worker,
            clashed=self._clashed,
            overhead_s=max(0.0, now - self.assigned - duration),
            writes=self._writes.writes(),
        )


def _with_polled(own: Memory, polled: Memory) -> Memory:
    """A worker's own figure for its start is the exact one."""
    if own.host_start_bytes:
        polled = polled.model_copy(update={"host_start_bytes": None})
    return Memory.largest([own, polled])


def _needed_a_cold_worker(result: Result) -> bool:
    message = result.failure.message if result.failure else ""
    return result.cuda.configured or any(words in message for words in _FORKED_TOO_LATE)
