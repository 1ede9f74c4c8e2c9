"""Further objectives that leave state behind, and controls, under the rules of leaks.py.

A leaky objective returns 1.0 if it sees what an earlier call of itself left, else 0.0.
Controls always return 0.0. Run the leaky ones in a throwaway process.
"""

from __future__ import annotations

import argparse
import array
import atexit
import builtins
import collections
import concurrent.futures
import contextlib
import contextvars
import copy
import ctypes
import dataclasses
import decimal
import enum
import functools
import gc
import io
import itertools
import json
import logging
import mimetypes
import multiprocessing
import os
import pickle
import queue
import random
import re
import subprocess
import sys
import tempfile
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._dynamo
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

LEAKY: dict[str, str] = {}
"""Each objective's kind of leak."""
CLEAN: tuple[str, ...] = ()

Case = Callable[[Any], float]
MEGA = 1 << 20


def leak(kind: str) -> Callable[[Callable[[], object]], Case]:
    """The decorated function says whether it saw its own leak."""

    def register(body: Callable[[], object]) -> Case:
        LEAKY[body.__name__] = kind
        return functools.wraps(body)(lambda trial: float(bool(body())))

    return register


def control(body: Callable[[], object]) -> Case:
    global CLEAN
    CLEAN += (body.__name__,)

    @functools.wraps(body)
    def objective(trial: Any) -> float:
        body()
        return 0.0

    return objective


def _stepped(model: nn.Module, optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    return optimizer


def _alive(cls: type) -> bool:
    return any(type(obj) is cls for obj in gc.get_referrers(cls))


# Memory


class Registry:
    runs: dict[str, list[Any]] = {"opt": []}


@leak("memory")
def optimizer_in_registry():
    model = nn.Linear(4, 4096)
    Registry.runs["opt"].append(_stepped(model, torch.optim.AdamW(model.parameters())))
    return len(Registry.runs["opt"]) > 1


_BEST = None


@leak("memory")
def best_model_in_global():
    global _BEST
    seen, _BEST = _BEST is not None, nn.Linear(512, 512)
    return seen


@functools.lru_cache(maxsize=8)
def _embedding(size: int) -> torch.Tensor:
    return torch.ones(size)


@leak("memory")
def tensor_in_lru_cache():
    _embedding(MEGA)
    return _embedding.cache_info().hits


def _remember(value: object, history: list[object] = []) -> int:
    history.append(value)
    return len(history)


@leak("memory")
def array_in_default_argument():
    return _remember(np.ones(MEGA)) > 1


def _counter() -> Callable[[object], int]:
    kept = []
    return lambda value: kept.append(value) or len(kept)


_keep = _counter()


@leak("memory")
def tensor_in_closure():
    return _keep(torch.ones(MEGA)) > 1


_ERRORS: list[BaseException] = []


@leak("memory")
def traceback_holds_activations():
    def forward() -> None:
        activations = torch.ones(MEGA)
        raise ValueError(len(activations))

    try:
        forward()
    except ValueError as error:
        _ERRORS.append(error)
    return len(_ERRORS) > 1


@leak("memory")
def tensor_stashed_on_torch():
    seen = "_activation_cache" in vars(torch)
    torch._activation_cache = {"layer": torch.ones(MEGA)}
    return seen


_LOCAL = threading.local()


@leak("memory")
def tensor_in_thread_local():
    seen, _LOCAL.batch = hasattr(_LOCAL, "batch"), torch.ones(MEGA)
    return seen


_CURRENT = contextvars.ContextVar("current", default=None)


@leak("memory")
def tensor_in_context_variable():
    return _CURRENT.set(torch.ones(MEGA)).old_value is not contextvars.Token.MISSING


_SLICES: collections.deque[torch.Tensor] = collections.deque(maxlen=4)


@leak("memory")
def slice_pins_its_storage():
    _SLICES.append(torch.ones(MEGA)[:1])
    return len(_SLICES) > 1


class _Callback:
    def __init__(self) -> None:
        self.weight = torch.ones(MEGA)

    def __call__(self) -> None:
        self.weight.zero_()


@leak("memory")
def fork_handler_holds_tensor():
    seen = _alive(_Callback)
    os.register_at_fork(after_in_child=_Callback())
    return seen


class _Finalized(_Callback):
    pass


@leak("memory")
def finalizer_holds_its_object():
    seen, owner = _alive(_Finalized), _Finalized()
    weakref.finalize(owner, owner)
    return seen


class _Pinned(torch.Tensor):
    pass


@leak("memory")
def extension_keeps_a_reference():
    seen = _alive(_Pinned)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(torch.ones(MEGA).as_subclass(_Pinned)))
    return seen


