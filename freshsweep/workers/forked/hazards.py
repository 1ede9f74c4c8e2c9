"""What the user's import did that forked workers would share, or could not use."""

import fcntl
import os
import stat
import threading
from dataclasses import dataclass

import torch

from freshsweep.model.record import Finding
from freshsweep.system import open_files, processes, procfs
from freshsweep.wire.plan import Plan, Shipped
from freshsweep.workers.forked.culprits import Culprit, Culprits

_STATELESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_CUDA, _SOCKET, _UNNAMED = "CUDA", "a socket", "a descriptor for events"
_BY_KIND = {"socket": _SOCKET, "pipe": "a pipe"}


def reopen(descriptor: int, offset: int) -> None:
    """A file that was opened for reading. Each worker needs an offset of its own."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
    fresh = procfs.open_again(descriptor, flags)
    os.lseek(fresh, offset, os.SEEK_SET)
    os.dup2(fresh, descriptor, inheritable=os.get_inheritable(descriptor))
    os.close(fresh)


@dataclass(frozen=True)
class Hazard:
    where: str
    what: str
    culprit: Culprit
    is_exclusive: bool = False
    """Two processes that did this at once could get in each other's way."""
    is_descriptor: bool = False


class ImportWatch:
    """Made just before the user's import."""

    def __init__(self) -> None:
        # The first such call starts a pool that is safe to fork; the user's must not be blamed.
        torch.set_num_threads(torch.get_num_threads())
        self._descriptors = _descriptors()
        self._mappings = _shared_mappings()
        self._threads = _threads()
        self.culprits = Culprits(things)

    def offsets(self) -> dict[int, int]:
        """Of the files to `reopen`, by their descriptors."""
        logs = open_files.text_descriptors()
        files = [number for number in _descriptors() if number not in logs and _is_read(number)]
        return {descriptor: os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in files}

    def hazards(self) -> list[Hazard]:
        culprits, found = self.culprits.found, []

        def add(thing: object, where: str, what: str, **traits: bool) -> None:
            found.append(Hazard(where, what, culprits.get(thing, Culprit()), **traits))

        if on_gpu := torch.cuda.is_initialized():
            add(_CUDA, _CUDA, "starts CUDA, which does not survive a fork")
        for number, name in self._new_descriptors().items():
            is_file = _is_file(name)
            may_be_cudas = on_gpu and not is_file
            if may_be_cudas or _is_read_only_file(number) or _is_safe_to_share(number, name):
                continue
            what = f"leaves {name} open, which all workers would share"
            is_exclusive = is_file or name == _SOCKET
            add((number, name), name, what, is_exclusive=is_exclusive, is_descriptor=True)
        for address, name in _shared_mappings().items():
            is_file = _is_file(name)
            if address not in self._mappings and (is_file or not on_gpu):
                what = f"maps {name} for writing, so one trial would see another's changes"
                opening = next((one for one in _descriptors().items() if one[1] == name), None)
                add(opening, name, what, is_exclusive=is_file)
        if not on_gpu:  # CUDA has threads and descriptors of its own.
            lost = processes.threads_lost_in_a_fork()
            for task, name in _threads().items():
                if task in lost and task not in self._threads:
                    what = f'starts a thread ("{name}"), which a fork leaves behind'
                    add(task, f"thread {name}", what)
        for child in processes.children(os.getpid())[:1]:
            what = "starts a process, which all workers would share"
            add(child, "child process", what, is_exclusive=True)
        return found

    def _new_descriptors(self) -> dict[int, str]:
        return dict(_descriptors().items() - self._descriptors.items())


def things() -> set[object]:
    """Cheap to list. While nothing is added to them, no hazard is."""
    cuda = [_CUDA] * torch.cuda.is_initialized()
    return {*cuda, *_descriptors().items(), *procfs.threads(), *processes.children(os.getpid())}


def findings(hazards: list[Hazard], plan: Plan) -> tuple[Finding, ...]:
    """One for each culprit. What a library keeps open for itself is nothing that its user did."""
    if plan.runs_a_librarys_objective:
        return ()
    is_shipped = isinstance(plan.objective, Shipped)
    by_culprit: dict[object, Finding] = {}
    for hazard in sorted(hazards, key=lambda hazard: hazard.is_descriptor):
        if not (hazard.is_descriptor and hazard.culprit.library):
            finding = _finding(hazard, is_shipped=is_shipped)
            by_culprit.setdefault(hazard.culprit.library or hazard.culprit, finding)
    return tuple({finding.where: finding for finding in by_culprit.values()}.values())[:3]


def _finding(hazard: Hazard, *, is_shipped: bool) -> Finding:
    culprit, where = hazard.culprit, hazard.where
    who, advice = culprit.line or "Importing the objective", "Move that step into the objective."
    if culprit.is_import:
        who = f"Importing {culprit.library}" + f" at {culprit.line}" * bool(culprit.line)
        advice = "If the rest of the import is slow, move that line into the objective."
    elif culprit.library and culprit.line:
        who = f"{culprit.library}, called at {culprit.line},"
    elif is_shipped and where == _CUDA and not culprit.line:
        who = "Copying the objective's tensors or models to the GPU"
        advice = "Keep them on the CPU, and move them to the GPU inside the objective."
    if where != _CUDA and (culprit.library or where == _UNNAMED):
        where = culprit.library or culprit.line or where
    detail = (
        f"{who} {hazard.what}. Each worker therefore imports your code anew, which is slower."
        f" {advice}"
    )
    return Finding(kind="import", where=where, detail=detail)


def _plain(name: str) -> str:
    """Without the parts that differ from run to run."""
    if name.startswith(("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV")):
        return "shared memory"
    if name.startswith("anon_inode:"):
        return _UNNAMED
    kind, colon, _ = name.partition(":[")
    return _BY_KIND.get(kind, name) if colon else name


def _is_file(name: str) -> bool:
    return name.startswith("/") and not name.startswith("/dev/")


def _descriptors() -> dict[int, str]:
    return {number: _plain(name) for number, name in procfs.descriptors().items()}


def _is_read_only_file(descriptor: int) -> bool:
    read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    return read_only and stat.S_ISREG(os.fstat(descriptor).st_mode)


def _is_read(descriptor: int) -> bool:
    """Beside what the import opens, there may be what the caller of `optimize` has opened."""
    readable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
    status = os.fstat(descriptor)
    is_lock = not status.st_size and not _is_read_only_file(descriptor)
    return readable and stat.S_ISREG(status.st_mode) and not is_lock


def _is_safe_to_share(descriptor: int, name: str) -> bool:
    """A log opened for appending, or a device with no state."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    appends = flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY
    return bool(appends) or name in _STATELESS_DEVICES


def _shared_mappings() -> dict[str, str]:
    return {
        address: _plain(name) or "shared memory"
        for address, permissions, name in procfs.mapped_regions()
        if permissions[1] == "w" and permissions[3] == "s"
    }


def _threads() -> dict[int, str]:
    named = {thread.native_id: thread.name for thread in threading.enumerate()}
    return {task: named.get(task) or name for task, name in procfs.threads().items()}
