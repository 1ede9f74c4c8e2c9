"""The switches of torch and NumPy that `optimize` carries from its caller to the workers."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_Switch = tuple[Callable[[], Any], Callable[[Any], object]]

_BACKEND_ATTRIBUTES = (
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "cudnn.allow_tf32",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
    "mkldnn.enabled",
    "mkldnn.deterministic",
    "opt_einsum.enabled",
    "fp32_precision",
    "cuda.matmul.fp32_precision",
    "cudnn.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
    "mkldnn.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "mkldnn.conv.fp32_precision",
)
_COMPILER_CONFIGS = ("torch._dynamo.config", "torch._inductor.config")


def _attribute(owner: Any, path: str) -> _Switch:
    *parents, name = path.split(".")
    for parent in parents:
        owner = getattr(owner, parent, None)
    return lambda: getattr(owner, name), lambda value: setattr(owner, name, value)


def _switches() -> dict[str, _Switch]:
    """In the order of setting: a later switch may refine an earlier one."""
    switches: dict[str, _Switch] = {}
    if numpy := sys.modules.get("numpy"):
        switches["numpy errors"] = (numpy.geterr, lambda state: numpy.seterr(**state))
    if (torch := sys.modules.get("torch")) is None:
        return switches
    switches |= {
        "dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "device": (lambda: _default_device(torch), torch.set_default_device),
        "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
        "anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        "denormal": (
            lambda: operator.truediv(sys.float_info.min, 4) == 0,
            torch.set_flush_denormal,
        ),
    }
    for kernel in ("flash", "mem_efficient", "math", "cudnn"):
        getter, setter = f"{kernel}_sdp_enabled", f"enable_{kernel}_sdp"
        switches[setter] = operator.attrgetter(getter, setter)(torch.backends.cuda)
    return switches | {path: _attribute(torch.backends, path) for path in _BACKEND_ATTRIBUTES}


def _default_device(torch: Any) -> str | None:
    """`torch.get_default_device` would start CUDA."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return None if context is None else str(context.device)


def read_flags() -> dict[str, Any]:
    flags = {}
    for name, (get, _) in _switches().items():
        with suppress(AttributeError, RuntimeError):  # Not in this torch, or set the other way.
            flags[name] = get()
    for name in _COMPILER_CONFIGS:
        if config := sys.modules.get(name):
            flags[name] = {
                key: value
                for key, value in config.get_config_copy().items()
                if isinstance(value, bool | int | float | str)
                and value != config._config[key].default
            }
    return flags


def apply_flags(flags: dict[str, Any]) -> None:
    for name, (get, set_) in _switches().items():
        with suppress(AttributeError, RuntimeError):
            if name in flags and get() != flags[name]:
                set_(flags[name])
    for name in _COMPILER_CONFIGS:
        if flags.get(name):
            __import__(name)
            sys.modules[name].load_config(flags[name])
