"""The one reader of /proc. It imports little, since every keeper loads it."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
FIRST_TO_GO = 1000
"""The highest score for the kernel's OOM kill."""
_STACK_BYTES = 4096
_FIGURE = re.compile(rb"^(\w+):\s+(\d+)( kB)?$", re.MULTILINE)
_SHARES = re.compile(rb"^(Pss|Private_Clean|Private_Dirty):\s+(\d+) kB", re.MULTILINE)
_THREADS = re.compile(rb"^Threads:\s+(\d+)", re.MULTILINE)
_OOM_KILLS = re.compile(rb"^oom_kill (\d+)", re.MULTILINE)


class Written(NamedTuple):
    in_pages: int = 0
    """Bytes of the pages that a disk is to get, be they a file's or a folder's."""
    in_calls: int = 0
    """Bytes given to `write` and its like, also for pipes."""


class MappedRegion(NamedTuple):
    addresses: str
    permissions: str
    name: str


def _read(path: str) -> bytes:
    """Empty if the process has gone, or the kernel has no such file."""
    with suppress(OSError), open(os.path.join("/proc", path), "rb", buffering=0) as file:
        return file.readall()
    return b""


def _write(path: str, text: bytes) -> bool:
    with suppress(OSError), open(f"/proc/{path}", "wb", buffering=0) as file:
        return bool(file.write(text))
    return False


def children(pid: int) -> list[int]:
    """Only where `LISTS_CHILDREN`."""
    with suppress(OSError):
        tasks = os.listdir(f"/proc/{pid}/task")
        return [int(n) for task in tasks for n in _read(f"{pid}/task/{task}/children").split()]
    return []


def resident_bytes(pid: int) -> int | None:
    return _resident_in(_read(f"{pid}/statm"))


def _resident_in(statm: bytes) -> int | None:
    pages = statm.split(None, 2)
    return int(pages[1]) * PAGE_BYTES or None if pages else None


def tree_bytes(pid: int, descendants: Collection[int]) -> int | None:
    """Host memory with shared pages counted once.

    Each of the two sums misses something: the first, pages that only the children share; the
    second, the template's share of the worker's pages.
    """
    own = resident_bytes(pid)
    if own is None or not descendants:
        return own
    shares = [_shares(child) for child in descendants]
    private = own + sum(private for private, _ in shares)
    return max(private, _shares(pid)[1] + sum(proportional for _, proportional in shares))


def _shares(pid: int) -> tuple[int, int]:
    """Private and proportional bytes."""
    found = _SHARES.findall(_read(f"{pid}/smaps_rollup") or _read(f"{pid}/smaps"))
    proportional = sum(int(size) for kind, size in found if kind == b"Pss")
    return (sum(int(size) for _, size in found) - proportional) << 10, proportional << 10


def written(pid: int) -> Written:
    """Since its fork, with the children that it has reaped."""
    figures = {name: int(figure) for name, figure, _ in _FIGURE.findall(_read(f"{pid}/io"))}
    return Written(figures.get(b"write_bytes", 0), figures.get(b"wchar", 0))


def kernel_oom_kills() -> int:
    """How often the kernel has killed for memory: in our cgroup, or else on the machine."""
    files = [f"/sys/fs/cgroup{path}/memory.events" for kinds, path in cgroups() if not kinds]
    older = (path for kinds, path in cgroups() if "memory" in kinds.split(","))
    files += [f"/sys/fs/cgroup/memory{path}/memory.oom_control" for path in older]
    for file in (*files, "vmstat"):
        if count := _OOM_KILLS.search(_read(file)):
            return int(count[1])
    return 0


def oom_score(pid: int) -> int:
    return int(_read(f"{pid}/oom_score_adj") or 0)


def is_stopped(pid: int) -> bool:
    """By a signal; not by a debugger."""
    return _state(pid) == b"T"


