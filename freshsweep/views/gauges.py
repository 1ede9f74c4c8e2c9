"""The memory figures of a record, under the names that every view gives them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from freshsweep.model.record import Memory, Profile, TrialRecord
from freshsweep.model.sweep import AnyBrief
from freshsweep.views.text import UNKNOWN, format_size, one_line

Sized = list[tuple[TrialRecord, int]]


@dataclass(frozen=True)
class Gauge:
    label: str
    read: Callable[[Memory], int | None]


def _host_added(memory: Memory) -> int | None:
    if memory.host_peak_bytes is None or memory.host_start_bytes is None:
        return None
    return max(memory.host_peak_bytes - memory.host_start_bytes, 0)


def _gpu_needed(memory: Memory) -> int | None:
    if memory.gpu_peak_reserved_bytes:
        from freshsweep.prediction.observations import Figure  # NumPy would slow every command.

        return Figure.GPU_HELD.of(memory)
    return memory.gpu_peak_process_bytes or memory.gpu_peak_allocated_bytes or None


GPU_NEEDED = Gauge("GPU memory needed", _gpu_needed)
"""What must fit on a card: the tensors, torch's cache and CUDA's context."""
GPU_ALLOCATED = Gauge("GPU peak allocated", lambda memory: memory.gpu_peak_allocated_bytes)
GPU_RESERVED = Gauge("GPU peak reserved", lambda memory: memory.gpu_peak_reserved_bytes)
GPU_PROCESS = Gauge("GPU peak in nvidia-smi", lambda memory: memory.gpu_peak_process_bytes)
GPU_RETAINED = Gauge("GPU retained", lambda memory: memory.gpu_retained_bytes)
HOST_PEAK = Gauge("host peak", lambda memory: memory.host_peak_bytes)
HOST_ADDED = Gauge("host peak over start", _host_added)
HOST_RETAINED = Gauge("host retained", lambda memory: memory.host_retained_bytes)

GPU_PEAKS = (GPU_ALLOCATED, GPU_RESERVED, GPU_PROCESS)
GPU_GAUGES = (*GPU_PEAKS, GPU_RETAINED)
HOST_GAUGES = (HOST_PEAK, HOST_ADDED, HOST_RETAINED)


def uses_gpu(memories: Iterable[Memory]) -> bool:
    return any(gauge.read(memory) for memory in memories for gauge in GPU_GAUGES)


def in_use(memories: Iterable[Memory]) -> tuple[Gauge, ...]:
    return (*GPU_GAUGES, *HOST_GAUGES) if uses_gpu(memories) else HOST_GAUGES


def measured(records: Iterable[AnyBrief], gauge: Gauge) -> list[tuple[AnyBrief, int]]:
    return [(r, size) for r in records if (size := gauge.read(r.memory)) is not None]


def one_peak(memory: Memory) -> str:
    """The one peak to show where there is no room for more; empty if none is known."""
    for gauge in (GPU_ALLOCATED, GPU_PROCESS, HOST_PEAK):
        if size := gauge.read(memory):
            return f"{gauge.label} {format_size(size)}"
    return ""


def needed(memories: Iterable[Memory]) -> Gauge:
    """The size by which trials are compared."""
    return GPU_NEEDED if any(map(_gpu_needed, memories)) else HOST_PEAK


def need_in_words(memory: Memory) -> str:
    """Empty if no peak is known."""
    if size := _gpu_needed(memory):
        about = "" if size == memory.gpu_peak_process_bytes else "about "
        return f"needs {about}{format_size(size)} of GPU memory"
    size = memory.host_peak_bytes
    return f"needs {format_size(size)} of host memory" if size else ""


def bound_rows(record: TrialRecord) -> list[tuple[str, str]]:
    """The peak that was predicted, and the limit that an OOM met, as far as they are known."""
    figures = (("predicted peak", record.predicted_bytes), ("limit", record.limit_bytes))
    return [(label, format_size(size)) for label, size in figures if size is not None]


def profile_rows(profiles: Sequence[Profile | None]) -> list[list[str]]:
    """The breakdown as rows of a label and one cell for each profile."""
    if not any(profiles):
        return []
    dtypes = (p.compute_dtype if p else None for p in profiles)
    rows = [["compute dtype", *(one_line(dtype or UNKNOWN) for dtype in dtypes)]]
    for part in ("parameters", "gradients", "optimizer"):
        tables = [getattr(p, part) if p else None for p in profiles]
        for dtype in dict.fromkeys(dtype for table in tables for dtype in table or ()):
            cells = (
                UNKNOWN if table is None else format_size(table[dtype]) if dtype in table else "-"
                for table in tables
            )
            rows.append([f"{part} {one_line(dtype)}", *cells])
    rest = (format_size(p.other_peak_bytes if p else None) for p in profiles)
    return [*rows, ["rest of the peak", *rest]]
