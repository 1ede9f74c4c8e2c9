"""Telling what a library sets up for itself on first use from what a trial changed."""

import functools
import re
import sys

from freshsweep.audit.names import words

VARIABLES = ("FRESHSWEEP_", "CUDA_MODULE_LOADING", "TORCHINDUCTOR_CACHE_DIR", "__KMP_")
"""Prefixes of environment variables."""

FILES = (
    "/dev/dri/",
    "/dev/kfd",
    "/dev/null",
    "/dev/nvidia",
    "/dev/shm/pym-",
    "/dev/shm/cuda",
    "/dev/urandom",
    "/dmabuf",
    "/proc/driver/",
)
"""Prefixes of files that stay open."""

THREADS = frozenset({"tqdm._monitor.TMonitor"})

VALUES = THREADS | {"multiprocessing.context.ForkContext", "_thread.lock", "_thread.RLock"}
"""Classes whose instance a library keeps from its first use on."""

HANDLERS = frozenset(
    {
        "multiprocessing.util._exit_function",
        "torch.utils.data._utils.signal_handling._set_SIGCHLD_handler.<locals>.handler",
        "tqdm._monitor.TMonitor._atexit_signal",
        "tqdm._monitor.TMonitor.exit",
        "weakref.finalize._exitfunc",
    }
)
"""Signal and exit handlers."""

BOOKKEEPING = (
    "_frozen_importlib",
    "_weakrefset",
    "abc",
    "asyncio",
    "concurrent",
    "copyreg",
    "encodings",
    "importlib",
    "linecache",
    "psutil",
    "pynvml",
    "sympy",
    "torch._C",
    "torch._decomp",
    "torch._dynamo",
    "torch._functorch",
    "torch._guards",
    "torch._higher_order_ops",
    "torch._inductor",
    "torch._logging",
    "torch._ops",
    "torch._subclasses",
    "torch.cuda",
    "torch.fx",
    "torch.jit._state",
    "torch.ops",
    "torch.utils._sympy",
    "typing",
    "typing_extensions",
    "weakref",
)
"""Packages whose data is their own record of work done. Their code is still watched."""

SELF_PATCHES = (
    "Optimizer.profile_hook_step.",
    "init_process_group.",
    "install_generation_tagging_init.",
)
"""Prefixes of the wrappers that a library puts around its own methods on first use."""

GENERATED_NAMES = (
    "__annotat",  # With __annotate__ and its cache, which Python 3.14 fills in lazily.
    "__builtins_dict__",
    "__compiled_fn_",
    "__import_",
    "__resume_at_",
    "__slotnames__",
    "__warningregistry__",
    "___",
)
"""Prefixes of names that Python and torch.compile add to the user's modules and classes."""

KEPT_BY_PYTHON = frozenset(
    {"__warningregistry__", "_abc_impl", "_value2member_map_", "<closure dispatch_cache>"}
)
"""Tables of its own that Python keeps in the user's modules and classes."""

_LAZY_START = ("lazy_seed_tracker", "queued_calls", "tls", "cudart")
PLACES = frozenset(
    {
        "inspect._filesbymodname",
        "inspect.modulesbyfile",
        "multiprocessing.process._children",
        "multiprocessing.resource_tracker._resource_tracker",
        "posix.environ",  # The environment has a probe.
        "rich._console",
        "sklearn._config._threadlocal",  # Its settings have a probe.
        "sys.path_importer_cache",
        "threading._active_limbo_lock",
        "threading._shutdown_locks_lock",
        "torch._library.simple_registry.singleton",
        "tempfile._name_sequence",
        "threading._active",
        "threading._main_thread",
        "threading._shutdown_locks",
        "torch.Storage",  # It follows the default dtype, which has a probe.
        "torch.cuda.default_generators",
        "torch.distributed.distributed_c10d._backend",
        "torch.jit._builtins._builtin_table",  # By the ids of operators, living and dead.
        "torch.library._impls",
        "torch.ops",
        "torch.ops._dir",
        *(f"torch.{device}._{name}" for device in ("cuda", "mtia", "xpu") for name in _LAZY_START),
    }
)
"""Globals and class attributes that first use changes, and that no general rule recognises."""

SIDE_EFFECTS = frozenset(
    {
        "torch.distributions.distribution.Distribution._validate_args",
        "torch.utils.checkpoint.DefaultDeviceType._default_device_type",
    }
)
"""Settings that torch changes itself on first use. They count only if the user's code sets them."""

TESTED = sys.stdlib_module_names | (
    {"accelerate", "joblib", "lightning", "lightning_fabric", "networkx", "numpy", "optuna"}
    | {"pandas", "pytorch_lightning", "scipy", "sklearn", "sympy", "tensorboard", "threadpoolctl"}
    | {"torch", "torchmetrics", "tqdm", "transformers"}
)
"""Packages in which the tests show that a name such as `_cache` or `_count` can be trusted."""

_CACHE = frozenset(
    {"cache", "cached", "caches", "freelist", "intern", "interned", "warningregistry"}
    | {"memo", "memoize", "memoized", "memos"}
)
_ONCE = frozenset(
    {"warn", "warned", "warning", "warnings", "init", "inited", "initialized", "once", "lock"}
    | {"added", "checked", "imported", "installed", "loaded", "logged", "patched", "registered"}
    | {"initialised", "initialization", "seen"}
)
_COUNTER = frozenset(
    {"count", "counter", "counters", "counts", "generation", "id", "ids", "index", "next"}
    | {"overhead", "seq", "uid", "version"}
)
is_shared = re.compile(
    r"instance|singleton|state|current|global|default|config|option|setting|hook", re.IGNORECASE
).search
"""Whether the name may be that of a singleton, which keeps what its first user gave it."""


def is_tested(module: str) -> bool:
    return module.partition(".")[0] in TESTED


def is_once(name: str) -> bool:
    """Whether the name is that of a note that something has been done."""
    return not _ONCE.isdisjoint(words(name))


def is_counter(name: str) -> bool:
    return not _COUNTER.isdisjoint(words(name))


@functools.cache
def is_bookkeeping(module: str) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in BOOKKEEPING))


@functools.cache
def is_cache(name: str) -> bool:
    return not _CACHE.isdisjoint(words(name))


def is_private_cache(name: object) -> bool:
    """For the attributes of a library's object that the user holds, such as a DataFrame."""
    if type(name) is not str:
        return False
    return words(name)[:1] == ("prev",) or (name[:1] == "_" and is_cache(name))