def _mapped_by_malloc() -> int:
    class Info(ctypes.Structure):
        _fields_ = [("figures", ctypes.c_size_t * 10)]

    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Info
    return libc.mallinfo2().figures[4]


def malloc(size: int) -> None:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    ctypes.memset(libc.malloc(ctypes.c_size_t(size)), 1, size)


_MAPPED_AT_IMPORT = _mapped_by_malloc()


@leak("memory")
def native_allocation():
    seen = _mapped_by_malloc() - _MAPPED_AT_IMPORT > 150 * MEGA
    malloc(160 * MEGA)
    return seen


_CHECKPOINTS: dict[int, bytes] = {}


@leak("memory")
def checkpoint_bytes_kept():
    _CHECKPOINTS[len(_CHECKPOINTS)] = bytes(2 * MEGA)
    return len(_CHECKPOINTS) > 1


_HOOKED = nn.Linear(4, 4)


@leak("memory")
def hook_on_shared_model():
    outputs = [torch.ones(MEGA)]
    _HOOKED.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    return len(_HOOKED._forward_hooks) > 1


_PAUSED: list[Iterator[torch.Tensor]] = []


@leak("memory")
def paused_generator_kept():
    def batches() -> Iterator[torch.Tensor]:
        data = torch.ones(MEGA)
        yield from data.chunk(4)

    _PAUSED.append(batches())
    next(_PAUSED[-1])
    return len(_PAUSED) > 1


class _Scorer:
    @functools.cache
    def score(self) -> float:
        self.weight = np.ones(MEGA)
        return 0.0


@leak("memory")
def cached_method_holds_self():
    _Scorer().score()
    return _Scorer.score.cache_info().currsize > 1


# Mixed precision

_TRAINED = nn.Linear(4, 4)
_OPTIMIZER = torch.optim.Adam(_TRAINED.parameters())


@leak("amp")
def shared_optimizer_stepped():
    seen = bool(_OPTIMIZER.state)
    _stepped(_TRAINED, _OPTIMIZER)
    return seen


_DECAYED = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1.0)


@leak("amp")
def shared_optimizer_decayed():
    _DECAYED.param_groups[0]["lr"] /= 2
    return _DECAYED.param_groups[0]["lr"] != 0.5


_LAZY_SCALER = torch.amp.GradScaler("cpu")


@leak("amp")
def shared_scaler_first_used():
    seen = _LAZY_SCALER._scale is not None
    _LAZY_SCALER.scale(torch.ones(1))
    return seen


@leak("amp")
def autocast_dtype_changed():
    seen = torch.get_autocast_dtype("cpu") == torch.float16
    torch.set_autocast_dtype("cpu", torch.float16)
    return seen


@leak("amp")
def autocast_cache_disabled():
    seen = not torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    return seen


# Switches of torch


@leak("torch-flag")
def cudnn_benchmark_on():
    seen, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    return seen


@leak("torch-flag")
def anomaly_detection_on():
    seen = torch.is_anomaly_enabled()
    torch.set_anomaly_enabled(True)
    return seen


@leak("torch-flag")
def dynamo_config_changed():
    seen, torch._dynamo.config.suppress_errors = torch._dynamo.config.suppress_errors, True
    return seen


@leak("torch-flag")
def inductor_config_changed():
    import torch._inductor.config as config

    seen, config.triton.cudagraphs = config.triton.cudagraphs, True
    return seen


