"""The switches of torch and its backends, and the state of autocast."""

import sys
from collections.abc import Iterator
from functools import wraps
from typing import Any

import torch

from freshsweep.audit.attribution import Attribution
from freshsweep.audit.probe import Audit, SettingsProbe
from freshsweep.model.record import Finding
from freshsweep.system import torch_switches
from freshsweep.system.doubts import Doubts


class TorchFlags(SettingsProbe):
    kind = "torch-flag"

    def __init__(self) -> None:
        self._switches: list[tuple[str, str, torch_switches.Switch]] = []
        self._missing = Doubts()
        for name, switch in (*torch_switches.known().items(), *torch_switches.discovered()):
            if switch.where is not None:
                with self._missing.on_failure(f"The audit cannot read {switch.where}"):
                    switch.get()
                    self._switches.append((switch.where, name, switch))
        super().__init__()

    def read(self) -> dict[str, Any]:
        state: dict[str, dict[str, object]] = {}
        for where, name, switch in self._switches:
            state.setdefault(where, {})[name] = switch.get()
        return state

    def check(self, audit: Audit) -> Iterator[Finding]:
        yield from super().check(audit)
        audit.doubts += self._missing


class CudaSelection(SettingsProbe):
    kind = "torch-flag"
    advice = "Choose it in a with block instead."

    def read(self) -> dict[str, object]:
        if not torch.cuda.is_initialized():
            return {}
        device = torch.cuda.current_device()
        has_context = vars(torch._C)["_cuda_hasPrimaryContext"](device)
        on_side_stream = has_context and torch.cuda.current_stream() != torch.cuda.default_stream()
        return {
            "torch.cuda.set_device": device or None,
            "torch.cuda.set_stream": "a side stream" if on_side_stream else None,
        }


class InteropThreads(SettingsProbe):
    """torch lets this be set once in a process, and can't be asked whether it has been."""

    kind = "torch-flag"
    advice = "Call it where the module is imported."
    remark = "The trial called {where}, which fails if a process calls it again."

    def __init__(self) -> None:
        self._calls = 0
        setter = torch.set_num_interop_threads

        @wraps(setter)
        def counted(count: int) -> None:
            setter(count)
            self._calls += 1

        torch.set_num_interop_threads = counted  # type: ignore[assignment]
        super().__init__()

    def read(self) -> dict[str, object]:
        return {"torch.set_num_interop_threads": self._calls}


class CompiledCode(SettingsProbe):
    """What torch.compile has seen decides how it compiles next, and when it gives up."""

    kind = "module-state"

    def read(self) -> dict[str, object]:
        frames = sys.modules.get("torch._dynamo.convert_frame")
        # The eager backend makes no such graphs, and computes the same whatever it has seen.
        graphs = frames and frames.counters.get("aot_autograd", {}).get("total")
        return {"torch.compile": graphs if frames and frames.input_codes.seen else None}

    def library(self, where: str, new: object, attribution: Attribution) -> str | None:
        return "torch"


class Autocast(SettingsProbe):
    kind = "amp"
    advice = "Enter autocast only in a with block, so that it is always left again."

    def read(self) -> dict[str, object]:
        # The depth has no getter. The cache of cast weights is dropped only at depth 0.
        depth = torch.autocast_increment_nesting() - 1
        torch.autocast_decrement_nesting()
        state: dict[str, object] = {
            "its nesting depth": depth,
            "its weight cache": "on" if torch.is_autocast_cache_enabled() else "off",
        }
        for device in ("cpu", "cuda"):
            state[f"{device} autocast"] = "on" if torch.is_autocast_enabled(device) else "off"
            state[f"its dtype for {device}"] = torch.get_autocast_dtype(device)
        return {"torch.autocast": state}
