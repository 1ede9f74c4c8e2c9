"""Telling what a library sets up for itself on first use from what a trial changed."""

import functools
import re

VARIABLES = ("FRESHSWEEP_", "CUDA_MODULE_LOADING", "TORCHINDUCTOR_CACHE_DIR", "__KMP_")
"""Prefixes of environment variables."""

FILES = (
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
        "multiprocessing.process._children",
        "multiprocessing.resource_tracker._resource_tracker",
        "rich._console",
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

_CACHE = re.compile(r"cache|memo(?!ry)|warningregistry|intern(ed|_)|freelist", re.IGNORECASE)
is_once = re.compile(
    r"warn|logged|init|loaded|registered|patched|added|installed|checked|imported|seen|_once|lock",
    re.IGNORECASE,
).search
"""Whether the name is that of a note that something has been done."""
is_counter = re.compile(
    r"count|next|overhead|(^|_)(id|ids|seq|uid|version|generation|index)($|_)", re.I
).search
is_shared = re.compile(
    r"instance|singleton|state|current|global|default|config|option|setting|hook", re.IGNORECASE
).search
"""Whether the name is that of a singleton, which keeps what its first user gave it."""


@functools.cache
def is_bookkeeping(module: str) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in BOOKKEEPING))


@functools.cache
def is_cache(name: str) -> bool:
    return _CACHE.search(name) is not None


def is_private_cache(name: object) -> bool:
    """For the attributes of a library's object that the user holds, such as a DataFrame."""
    return type(name) is str and (name.startswith("prev") or (name[:1] == "_" and is_cache(name)))