@leak("torch-flag")
def compiler_stance_changed():
    seen = torch._dynamo.eval_frame._stance.stance != "default"
    torch.compiler.set_stance("force_eager")
    return seen


@leak("torch-flag")
def print_precision_changed():
    seen = "0.33]" in repr(torch.tensor([1 / 3]))
    torch.set_printoptions(precision=2)
    return seen


@leak("torch-flag")
def flash_attention_off():
    seen = not torch.backends.cuda.flash_sdp_enabled()
    torch.backends.cuda.enable_flash_sdp(False)
    return seen


@leak("torch-flag")
def fast_attention_path_off():
    seen = not torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    return seen


@leak("torch-flag")
def future_flag_on():
    seen = torch.__future__.get_swap_module_params_on_conversion()
    torch.__future__.set_swap_module_params_on_conversion(True)
    return seen


@leak("torch-flag")
def sharing_strategy_changed():
    seen = torch.multiprocessing.get_sharing_strategy() == "file_system"
    torch.multiprocessing.set_sharing_strategy("file_system")
    return seen


@leak("torch-flag")
def saved_tensor_hooks_left_on():
    seen = True
    with contextlib.suppress(RuntimeError), torch.autograd.graph.disable_saved_tensors_hooks(""):
        seen = False
    torch.autograd.graph.save_on_cpu().__enter__()
    return seen


# State of modules

_EVALUATED = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(4))


@leak("module-state")
def shared_model_left_in_eval():
    seen = not _EVALUATED.training
    _EVALUATED.eval()
    return seen


_NORM = nn.BatchNorm1d(4)


@leak("module-state")
def running_statistics_updated():
    seen = _NORM.running_mean.any()
    _NORM(torch.ones(2, 4))
    return seen


_BACKBONE = nn.Linear(4, 4)


@leak("module-state")
def shared_model_frozen():
    seen = not _BACKBONE.weight.requires_grad
    _BACKBONE.requires_grad_(False)
    return seen


_HALVED = nn.Linear(4, 4)


@leak("module-state")
def shared_model_cast():
    seen = _HALVED.weight.dtype == torch.bfloat16
    _HALVED.bfloat16()
    return seen


_ACCUMULATING = torch.ones(4, requires_grad=True)


@leak("module-state")
def gradient_left_on_shared_weight():
    seen = _ACCUMULATING.grad is not None
    _ACCUMULATING.sum().backward()
    return seen


_GENERATOR = torch.Generator().manual_seed(0)
_RNG = np.random.default_rng(0)
_LEGACY_RNG = np.random.RandomState(0)
_RANDOM = random.Random(0)


@leak("module-state")
def torch_generator_advanced():
    fresh = torch.Generator().manual_seed(0)
    return torch.rand(1, generator=_GENERATOR) != torch.rand(1, generator=fresh)


@leak("module-state")
def numpy_generator_advanced():
    return _RNG.random() != np.random.default_rng(0).random()


@leak("module-state")
def numpy_random_state_advanced():
    return _LEGACY_RNG.rand() != np.random.RandomState(0).rand()


@leak("module-state")
def python_generator_advanced():
    return _RANDOM.random() != random.Random(0).random()


_INDICES = list(range(1000))
_ROWS = np.arange(1000)
_LABELS = np.array(["cat", None], dtype=object)
_GRID = np.zeros(6)


@leak("module-state")
def list_shuffled():
    seen = _INDICES != sorted(_INDICES)
    random.shuffle(_INDICES)
    return seen


@leak("module-state")
def array_shuffled():
    seen = (np.diff(_ROWS) < 0).any()
    np.random.shuffle(_ROWS)
    return seen


@leak("module-state")
def object_array_written():
    seen, _LABELS[1] = _LABELS[1], "dog"
    return seen


@leak("module-state")
def array_resized():
    seen = _GRID.ndim == 2
    _GRID.resize((2, 3), refcheck=False)
    return seen


def _steps() -> Iterator[int]:
    yield from range(100)


_STEPS = _steps()
next(_STEPS)
_COLOURS = itertools.cycle("ab" * 50)
_RUN_IDS = itertools.count()
_EPOCH = iter(DataLoader(range(100)))