def has_ended(pid: int) -> bool:
    """A process shows as a zombie already while its other threads free its memory."""
    return _state(pid) in (b"", b"Z") and _THREADS.findall(_read(f"{pid}/status")) in ([], [b"1"])


def _state(pid: int) -> bytes:
    return _read(f"{pid}/stat").rpartition(b") ")[2][:1]


# The rest concerns this process.


class OwnResident:
    """`resident_bytes` in one system call, from a file that stays open."""

    def __init__(self) -> None:
        self._file = -1
        self._identity: os.stat_result | None = None

    def read(self) -> int | None:
        try:
            return _resident_in(os.pread(self._file, 128, 0))
        except (OSError, ValueError, IndexError):  # Not open yet, or other code has closed it.
            self.close()
        with suppress(OSError):
            self._file = os.open("/proc/self/statm", os.O_RDONLY)
            self._identity = os.fstat(self._file)
        return resident_bytes(os.getpid())

    def close(self) -> None:
        file, self._file = self._file, -1
        with suppress(OSError):
            if self._identity and os.path.samestat(self._identity, os.fstat(file)):
                os.close(file)


def status() -> dict[str, int]:
    """Figures such as VmRSS and Threads. Sizes are in bytes."""
    found = _FIGURE.findall(_read("self/status"))
    return {name.decode(): int(figure) << 10 * bool(unit) for name, figure, unit in found}


def reset_peak() -> bool:
    """Make VmHWM start anew, if the kernel allows it."""
    return _write("self/clear_refs", b"5")


def cgroups() -> list[tuple[str, str]]:
    """The controllers and the path of each. The unified hierarchy names no controllers."""
    entries = (line.split(":", 2) for line in os.fsdecode(_read("self/cgroup")).splitlines())
    return [(controllers, path) for _, controllers, path in entries]


def descriptors() -> dict[int, str]:
    """What each open descriptor points to."""
    found = {}
    for entry in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            found[int(entry)] = os.readlink(f"/proc/self/fd/{entry}")
    return found


def open_again(descriptor: int, flags: int = os.O_RDONLY) -> int:
    """The same file, with an offset of its own."""
    return os.open(f"/proc/self/fd/{descriptor}", flags)


def threads() -> dict[int, str]:
    """Each thread's name, as the kernel has it."""
    names = {int(task): _read(f"self/task/{task}/comm") for task in os.listdir("/proc/self/task")}
    return {task: os.fsdecode(name).strip() for task, name in names.items() if name}


def mapped_regions() -> list[MappedRegion]:
    lines = (line.split(maxsplit=5) for line in os.fsdecode(_read("self/maps")).splitlines())
    return [MappedRegion(fields[0], fields[1], "".join(fields[5:])) for fields in lines]


def files_on_stack(task: int) -> list[str]:
    """Those whose code a waiting thread is in, innermost first. None where the kernel won't say."""
    regions = {
        range(*(int(bound, 16) for bound in region.addresses.split("-"))): region
        for region in mapped_regions()
    }
    code = {span: region.name for span, region in regions.items() if "x" in region.permissions}
    with suppress(OSError, LookupError, StopIteration), open("/proc/self/mem", "rb") as memory:
        top = int(_read(f"self/task/{task}/syscall").split()[-2], 16)
        size = min(_STACK_BYTES, next(span.stop for span in regions if top in span) - top)
        words = memoryview(os.pread(memory.fileno(), size - size % 8, top)).cast("Q")
        return [name for word in words if word >> 16 for span, name in code.items() if word in span]
    return []


def has_mapped(name: bytes) -> bool:
    return name in _read("self/maps")


def page_entries(first: int, count: int) -> bytes:
    """Eight bytes of the page map for each page."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        return os.pread(pagemap.fileno(), count * 8, first * 8)


def variables_at_start() -> dict[str, str]:
    entries = os.fsdecode(_read("self/environ")).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def set_oom_score(score: int) -> None:
    _write("self/oom_score_adj", b"%d" % score)
