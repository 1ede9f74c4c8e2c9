"""torch's switches: the audit compares them, and `optimize` carries some to the workers.

Nothing here imports torch, which the caller of `optimize` may not have loaded.
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from freshsweep.system.doubts import Doubts


class Switch(NamedTuple):
    """Strings are paths below `torch`. A getter that is no function is an attribute."""

    where: str | None
    """Its name in a finding. None if the audit reads it in another way, or must not."""
    getter: str | Callable[[], Any]
    setter: str | None = None
    """None unless `optimize` carries it."""

    def get(self) -> Any:
        found = _torch(self.getter) if isinstance(self.getter, str) else self.getter
        value = found() if callable(found) else found
        return "ieee" if value == "none" else value  # A precision that nobody has chosen.

    def set(self, value: Any) -> None:
        owner, _, name = str(self.setter).rpartition(".")
        if self.setter == self.getter:
            setattr(_torch(owner), name, value)
        else:
            _torch(str(self.setter))(value)


def _torch(path: str) -> Any:
    if path.startswith("backends.opt_einsum"):  # torch 2.7 imports it on first use.
        importlib.import_module("torch.backends.opt_einsum")
    return attrgetter(path)(sys.modules["torch"])


def _backend(path: str, where: str | None = None) -> Switch:
    return Switch(where, f"backends.{path}", f"backends.{path}")


def _modes(*, of_devices: bool) -> list[Any]:
    modes = _torch("overrides._get_current_function_mode_stack")()
    return [mode for mode in modes if (type(mode).__name__ == "DeviceContext") == of_devices]


def _default_device() -> str:
    """`torch.get_default_device` would create a tensor there, and so start CUDA."""
    return str(modes[-1].device) if (modes := _modes(of_devices=True)) else "cpu"


def _has_saved_tensors_hooks() -> bool:
    with suppress(RuntimeError), _torch("autograd.graph.disable_saved_tensors_hooks")(""):
        return False
    return True


_GRAD, _ANOMALY = "torch.set_grad_enabled", "torch.autograd.set_detect_anomaly"
_DEVICE, _ATTENTION = "torch.set_default_device", "torch.nn.attention.sdpa_kernel"
_MATMUL, _CUDNN = "torch.set_float32_matmul_precision", "torch.backends.cudnn.allow_tf32"
_MKLDNN = "torch.backends.mkldnn.fp32_precision"
_COMPILER_CONFIGS = ("torch._dynamo.config", "torch._inductor.config")
_NOT_CARRIED = 'The setting "{}" of torch does not reach the trials'

# By their names in torch._C, and in the order of setting: a later one may refine an earlier one.
_SWITCHES = {
    "default_dtype": Switch("torch.set_default_dtype", "get_default_dtype", "set_default_dtype"),
    "device": Switch(_DEVICE, _default_device, "set_default_device"),
    "tensor type": Switch(_DEVICE, "_C._get_default_device"),
    "grad_enabled": Switch(_GRAD, "is_grad_enabled", "set_grad_enabled"),
    "fwd_grad_enabled": Switch(_GRAD, "_C._is_fwd_grad_enabled"),
    "multithreading_enabled": Switch(_GRAD, "_C._is_multithreading_enabled"),
    "inference_mode_enabled": Switch(_GRAD, "is_inference_mode_enabled"),
    "anomaly_enabled": Switch(_ANOMALY, "is_anomaly_enabled", "set_anomaly_enabled"),
    "anomaly_check_nan_enabled": Switch(_ANOMALY, "is_anomaly_check_nan_enabled"),
    "deterministic_algorithms": Switch(
        "torch.use_deterministic_algorithms",
        "get_deterministic_debug_mode",
        "set_deterministic_debug_mode",
    ),
    "flush": Switch(
        "torch.set_flush_denormal", lambda: sys.float_info.min / 4 == 0, "set_flush_denormal"
    ),
    "num_threads": Switch("torch.set_num_threads", "get_num_threads"),
    "num_interop_threads": Switch("torch.set_num_interop_threads", "get_num_interop_threads"),
    "warnAlways": Switch("torch.set_warn_always", "is_warn_always_enabled"),
    "qengine": Switch("torch.backends.quantized.engine", "backends.quantized.engine"),
    "limit": Switch("torch.backends.cudnn.benchmark_limit", "backends.cudnn.benchmark_limit"),
    "modes": Switch(
        "TorchFunctionMode", lambda: [type(m).__name__ for m in _modes(of_devices=False)]
    ),
    "depth": Switch("the depth of TorchDispatchMode", "_C._len_torch_dispatch_stack"),
    "transforms": Switch(
        "the depth of torch.func transforms", "_C._functorch.get_dynamic_layer_stack_depth"
    ),
    "hooks": Switch("torch.autograd.graph.saved_tensors_hooks", _has_saved_tensors_hooks),
    "hooks_enabled": Switch(
        "torch.autograd.graph.disable_saved_tensors_hooks",
        "_C._autograd._saved_tensors_hooks_is_enabled",
    ),
    "checks": Switch(
        "torch.sparse.check_sparse_tensor_invariants", "_C._check_sparse_tensor_invariants"
    ),
    "profiler_enabled": Switch("torch.profiler", "_C._autograd._profiler_enabled"),
    "texpr_fuser_enabled": Switch("torch.jit.fuser", "_C._jit_texpr_fuser_enabled"),
    "llga_enabled": Switch("torch.jit.enable_onednn_fusion", "jit.onednn_fusion_enabled"),
    "cudnn_benchmark": _backend("cudnn.benchmark", "torch.backends.cudnn.benchmark"),
    **{
        f"{owner}_{name}": _backend(f"{owner}.{name}", f"torch.backends.{owner}.{name}")
        for owner in ("cudnn", "mkldnn")
        for name in ("enabled", "deterministic")
    },
    **{
        f"{kernel}_sdp_enabled": Switch(
            _ATTENTION, f"backends.cuda.{kernel}_sdp_enabled", f"backends.cuda.enable_{kernel}_sdp"
        )
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    },
    "opt_einsum": _backend("opt_einsum.enabled"),
    "fp16 reduction": _backend("cuda.matmul.allow_fp16_reduced_precision_reduction"),
    "bf16 reduction": _backend("cuda.matmul.allow_bf16_reduced_precision_reduction"),
    "fp16 accumulation": _backend("cuda.matmul.allow_fp16_accumulation"),
    "float32_matmul_precision": Switch(
        None, "get_float32_matmul_precision", "set_float32_matmul_precision"
    ),
    "cudnn_allow_tf32": _backend("cudnn.allow_tf32"),
}
# The audit reads the precisions through these until torch 2.9, and from then on through the next.
_OLD_PRECISIONS = {
    "matmul": Switch(_MATMUL, "get_float32_matmul_precision"),
    "allow_tf32": Switch(_CUDNN, "backends.cudnn.allow_tf32"),
}
_PRECISIONS = {
    "all": _backend("fp32_precision"),
    "cudnn": _backend("cudnn.fp32_precision"),
    "mkldnn": _backend("mkldnn.fp32_precision"),
    "cuda.matmul": _backend("cuda.matmul.fp32_precision", _MATMUL),
    "mkldnn.matmul": _backend("mkldnn.matmul.fp32_precision", _MATMUL),
    **{f"cuda.{op}": _backend(f"cudnn.{op}.fp32_precision", _CUDNN) for op in ("conv", "rnn")},
    **{f"mkldnn.{op}": _backend(f"mkldnn.{op}.fp32_precision", _MKLDNN) for op in ("conv", "rnn")},
}
# Further views of the precisions, and an order that the first attention on a recent GPU changes.
_UNWATCHED = ("cublas_allow_tf32", "onednn_allow_tf32", "sdp_priority_order")


def known() -> dict[str, Switch]:
    is_new = hasattr(_torch("backends"), "fp32_precision")
    return _SWITCHES | (_PRECISIONS if is_new else _OLD_PRECISIONS)


def discovered() -> Iterator[tuple[str, Switch]]:
    """The other setters of torch._C that have a getter. Some take arguments, or lack a backend."""
    names = vars(_torch("_C"))
    for name in sorted(names):
        if name.startswith(("_set_", "set_")) and "autocast" not in name:
            switch, where = name.partition("set_")[2], f"torch._C.{name}"
        elif name.startswith("_get_") and name.endswith("_sdp_enabled"):
            switch, where = name.removeprefix("_get_"), _ATTENTION
        else:
            continue
        spellings = (prefix + switch for prefix in ("_get_", "get_", "_is_", "is_"))
        getters = [names[spelling] for spelling in spellings if spelling in names]
        if getters and switch not in (*_SWITCHES, *_UNWATCHED):
            with suppress(TypeError, RuntimeError, AttributeError):
                getters[0]()
                yield switch, Switch(where, getters[0])


def read_flags() -> tuple[dict[str, Any], Doubts]:
    """With NumPy's error state, and the settings of `torch.compile` that are not the default."""
    flags, doubts = {}, Doubts()
    if numpy := sys.modules.get("numpy"):
        flags["numpy"] = numpy.geterr()
    for name, switch in known().items() if "torch" in sys.modules else ():
        if switch.setter:  # torch refuses to read a switch that was set another way.
            with doubts.on_failure(_NOT_CARRIED.format(name)), suppress(RuntimeError):
                flags[name] = switch.get()
    for name in sys.modules.keys() & _COMPILER_CONFIGS:
        config = sys.modules[name]
        with doubts.on_failure(_NOT_CARRIED.format(name)):
            flags[name] = {
                key: value
                for key, value in config.get_config_copy().items()
                if isinstance(value, bool | int | float | str)
                and value != config._config[key].default
            }
    return flags, doubts


def apply_flags(flags: dict[str, Any], doubts: Doubts) -> None:
    switches = known()
    for name, value in flags.items():
        with doubts.on_failure(_NOT_CARRIED.format(name)), suppress(RuntimeError):
            if name == "numpy":
                sys.modules[name].seterr(**value)
            elif name in _COMPILER_CONFIGS and value:
                importlib.import_module(name).load_config(value)
            elif name not in _COMPILER_CONFIGS and switches[name].get() != value:
                switches[name].set(value)