@leak("module-state")
def generator_advanced():
    return next(_STEPS) != 1


def _phases() -> Iterator[int]:
    yield 0
    yield 0
    yield 1


_PHASES = _phases()
next(_PHASES)
_SCRIPTED = nn.BatchNorm1d(4)
if hasattr(torch.jit, "script"):  # torch 2.16 has none.
    _SCRIPTED = torch.jit.script(_SCRIPTED)


@leak("module-state")
def generator_moved_to_its_next_line():
    return next(_PHASES)


@leak("module-state")
def scripted_model_updated():
    seen = _SCRIPTED.bias.any()
    _SCRIPTED.bias.data.add_(1)
    return seen


@leak("module-state")
def cycle_advanced():
    next(_COLOURS)
    return len(gc.get_referents(_COLOURS)[-1]) > 1


@leak("module-state")
def count_advanced():
    return next(_RUN_IDS)


@leak("module-state")
def loader_iterator_advanced():
    return next(_EPOCH).item()


_SEEN = set(range(100))
_RECENT = collections.deque([0.0, 0.0], maxlen=2)
_ORDERED = collections.OrderedDict(a=1, b=2)
_COUNTS = collections.defaultdict(int)
_JOBS: queue.Queue[int] = queue.Queue()
_BYTES = bytearray(64)
_FLOATS = array.array("d", [0.0])
_TEXT = io.StringIO("first\nsecond\n")
_STOP = threading.Event()
_LOCK = threading.Lock()


@leak("module-state")
def set_member_swapped():
    seen = 0 not in _SEEN
    _SEEN.discard(0)
    _SEEN.add(512)
    return seen


@leak("module-state")
def deque_item_overwritten():
    seen, _RECENT[0] = _RECENT[0], 1.0
    return seen


@leak("module-state")
def ordered_dict_reordered():
    seen = next(iter(_ORDERED)) == "b"
    _ORDERED.move_to_end("a")
    return seen


@leak("module-state")
def defaultdict_grown_by_reading():
    return len(_COUNTS) + _COUNTS["missing"]


@leak("module-state")
def queue_filled():
    _JOBS.put(1)
    return _JOBS.qsize() > 1


@leak("module-state")
def bytearray_written():
    seen, _BYTES[40] = _BYTES[40], 1
    return seen


@leak("module-state")
def typed_array_written():
    seen, _FLOATS[0] = _FLOATS[0], 1.0
    return seen


@leak("module-state")
def stream_consumed():
    return _TEXT.readline() != "first\n"


@leak("module-state")
def event_left_set():
    seen = _STOP.is_set()
    _STOP.set()
    return seen


@leak("module-state")
def lock_left_held():
    return not _LOCK.acquire(blocking=False)


@dataclasses.dataclass(slots=True)
class _Slotted:
    lr: float = 0.1


_SLOTTED = _Slotted()
_ARGS = argparse.Namespace(lr=0.1)
_PARTIAL = functools.partial(dict, lr=0.1)


@leak("module-state")
def slot_overwritten():
    seen, _SLOTTED.lr = _SLOTTED.lr != 0.1, 0.2
    return seen


@leak("module-state")
def arguments_overwritten():
    seen, _ARGS.lr = _ARGS.lr != 0.1, 0.2
    return seen


@leak("module-state")
def partial_keywords_overwritten():
    seen, _PARTIAL.keywords["lr"] = _PARTIAL()["lr"] != 0.1, 0.2
    return seen


@leak("module-state")
def function_attribute_set():
    seen, _stepped.calls = hasattr(_stepped, "calls"), 1
    return seen


@leak("module-state")
def builtin_added():
    seen, builtins.DEBUG = hasattr(builtins, "DEBUG"), True
    return seen


@leak("module-state")
def library_function_wrapped():
    seen = hasattr(nn.functional.silu, "__wrapped__")
    nn.functional.silu = torch.no_grad()(nn.functional.silu)
    return seen


@leak("module-state")
def library_function_swapped():
    seen, nn.functional.mish = nn.functional.mish is torch.relu, torch.relu
    return seen


