"""What an import may do that could not be undone, and so keeps it from being preloaded."""

import ctypes
import random
import sys
from typing import Any

import numpy as np
import torch

from freshsweep.audit.probes.process_state import Interpreter, Kernel, SignalState
from freshsweep.audit.probes.torch_state import Autocast, TorchFlags
from freshsweep.workers.forked.hazards import ImportWatch

_LIBC = ctypes.CDLL(None)
_UNLIKELY_SEED = 0x5EED_1E55


class Switches:
    """The state of torch that decides what an operation computes."""

    def __init__(self) -> None:
        self._probes = (TorchFlags(), Autocast())

    def read(self) -> dict[str, object]:
        return {where: value for probe in self._probes for where, value in probe.read().items()}


class Vetting:
    def __init__(self, switches: Switches) -> None:
        torch.cuda.is_available()  # NVML opens its devices anew after a fork.
        self.watch = ImportWatch()
        self._switches = switches
        self._probes = (SignalState(), Kernel(), Interpreter())
        self._loaded = set(sys.modules)
        self._hazards: set[str] = set()
        self._kernels = set(torch.library._impls)
        self._operators = {
            name.replace("::", "/") for name in torch._C._dispatch_get_all_op_names()
        }
        random.seed(_UNLIKELY_SEED)
        np.random.seed(_UNLIKELY_SEED)
        torch.default_generator.manual_seed(_UNLIKELY_SEED)
        self._draws, self._generators = _libc_draws(), _generators()
        self._settings = self._read()

    def objection(self) -> str | None:
        """To what has happened since the last call."""
        generators, settings = self._generators, self._settings
        self._generators, self._settings = _generators(), self._read()
        overridden = self._overridden()
        draws = _LIBC.rand(), _LIBC.lrand48()
        _libc_draws()
        if draws != self._draws or generators != self._generators:
            return "draws random numbers, or seeds a generator"
        for where, value in self._settings.items() if self._settings != settings else ():
            is_a_new_library = where.partition(".")[0] in sys.modules.keys() - self._loaded
            if value != (old := settings.get(where)) and not (old is None and is_a_new_library):
                return f"changes {where}"
        return overridden and f"replaces torch's kernel {overridden}"

    def excuse_one_word(self) -> bool:
        """Whether `random` has given exactly one word since the last objection."""
        before: Any = self._generators[0]
        (twin := random.Random(0)).setstate(before)
        twin.getrandbits(32)
        if is_excused := twin.getstate() == random.getstate():
            self._generators = (twin.getstate(), *self._generators[1:])
        return is_excused

    def new_hazard(self) -> str | None:
        hazards = {hazard.what for hazard in self.watch.hazards()}
        new, self._hazards = hazards - self._hazards, hazards
        return min(new, default=None)

    def _read(self) -> dict[str, object]:
        state = {where: value for probe in self._probes for where, value in probe.read().items()}
        return state | self._switches.read()

    def _overridden(self) -> str | None:
        if len(torch.library._impls) == len(self._kernels):
            return None
        new, self._kernels = torch.library._impls - self._kernels, set(torch.library._impls)
        old_operators = (key for key in new if key.rpartition("/")[0] in self._operators)
        return min((key for key in old_operators if not key.endswith("/Meta")), default=None)


def _generators() -> tuple[object, ...]:
    _, keys, *position = np.random.get_state()
    state = torch.default_generator.get_state().numpy().tobytes()
    return random.getstate(), np.asarray(keys).tobytes(), position, state


def _libc_draws() -> tuple[int, int]:
    """The next numbers of libc's generators, which are left ready to draw them again."""
    draws = []
    for seed, draw in ((_LIBC.srand, _LIBC.rand), (_LIBC.srand48, _LIBC.lrand48)):
        seed(_UNLIKELY_SEED)
        draws.append(draw())
        seed(_UNLIKELY_SEED)
    return draws[0], draws[1]
