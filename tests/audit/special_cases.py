"""Objectives for the audit's harder corners: large data, imports, slow growth."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import any_case
import more_leaks
import numpy as np
import torch
from torch import nn

from freshsweep.audit.probes import process_state
from freshsweep.system import procfs
from freshsweep.workers.forked import program

SECRET = "hf_s3cr3tT0k3nThatMustN0tBeSh0wn"

LARGE = np.ones(16 << 20, dtype=np.float32)
ROWS = [{"text": str(index), "tokens": [index]} for index in range(5000)]
TOKENS: dict[str, str] = {}


def read_large(trial: Any) -> float:
    return float(LARGE.sum())


def write_large(trial: Any) -> float:
    LARGE[12_345_678] = 2
    return 0.0


def write_large_and_restore(trial: Any) -> float:
    LARGE[12_345_678] = 2
    LARGE[12_345_678] = 1
    return 0.0


def write_one_row(trial: Any) -> float:
    ROWS[4321]["tokens"][0] = -1
    return 0.0


def _missing(*_: object) -> Any:
    raise OSError


def hide_proc(trial: Any) -> float:
    """As under gVisor: no page map, and no split of the resident size."""
    status = procfs.status
    procfs.page_entries = _missing
    procfs.status = lambda: {"VmRSS": status()["VmRSS"]}
    any_case.auditor().after_fork()
    return 0.0


def compare_everything(trial: Any) -> float:
    """As on a Python whose layout the accelerator doesn't know."""
    graph = any_case.auditor()._objects._graph
    watched = (p.index for p in graph._places if not (p.reader.polled or p.reader.fixed))
    graph._far._suspects.update(watched)
    return 0.0


def spend_the_budget(trial: Any) -> float:
    program._CPU_AUDIT_S = -1000.0
    return 0.0


def break_a_probe(trial: Any) -> float:
    process_state._ROUNDING = _missing
    return 0.0


def convolve_new_shapes(trial: Any) -> float:
    for _ in range(5):
        batch, width = (3 + byte % 32 for byte in os.urandom(2))
        nn.Conv2d(8, width, 3)(torch.ones(batch, 8, 8, 8)).sum().backward()
    return 0.0


def grow_slowly(trial: Any) -> float:
    more_leaks.malloc(8 << 20)
    return 0.0


def keep_secrets(trial: Any) -> float:
    os.environ["HF_TOKEN"] = TOKENS[SECRET] = TOKENS["hub"] = SECRET
    return 0.0


_PLUGINS = tempfile.TemporaryDirectory()
Path(_PLUGINS.name, "late_helper.py").write_text("import torch\nTABLE = torch.ones(1 << 20)\n")
Path(_PLUGINS.name, "late_switch.py").write_text("import torch\ntorch.set_grad_enabled(False)\n")
_LIBRARY = Path(_PLUGINS.name, "site-packages")
_LIBRARY.mkdir()
Path(_LIBRARY, "late_library.py").write_text("""
import os, warnings
os.environ["LATE_LIBRARY"] = "1"
warnings.filterwarnings("ignore", "late")
_squares, _table, _mode, _instance, _events = {}, None, None, None, []

def square(number):
    if number not in _squares:
        _squares[number] = number * number
    return _squares[number]

def table():
    global _table
    if _table is None:
        _table = list(range(9))
    return _table

def set_late_mode(mode):
    global _mode
    _mode = mode

def session(**options):
    global _instance
    _instance = _instance or options
    return _instance

def note(event):
    _events.append(event)
""")
Path(_LIBRARY, "by_address.py").write_text("""
import functools

class Thing:
    __slots__ = [f"part{number}" for number in range(51)]  # Few other objects have this size.

_things = [Thing() for _ in range(10_000)]
_labels = {id(thing): "old" for thing in _things}
_roles = {id(_things[1]): "old"}
del _things[::2]

@functools.cache
def new_things():
    things = [Thing() for _ in range(100)]
    taken = [thing for thing in things if id(thing) in _labels]
    _labels.update((id(thing), "new") for thing in taken)
    return taken

def relabel():
    _roles[id(_things[0])] = "new"
""")
sys.path += [_PLUGINS.name, str(_LIBRARY)]
by_address = importlib.import_module("by_address")


def read_late_helper(trial: Any) -> float:
    return float(importlib.import_module("late_helper").TABLE.sum())


def write_late_helper(trial: Any) -> float:
    importlib.import_module("late_helper").TABLE.zero_()
    return 0.0


def import_late_switch(trial: Any) -> float:
    importlib.import_module("late_switch")
    return 0.0


def library_caches(trial: Any) -> float:
    import late_library

    return float(late_library.square(os.urandom(1)[0]) + len(late_library.table()))


def library_setting(trial: Any) -> float:
    import late_library

    late_library.set_late_mode("fast")
    return 0.0


def library_singleton(trial: Any) -> float:
    import late_library

    late_library.session(precision="bf16")
    return 0.0


def library_list(trial: Any) -> float:
    import late_library

    late_library.note("started")
    return 0.0


def library_reuses_an_address(trial: Any) -> float:
    """Returns 1.0 if a new object's entry took the place of a dead one's."""
    return float(bool(by_address.new_things()))


def library_relabels(trial: Any) -> float:
    by_address.relabel()
    return 0.0


def leak_then_import(trial: Any) -> float:
    sys.path.append("/nowhere")
    return library_caches(trial)


def witness(trial: Any) -> float:
    """A result that depends on the generators, torch's switches and shared data."""
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Softsign(), nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for inputs, targets in more_leaks._LOADER:
        loss = nn.functional.mse_loss(model(more_leaks._PRETRAINED(inputs)), targets)
        model.zero_grad()
        loss.backward(inputs=list(model.parameters()))
        optimizer.step()
    return loss.item() + np.random.rand()