@leak("module-state")
def method_added_to_tensor():
    seen, torch.Tensor.norm1 = hasattr(torch.Tensor, "norm1"), torch.sum
    return seen


@leak("module-state")
def library_class_attribute_set():
    seen, json.JSONEncoder.item_separator = json.JSONEncoder.item_separator == ",", ","
    return seen


@leak("module-state")
def library_table_grown():
    seen = ".ckpt" in mimetypes.encodings_map
    mimetypes.encodings_map[".ckpt"] = "torch"
    return seen


@leak("module-state")
def safe_global_added():
    seen = Registry in torch.serialization.get_safe_globals()
    torch.serialization.add_safe_globals([Registry])
    return seen


@leak("module-state")
def hub_folder_set():
    seen = torch.hub.get_dir() == "/nowhere"
    torch.hub.set_dir("/nowhere")
    return seen


@leak("module-state")
def lazily_imported_module_patched():
    import colorsys

    seen, colorsys.ONE_THIRD = colorsys.ONE_THIRD == 0.3, 0.3
    return seen


@leak("module-state")
def pickler_registered():
    import copyreg

    seen = _Slotted in copyreg.dispatch_table
    copyreg.pickle(_Slotted, lambda config: (_Slotted, ()))
    return seen


# State of the process


@leak("process-state")
def warnings_silenced():
    seen = any(entry[2] is ResourceWarning and entry[0] == "error" for entry in warnings.filters)
    warnings.simplefilter("error", ResourceWarning)
    return seen


@leak("process-state")
def import_path_extended():
    sys.path.append("/nowhere")
    return sys.path.count("/nowhere") > 1


@leak("process-state")
def stdout_replaced():
    seen, sys.stdout = isinstance(sys.stdout, io.StringIO), io.StringIO()
    return seen


@leak("process-state")
def exception_hook_replaced():
    seen, sys.excepthook = sys.excepthook is print, print
    return seen


@leak("process-state")
def root_log_level_changed():
    seen = logging.root.level == 7
    logging.root.setLevel(7)
    return seen


@leak("process-state")
def new_logger_given_a_handler():
    log = logging.getLogger("more_leaks.made_late")
    log.addHandler(logging.StreamHandler())
    return len(log.handlers) > 1


@leak("process-state")
def logging_disabled():
    seen = logging.root.manager.disable
    logging.disable(logging.INFO)
    return seen


@leak("process-state")
def numpy_errors_raised():
    return np.seterr(divide="raise")["divide"] == "raise"


@leak("process-state")
def collector_disabled():
    seen = not gc.isenabled()
    gc.disable()
    return seen


@leak("process-state")
def decimal_precision_changed():
    seen, decimal.getcontext().prec = decimal.getcontext().prec == 5, 5
    return seen


@leak("process-state")
def temporary_folder_changed():
    seen, tempfile.tempdir = tempfile.tempdir == "/nowhere", "/nowhere"
    return seen


@leak("process-state")
def start_method_chosen():
    seen = multiprocessing.get_start_method(allow_none=True) == "spawn"
    multiprocessing.set_start_method("spawn", force=True)
    return seen


def _farewell() -> None:
    pass


@leak("process-state")
def exit_handler_added():
    class Finder:
        found = False

        def __eq__(self, handler: object) -> bool:
            self.found |= handler is _farewell
            return False

    atexit.unregister(finder := Finder())
    atexit.register(_farewell)
    return finder.found


# Resources


@leak("resource")
def descriptor_left_open():
    links = [os.path.realpath(entry) for entry in Path("/proc/self/fd").iterdir()]
    os.open(__file__, os.O_RDONLY)
    return os.path.realpath(__file__) in links


@leak("resource")
def timer_left_waiting():
    seen = any(isinstance(thread, threading.Timer) for thread in threading.enumerate())
    timer = threading.Timer(15, print)
    timer.daemon = True
    timer.start()
    return seen


@leak("resource")
def child_never_waited_for():
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        os.posix_spawn("/bin/true", ["true"], {})
        return False
    return True


# Controls

