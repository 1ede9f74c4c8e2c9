"""torch's process-wide hooks on modules and optimizers, made invisible to `torch.compile`.

Where dynamo traces a hook, the hook makes its observation once, at compile time, and adds nothing
to the graph. Where dynamo doesn't, the hook runs as plain Python.
"""

from __future__ import annotations

import importlib
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch._dynamo.comptime import ComptimeContext, ComptimeVar, comptime
from torch._dynamo.eval_frame import skip_code
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.nn.modules import module as _modules
from torch.optim import Optimizer

from freshsweep.system.doubts import Doubts

_optimizers = importlib.import_module("torch.optim.optimizer")  # torch.optim hides the name.
_tracker: Any = ComptimeVar._i_will_not_complain_if_bc_breaks_VariableTracker

# Compiled code is guarded on the hooks' keys. A fixed key keeps it valid from trial to trial, and
# torch's own keys count up from 0.
_KEY = -1
_HOOK_WARNING = re.compile(r"Using `torch\.compile\(module\)` when there are global hooks")
_FILTER = ("ignore", _HOOK_WARNING, UserWarning, None, 0)


class Hooks:
    """They call the listener's `called`, `returned` and `stepped`. One is active at a time."""

    active: Hooks | None = None

    def __init__(self, listener: object, doubts: Doubts) -> None:
        self.listener = listener
        self.doubts = doubts
        self.listening: set[str] = set()
        self.traced = False

    def attach(self) -> None:
        Hooks.active = self
        self.listening = {"called", "returned", "stepped"}
        _modules._global_forward_pre_hooks[_KEY] = _before_forward
        _modules._global_forward_hooks[_KEY] = _after_forward
        if _KEY not in _optimizers._global_optimizer_post_hooks:
            _optimizers._global_optimizer_post_hooks[_KEY] = _after_step
        filters: Any = warnings.filters
        if _FILTER not in filters:
            filters.insert(0, _FILTER)

    def rest(self, *, steps_too: bool) -> None:
        """Stop observing. Hooks that were traced stay, idle: removing them forces a recompile."""
        self.listening &= set() if steps_too else {"stepped"}
        if not self.traced:
            # torch is iterating over the step hooks, which only the last of them may change.
            last = list(_optimizers._global_optimizer_post_hooks)[-1:] == [_KEY]
            _remove(steps_too=steps_too and last)

    def detach(self) -> None:
        Hooks.active = None
        _remove(steps_too=True)


def _remove(*, steps_too: bool) -> None:
    _modules._global_forward_pre_hooks.pop(_KEY, None)
    _modules._global_forward_hooks.pop(_KEY, None)
    if steps_too:
        _optimizers._global_optimizer_post_hooks.pop(_KEY, None)
    filters: Any = warnings.filters
    if _FILTER in filters:
        filters.remove(_FILTER)


def _tell(event: str, *details: object) -> None:
    hooks = Hooks.active
    if hooks and event in hooks.listening:
        with hooks.doubts.on_failure("The profile is incomplete"):
            if not torch._C._get_tracing_state():
                getattr(hooks.listener, event)(*details)


def _tell_output(module: nn.Module, output: torch.Tensor) -> None:
    dtype = output.dtype
    node: Any = output.grad_fn
    if type(node).__name__ == "ToCopyBackward0":  # Accelerate casts a model's output to fp32.
        source, index = node.next_functions[0]
        with suppress(AttributeError, RuntimeError):
            dtype = source._input_metadata[index].dtype
    if dtype.is_floating_point:
        _tell("returned", module, dtype, output.device.type, output.requires_grad)


_tell_now: Callable[..., None] = torch.compiler.disable(_tell)
_tell_output_now: Callable[..., None] = torch.compiler.disable(_tell_output)


def _tell_while_tracing(frame: ComptimeContext) -> None:
    """Reads the hook's variables. Passed as arguments, each module would get a compilation."""
    if Hooks.active:
        Hooks.active.traced = True
    with suppress(Exception):
        event = frame.get_local("event").as_python_constant()
        subject = _tracker(frame.get_local("subject")).value
        if event == "returned":
            output: Any = frame.get_local("output").as_fake()
            _tell_output(subject, output)
        else:
            with unset_fake_temporarily():
                _tell(event, subject)


def _notice(event: str, subject: object, output: torch.Tensor | None = None) -> None:
    if torch.compiler.is_dynamo_compiling():
        comptime(_tell_while_tracing)
    elif output is None:
        _tell_now(event, subject)
    else:
        _tell_output_now(subject, output)


def _before_forward(module: nn.Module, args: object) -> None:
    _notice("called", module)


def _after_forward(module: nn.Module, args: object, output: object) -> None:
    while isinstance(output, (tuple, list)) and len(output) > 0:
        output = output[0]
    if isinstance(output, torch.Tensor):
        _notice("returned", module, output)


def _after_step(optimizer: Optimizer, args: object, kwargs: object) -> None:
    _notice("stepped", optimizer)


# Called from eager code inside a compiled region, a hook would be compiled as a frame of its own.
for _hook in (_notice, _before_forward, _after_forward, _after_step):
    skip_code(_hook.__code__)
