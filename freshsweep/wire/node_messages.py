"""The messages that stay on a node: between a supervisor, its templates and its workers."""

from dataclasses import dataclass

from freshsweep.wire.plan import Plan

# Supervisor to worker, and back.


@dataclass(frozen=True)
class Warm:
    """To an idle worker: import the user's code, start CUDA, or do both."""

    cudnn: bool
    kernels: bool
    """Whether to load the kernels of a training step."""
    cuda: bool = True
    load: bool = False
    hurried: bool = False
    """Spares are short of cores, so the audit gets its cheapest baseline."""


@dataclass(frozen=True)
class Begun:
    """The user's code starts now."""

    host_bytes: int | None


@dataclass(frozen=True)
class Loaded:
    """The worker has imported the user's code itself, at this cost."""

    seconds: float = 0.0
    cpu_s: float = 0.0
    host_bytes: int = 0
    gpu_bytes: int | None = None
    """None unless the import starts CUDA."""
    may_be_ahead: bool = True


@dataclass(frozen=True)
class Released:
    """The worker has nothing more to say of its trial."""

    reusable: bool
    clean: bool
    """It holds nothing that the next trial might need, so nobody has to wait for its exit."""


# Supervisor to template, and back.


@dataclass(frozen=True)
class Boot:
    plan: Plan
    gpus: tuple[str, ...]
    imports: bool
    """False if workers import the user's code after the fork."""


@dataclass(frozen=True)
class Fork:
    """Comes with two descriptors: the worker's channel and its output."""

    worker: int


@dataclass(frozen=True)
class Kill:
    worker: int
    signum: int


@dataclass(frozen=True)
class Kept:
    """The first message of a template that the snapshot has forked."""

    keeper_pid: int


@dataclass(frozen=True)
class Forked:
    worker: int
    pid: int


@dataclass(frozen=True)
class Siblings:
    """The forks of the template that now run for this worker's trial."""

    worker: int
    pids: tuple[int, ...]


@dataclass(frozen=True)
class Exited:
    """The worker and all that it started are gone."""

    worker: int
    status: int