_DATA = TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
_LOADER = DataLoader(_DATA, batch_size=8, shuffle=True)
_PRETRAINED = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
_CRITERION = nn.MSELoss()
_AUTOCAST = torch.autocast("cpu", dtype=torch.bfloat16)
_CONFIG = {"optimizer": {"lr": 0.1}, "layers": [4, 4]}
_SCRATCH: list[torch.Tensor] = []
_ROOT = Path(__file__).parent
_PATTERN = re.compile(r"\d+")
_LOG = logging.getLogger("more_leaks")
_GUARD = threading.RLock()
_MODE = "train"


class _Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(4, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layer(inputs)


class _Sign(torch.optim.SGD):
    pass


class _Stage(enum.Flag):
    TRAIN = 1
    TEST = 2


def _fit(model: nn.Module, optimizer: torch.optim.Optimizer, loader: Any = _LOADER) -> None:
    for inputs, targets in loader:
        optimizer.zero_grad()
        _CRITERION(model(inputs), targets).backward()
        optimizer.step()


@control
def clean_optimizers_and_schedulers():
    optim, schedulers = torch.optim, torch.optim.lr_scheduler
    for kind in (optim.SGD, optim.AdamW, optim.RMSprop, optim.Adagrad, _Sign):
        model = _Net()
        optimizer = kind(model.parameters(), lr=0.01)
        scheduler = schedulers.OneCycleLR(optimizer, 0.1, total_steps=4, cycle_momentum=False)
        _fit(model, optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scheduler.step()
        schedulers.ReduceLROnPlateau(optimizer).step(1.0)


@control
def clean_loader_with_workers():
    model = _Net()
    loader = DataLoader(_DATA, batch_size=8, num_workers=2)
    _fit(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)


@control
def clean_persistent_workers():
    next(iter(DataLoader(_DATA, batch_size=8, num_workers=1, persistent_workers=True)))


@control
def clean_copy_of_shared_model():
    model = nn.Sequential(copy.deepcopy(_PRETRAINED).train(), _Net())
    _fit(model, torch.optim.Adam(model.parameters()))


@control
def clean_inference_with_shared_model():
    with torch.inference_mode(), _AUTOCAST:
        _PRETRAINED(_DATA.tensors[0])
    repr(_PRETRAINED), repr(_DATA.tensors[0]), _PRETRAINED.state_dict()


@control
def clean_save_and_load():
    with tempfile.TemporaryDirectory() as folder:
        torch.save(_Net().state_dict(), path := Path(folder, "net.pt"))
        _Net().load_state_dict(torch.load(path))
        torch.save(_Net(), path)
        np.savez(Path(folder, "rows.npz"), rows=_ROWS)
        with np.load(Path(folder, "rows.npz")) as stored:
            stored["rows"].sum()


@control
def clean_activation_checkpointing():
    checkpoint(_Net(), torch.ones(2, 4), use_reentrant=False).sum().backward()


@control
def clean_hooks_removed():
    handles = [
        _PRETRAINED.register_forward_hook(lambda *_: None),
        nn.modules.module.register_module_forward_hook(lambda *_: None),
        _ACCUMULATING.register_hook(lambda grad: grad),
    ]
    for handle in handles:
        handle.remove()


@control
def clean_flags_restored():
    with torch._dynamo.config.patch(suppress_errors=True), torch.device("meta"):
        torch.set_default_dtype(torch.float64)
        torch.set_default_dtype(torch.float32)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH), np.errstate(all="raise"):
        torch.set_default_device("cpu")
        torch.set_default_device(None)
    with np.printoptions(precision=2), decimal.localcontext(prec=5):
        torch.use_deterministic_algorithms(True)
        torch.use_deterministic_algorithms(False)


@control
def clean_globals_restored():
    global _MODE
    _MODE = "test"
    _SCRATCH.append(torch.ones(MEGA))
    _CONFIG["optimizer"]["lr"] = 0.5
    _CONFIG["optimizer"]["lr"] = float("0.1")
    _SCRATCH.clear()
    _MODE = "".join(["tr", "ain"])


@control
def clean_patch_undone():
    from unittest import mock

    with mock.patch.object(nn.ReLU, "forward"), mock.patch.dict(os.environ, PRECISION="bf16"):
        nn.ReLU()(1)


@control
def clean_copied_config():
    copy.deepcopy(_CONFIG)["optimizer"]["lr"] = 0.5
    pickle.loads(pickle.dumps(_SLOTTED))
    dataclasses.replace(_SLOTTED, lr=0.5)
    json.dumps(_CONFIG, indent=2)


@control
def clean_warnings():
    warnings.warn("The learning rate is high.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.float64(1) / 0


@control
def clean_logging():
    _LOG.info("Started.")
    _LOG.addHandler(handler := logging.StreamHandler(io.StringIO()))
    try:
        raise ValueError("A bad batch.")
    except ValueError:
        _LOG.exception("Skipped.")
    _LOG.removeHandler(handler)
    logging.getLogger(f"more_leaks.trial.{random.random()}").debug("Done.")


@control
def clean_progress_bar():
    from tqdm.auto import tqdm

    sum(tqdm(range(3), file=io.StringIO()))


@control
def clean_thread_pool():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(torch.ones, range(4)))


@control
def clean_process_pool():
    with multiprocessing.Pool(1) as pool:
        pool.map(abs, range(4))
        pool.close()
        pool.join()
    subprocess.run(["true"], check=True)


@control
def clean_event_loop():
    import asyncio

    asyncio.run(asyncio.sleep(0))


@control
def clean_standard_library():
    import csv
    import datetime
    import getpass
    import hashlib
    import inspect
    import platform
    import shutil
    import sysconfig
    import uuid
    import zipfile

    str(_ROOT), hash(_ROOT), _ROOT.parts, _PATTERN.findall("a1"), re.sub("a+b", "", "aab")
    datetime.datetime.strptime("2020", "%Y"), uuid.uuid4(), hashlib.sha256(b"").hexdigest()
    platform.python_version(), platform.system(), sysconfig.get_paths(), shutil.which("ls")
    inspect.getsource(_Net), inspect.signature(_fit), _Stage.TRAIN | _Stage.TEST
    csv.writer(io.StringIO()).writerow([1]), "é".encode("cp1252"), getpass.getuser()
    with zipfile.ZipFile(io.BytesIO(), "w") as archive, _GUARD:
        archive.writestr("a", "b")


@control
def clean_output_redirected():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.chdir(_ROOT):
        print(torch.ones(3), np.ones(3))


@control
def clean_large_temporaries():
    chunks = [torch.ones(MEGA // 8) for _ in range(200)]
    np.ones(16 * MEGA).sum(), torch.cat(chunks).sum()


@control
def clean_global_generators():
    random.seed(1), np.random.seed(1), torch.seed()
    random.gauss(0, 1), np.random.randn(3), torch.randn(3)


@control
def clean_classes_made_in_the_trial():
    @dataclasses.dataclass
    class Settings:
        width: int = 4

    class Local(nn.Linear):
        pass

    Local(Settings().width, 1)(torch.ones(4))
    collections.namedtuple("Batch", "x y")(1, 2)
    types.SimpleNamespace(model=Local(4, 4))


@control
def clean_many_layers():
    inputs = torch.ones(2, 3, 8)
    nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)(inputs).sum().backward()
    nn.LSTM(8, 8)(inputs)[0].sum().backward()
    nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 3, 3))(inputs).sum().backward()
    torch.distributions.kl_divergence(*[torch.distributions.Normal(0.0, 1.0)] * 2)
    torch.einsum("abc,abd->cd", inputs, inputs), torch.fft.rfft(inputs), torch.linalg.svd(inputs)


@control
def clean_function_transforms():
    torch.func.vmap(torch.func.grad(torch.sin))(torch.ones(3))


@control
def clean_profiler():
    with torch.profiler.profile() as profile:
        torch.ones(4).sum()
    profile.key_averages().table()


@control
def clean_process_group_destroyed():
    import torch.distributed as dist
    import torch.testing._internal.distributed.fake_pg  # noqa: F401

    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=1)
    dist.destroy_process_group()
