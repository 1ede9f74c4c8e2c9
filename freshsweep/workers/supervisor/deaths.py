"""The result of a rank that could not give its own."""

import dataclasses
import re
import signal

from freshsweep.model.record import MemoryKind
from freshsweep.model.units import format_bytes, format_seconds
from freshsweep.system.processes import signal_name
from freshsweep.trials.oom import exhausted_in
from freshsweep.wire.attempt_result import Failure, Result

_STACK = re.compile(
    r"^(Fatal Python error|(Current t|T)hread 0x|Stack \(most recent)", re.MULTILINE
)
_KILLED = re.compile(
    r"SIGKILL|\bKilled\b|exited unexpectedly|BrokenProcessPool|TerminatedWorker"
    r"|(?i:status|code)\W{1,3}(137|-9)\b"
)
_OWN_FRAMES = re.compile(r'\n  File "[^"]*/workers/forked/worker\.py".*?(?=\n\n|\Z)', re.DOTALL)


def crashed(status: int, output: str) -> Result:
    if status >= 0:
        failure = Failure("Exit", f"the worker exited with status {status} and gave no result")
    else:
        failure = Failure(signal_name(-status), "the worker was killed by this signal")
    failure = dataclasses.replace(failure, traceback=python_stack(output))
    if status == -signal.SIGABRT and (exhausted := exhausted_in(output[-4096:])):
        return Result("oom", failure=failure, exhausted=exhausted)
    return Result("crashed", failure=failure)


def may_follow_a_kill(result: Result) -> bool:
    """Whether the rank was killed, or failed because a process of its own had gone."""
    return result.outcome in ("crashed", "error") and bool(_KILLED.search(str(result.failure)))


def killed_for_memory(result: Result) -> Result:
    own = result.outcome == "crashed"
    victim = "the trial" if own else "a process of the trial"
    message = f"the kernel killed {victim} because memory ran out"
    failure = Failure("SIGKILL", message, "" if own else str(result.failure))
    return dataclasses.replace(result, outcome="oom", failure=failure, exhausted="host")


def timed_out(limit_s: float) -> Result:
    failure = Failure("Timeout", f"the trial ran past trial_timeout ({format_seconds(limit_s)})")
    return Result("timeout", failure=failure)


def over_cap(memory: MemoryKind, used: int, cap: int) -> Result:
    message = f"the trial used {format_bytes(used)}, and {memory}_memory is {format_bytes(cap)}"
    failure = Failure("MemoryLimit", message)
    return Result("oom", failure=failure, exhausted="gpu_cap" if memory == "gpu" else "host_cap")


def python_stack(output: str) -> str:
    """What `faulthandler` printed as the process died."""
    start = _STACK.search(output)
    stack = output[start.start() :] if start else ""
    return _OWN_FRAMES.sub("", stack.partition("\nExtension modules:")[0]).strip()
