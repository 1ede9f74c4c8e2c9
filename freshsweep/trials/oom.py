"""Recognising that memory ran out, in the many forms it takes."""

import dis
import errno
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

from freshsweep.model.record import MemoryKind
from freshsweep.system import nvml
from freshsweep.wire.folding import ECHO

_GPU = re.compile(
    r"(?i:cuda|\bhip\b)[^\n]{0,40}out of memory|CUDA_ERROR_OUT_OF_MEMORY"
    r"|(cuda|hip)Error(MemoryAllocation|OutOfMemory)|DEVICE_ALLOCATION_FAILED"
    r"|(CU|HIP)[A-Z]+_(STATUS_)?ALLOC_FAILED|miopenStatusAllocFailed|rocblas_status_memory_error"
    r"|Failed to (CUDA|HIP) [cm]alloc|Allocation on device \d+ would exceed allowed memory"
    # torch asks NVML for the words of its error, and on MIG or a Jetson fails at that instead.
    r"|NVML_SUCCESS == [^\n]{1,60} INTERNAL ASSERT FAILED at [^\n]*CUDACachingAllocator"
    # As the type of an error, and not as a word in the message or the source of another.
    r"|^[\w.]*OutOfMemoryError$|^(?!.*\bexcept\b).*\bOutOfMemoryError(: |\()",
    re.MULTILINE,
)
_HOST = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc"
    r"|HOST_ALLOCATION_FAILED|^[\w.]*MemoryError\b|Failed to (CUDA|HIP) host alloc"
    r"|(: |\[Errno 12\] )Cannot allocate memory(?! in static TLS)",
    re.MULTILINE,
)
# A library that finds no room for its handle or workspace often gives only one of these.
_VAGUE = re.compile(
    r"(CU|HIP)(BLAS|DNN|SOLVER)_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR|EXECUTION_FAILED)"
    r"|CUFFT_INTERNAL_ERROR|unable to find an engine|valid cuDNN algorithm"
)
_NEARLY_FULL = 256 << 20
_NEW_TRACEBACK = re.compile(
    r"(?P<chained>(?:exception occurred|following exception):\n.*\n)?(?:^Exception ignored.*\n)?"
    r"^.*Traceback \(most recent call last\):",
    re.MULTILINE,
)
_FOLLOW_ON = re.compile(r"Exception ignored|ChildFailed|CalledProcess|ProcessExited")
_WHILE_HANDLING = "During handling of the above exception, another exception occurred:"
_RAISED_BY_THE_HANDLER = re.compile(r"[^\"]*File .*\n.*?\braise\b")


def exhausted_in(text: str) -> MemoryKind | None:
    """Which memory ran out, going by an error's text."""
    if _GPU.search(text) or (_VAGUE.search(text) and _card_is_nearly_full()):
        return "gpu"
    return "host" if _HOST.search(text) else None


def exhausted_in_output(text: str) -> MemoryKind | None:
    """Going by a failed program's last error, or by what came before if that only follows on."""
    end, follows_on = len(text), False
    starts = [found.start() for found in _NEW_TRACEBACK.finditer(text) if not found["chained"]]
    for start in reversed([0, *starts]):
        error, end = text[start:end], start
        follows_on |= bool(_FOLLOW_ON.search(error) or ECHO.search(error))
        if (exhausted := _exhausted_in_chain(error)) or not follows_on:
            return exhausted
    return None


def _exhausted_in_chain(text: str) -> MemoryKind | None:
    """Chained tracebacks count as in `exhausted_by`."""
    *earlier, last = text.split(_WHILE_HANDLING)
    while earlier and _RAISED_BY_THE_HANDLER.match(last) and not exhausted_in(last):
        last = earlier.pop()
    return exhausted_in(last)


def exhausted_by(error: BaseException) -> MemoryKind | None:
    """Which memory ran out, going by the exception and all that it wraps."""
    for cause in _chain(error):
        if isinstance(cause, MemoryError):
            return "host"
        if isinstance(cause, OSError) and cause.errno == errno.ENOMEM:
            return "host"
        words = [text for text in cause.args if isinstance(text, str)]
        names = [cls.__name__ for cls in type(cause).__mro__]
        if exhausted := exhausted_in("\n".join(names + words)):
            return exhausted
    return None


def _chain(error: BaseException) -> Iterator[BaseException]:
    errors = [error]
    for current in errors:
        yield current
        group = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        for inner in (current.__cause__, _rephrased(current), *group, *current.args):
            if isinstance(inner, BaseException) and not any(inner is seen for seen in errors):
                errors.append(inner)


def _rephrased(error: BaseException) -> BaseException | None:
    """What an `except` block caught, if it raised `error` on purpose. A mistake there is no OOM."""
    caught, last = error.__context__, error.__traceback__
    if not (caught and caught.__traceback__ and last) or isinstance(error, AssertionError):
        return None
    while last.tb_next:
        last = last.tb_next
    is_raised = last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    return caught if is_raised and last.tb_frame is caught.__traceback__.tb_frame else None


def _card_is_nearly_full() -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return False
    with suppress(Exception):  # The error may have broken the context.
        for index in range(torch.cuda.device_count()):
            card = nvml.card_in_use(index, str(torch.cuda.get_device_properties(index).uuid))
            if ((card and card.memory()) or torch.cuda.mem_get_info(index))[0] < _NEARLY_FULL:
                return True
    return False
