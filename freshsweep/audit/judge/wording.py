"""Putting the changes under one global into the words of a finding."""

import numpy as np
import torch

from freshsweep.audit.heap import native, readers
from freshsweep.audit.heap.holdings import Holding
from freshsweep.audit.heap.place import Change
from freshsweep.audit.heap.readers import ABSENT
from freshsweep.audit.judge.leftovers import ChangedPlace
from freshsweep.audit.names import class_name, is_a, plural, show
from freshsweep.model.record import Finding, FindingKind

_HEAVY = 256 << 10  # Of plain objects. A tensor or an array is memory at any size.
_DATA = (torch.Tensor, np.ndarray)
_AMP = (torch.amp.GradScaler, torch.optim.Optimizer)
_PROCESS = ("gc", "logging", "multiprocessing", "os", "sys", "tempfile", "threading", "warnings")
_SWITCHES = (
    "torch._dynamo",
    "torch._GLOBAL_DEVICE_CONTEXT",
    "torch._tensor_str",
    "torch.backends",
    "torch.utils._device",
)


def _what(change: Change) -> str:
    """A sentence without its full stop."""
    place, old, new = change.place, change.old, change.new
    if change.key is native.CONTENTS:
        return f"The trial changed the contents of {change.path}"
    if change.key is readers.ORDER:
        return f"The trial changed the order of {change.path}"
    if change.key is native.STATE or place.reader is readers.REFERENTS:
        return f"The trial changed the state of {change.path} ({show(place.obj)})"
    if old is ABSENT and not place.reader.named:
        return f"The trial added {show(new)} to {change.container}"
    if new is ABSENT and isinstance(place.reader, readers.Members):
        return f"The trial removed {show(old)} from {change.container}"
    if old is ABSENT:
        return f"The trial set {change.path} to {show(new)}"
    if new is ABSENT:
        return f"The trial deleted {change.path}"
    if show(old) == show(new):
        return f"The trial replaced {change.path} ({show(new)})"
    return f"{change.path} is {show(new)} after the trial, and was {show(old)} before"


def _amp_object(changes: list[Change]) -> object:
    for change in changes:
        held = [place.obj for place in change.place.from_root()]
        if found := [obj for obj in held if is_a(obj, _AMP)]:
            return found[0]
        if is_a(change.new, torch.amp.GradScaler):
            return change.new
    return None


def _kind(change: Change) -> FindingKind:
    if change.place.is_users:
        return "module-state"
    if change.place.reader is readers.SETTING:
        return "torch-flag"
    if change.root == "sys.modules" or (callable(change.old) and not change.path.endswith("hook")):
        return "module-state"
    package = change.root.partition(".")[0]
    is_scalar = type(change.old) in (bool, str) and type(change.new) is type(change.old)
    if change.where.startswith(_SWITCHES) or (package == "torch" and is_scalar):
        return "torch-flag"
    return "process-state" if package in _PROCESS else "module-state"


def leftover(change: Change, library: str) -> Finding:
    return ChangedPlace(
        kind=_kind(change), where=change.where, detail=_what(change), library=library
    )


def left_open(where: str, handle: object, closer: str) -> Finding:
    """`closer` is the function of the library that lets go of the handle."""
    return Finding(
        kind="module-state",
        where=where,
        detail=f"The trial left {show(handle)} open, and {where} keeps it for the next. "
        f"Call {closer}() before the objective returns.",
    )


def describe(where: str, changes: list[Change], holding: Holding, remedy: str | None) -> Finding:
    """`remedy` takes the place of the general advice."""
    first = changes[holding.start if holding.start < len(changes) else 0]
    is_users = first.place.is_users
    more = f" (and {plural(len(changes) - 1, 'more change')} under {where})" * (len(changes) > 1)
    if (amp := _amp_object(changes)) is not None:
        return Finding(
            kind="amp",
            where=where,
            bytes=holding.data.total() or None,
            detail=f"{where} carries the state of {show(amp)} into the next trial. "
            f"{_what(first)}{more}. Create the {class_name(amp)} inside the objective.",
        )
    # New weights in place of old ones are a change of state, and no more memory than before.
    replaces = any(is_a(change.old, _DATA) or change.place.blocks for change in changes)
    if (holding.data or holding.plain > _HEAVY) and not replaces:
        way = f", the largest at {first.path}{holding.path}" if holding.data else ""
        advice = (
            "Create it inside the objective, and save what should last to a file."
            if is_users
            else "Remove it again before the objective returns."
        )
        return Finding(
            kind="memory",
            where=where,
            bytes=holding.size,
            detail=f"{where} keeps {holding.amount()} after the trial ({holding.summary()}{way}). "
            f"{remedy or advice}",
        )
    advice = (
        "Create it inside the objective, or work on a copy."
        if is_users
        else "Do that before the sweep starts, or undo it in a finally block."
    )
    detail = f"{_what(first)}{more}. {remedy or advice}"
    return Finding(kind=_kind(first), where=where, detail=detail)
