"""Whether a change is a leak, or something that a later trial cannot tell from a fresh start."""

import argparse
import logging
import sys
from collections import deque
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any
from weakref import ref

import torch

from freshsweep.audit import first_use
from freshsweep.audit.heap import by_type, native, readers
from freshsweep.audit.heap.holdings import Holding
from freshsweep.audit.heap.place import Change, Place
from freshsweep.audit.heap.readers import ABSENT, VALUES
from freshsweep.audit.judge.blame import FILTER_LISTS, FILTER_SETTERS
from freshsweep.audit.judge.evidence import Evidence
from freshsweep.audit.names import code_name, is_a, namespace
from freshsweep.audit.source.vocabulary import Vocabulary
from freshsweep.system import user_code

_CODE = (*by_type.CALLABLES, type, ModuleType)
_OPEN_TO_ATTRIBUTES = (
    torch.nn.Module,
    torch.Tensor,
    torch.optim.Optimizer,
    torch.utils.data.Dataset,
    FunctionType,
    SimpleNamespace,
    argparse.Namespace,
)
_SMALL_CACHE = 1 << 20


def is_harmless(change: Change, weigh: Callable[[Change], Holding], vocabulary: Vocabulary) -> bool:
    place, new = change.place, change.new
    if type(new) is FunctionType and new.__code__.co_qualname.startswith(first_use.SELF_PATCHES):
        return True
    if place.reader is readers.ATTRIBUTES and change.key == "__dict__":
        return True  # Its entries are compared one by one.
    is_added = place.reader is readers.NAMESPACE and change.old is ABSENT and new is not None
    if is_added and sys.modules.get(f"{change.root}.{change.key}") is new:
        return True  # A package gains each submodule that is imported.
    if place.reader is readers.SETTING:
        return False
    if place.is_users:
        return _is_lazy_attribute(change)
    if place.obj is sys.modules:
        return _is_library_module(change)
    if place.obj is logging.root.manager.loggerDict:
        return _is_plain_logger(change.new)
    return _is_first_use(change, weigh, vocabulary)


def _is_lazy_attribute(change: Change) -> bool:
    """What Python or a library notes on an object of the user's when it is merely used."""
    place, key = change.place, change.key
    if place.reader in (readers.NAMESPACE, readers.GLOBALS):
        if change.old is not ABSENT or type(key) is not str:
            return type(key) is str and key in first_use.KEPT_BY_PYTHON
        is_method = is_a(place.obj, type) and is_a(change.new, _CODE)
        return key.startswith(first_use.GENERATED_NAMES) and not is_method
    if all(side is ABSENT or is_a(side, ref) for side in (change.old, change.new)):
        # pandas, for one, notes who has a view of its data.
        return isinstance(place.reader, readers.Members) and not _is_directly_held(place)
    if place.reader is native.STREAM:  # A reader such as ZipFile seeks before each read.
        return place.parent is not None and place.parent.is_librarys_object and key == "tell()"
    if place.reader is readers.REFERENTS and not hasattr(place.obj, "__next__"):
        is_extension = type(place.obj).__module__.partition(".")[0] not in sys.stdlib_module_names
        return is_extension and (change.old is ABSENT or change.old is None or change.new is ABSENT)
    if not place.is_librarys_object or type(key) is not str or place.reader is readers.FUNCTION:
        return False
    if place.is_tested and first_use.is_private_cache(key):
        return True
    if change.old is not ABSENT:
        return False
    declared = (namespace(cls).get(key) for cls in type(place.obj).__mro__[:-1])
    if any(first_use.is_cache(type(found).__name__) for found in declared):
        return True  # A cached property.
    return key.startswith("_") and not is_a(place.obj, _OPEN_TO_ATTRIBUTES)


def _is_directly_held(place: Place) -> bool:
    return place.parent is None or (
        place.parent.reader.named and not place.parent.is_librarys_object
    )


def _is_library_module(change: Change) -> bool:
    """One that a library put into sys.modules by hand."""
    if change.old is not ABSENT or not is_a(change.new, ModuleType):
        return False
    if file := user_code.module_file(change.new):
        return not user_code.is_user_file(file)
    package = sys.modules.get(str(change.key).rpartition(".")[0])
    return package is not None and not user_code.is_user_file(user_code.module_file(package) or "")


def _is_plain_logger(logger: Any) -> bool:
    if not is_a(logger, logging.Logger):
        return type(logger) is logging.PlaceHolder
    changed = logger.level or logger.handlers or logger.filters or logger.disabled
    return logger.propagate and not changed


def _is_unset(value: object) -> bool:
    if value is ABSENT or value is None or value is False or type(value) is object:
        return True
    return type(value) in (str, tuple, list, dict, set) and not value


def _is_own_patch(change: Change) -> bool:
    """Whether a library has wrapped one of its own functions, or added a helper to a class."""
    new = change.new
    if change.old is ABSENT:
        return True
    if type(new) is not FunctionType or namespace(new).get("__wrapped__") is not change.old:
        return False
    return str(new.__globals__.get("__name__")).partition(".")[0] == change.root.partition(".")[0]


def _only_prints_differently(change: Change, vocabulary: Vocabulary) -> bool:
    """Libraries add filters as they run, and scikit-learn's threads race to restore them."""
    if not vocabulary.used.isdisjoint((*FILTER_SETTERS, "filters")):
        return False
    lists = [side if type(side) is list else [side] for side in (change.old, change.new)]
    old, new = ({f for f in side if type(f) is tuple and f[0] == "error"} for side in lists)
    return old == new


def _is_first_use(
    change: Change, weigh: Callable[[Change], Holding], vocabulary: Vocabulary
) -> bool:
    """A library's state is dirty unless the change has the marks of a cache or a counter."""
    place, old, new, where = change.place, change.old, change.new, change.where
    if where in first_use.PLACES or code_name(new) in first_use.VALUES:
        return True
    names = change.names
    name = names[-1] if names else ""
    if where == "logging.getLogger().handlers" and type(new) is logging.StreamHandler:
        # The first logging.warning() adds one.
        return old is ABSENT and vocabulary.used.isdisjoint(
            ("basicConfig", "StreamHandler", "dictConfig")
        )
    if where.startswith("logging.getLogger"):
        return name in ("parent", "_cache", "stream") or "torch.__trace" in where
    if where in FILTER_LISTS:
        return _only_prints_differently(change, vocabulary)
    is_dunder = name.startswith("__") and name != "__class__"
    if is_dunder and (type(new) in VALUES or (old is ABSENT and not is_a(new, _CODE))):
        return True
    holding = weigh(change)
    if holding.users is not None or holding.data.total() > _SMALL_CACHE:
        return False
    assigned = place.reader.named and name in vocabulary.assigned
    if is_a(old, _CODE) or (place.reader is readers.NAMESPACE and old is ABSENT and callable(new)):
        return place.reader.named and not assigned and _is_own_patch(change)
    if place.reader is readers.NAMESPACE and assigned:
        return False
    trusted = names if place.is_tested else []  # Elsewhere, a name proves nothing.
    if any(map(first_use.is_cache, trusted)) and type(old) not in (bool, int):
        return True
    if any(is_a(one, ref) for one in (change.key, old, new)):
        return True
    has_risen = type(old) in (int, float) and type(new) is type(old) and new > old
    if has_risen and any(map(first_use.is_counter, trusted)):
        return True
    if (
        place.reader in (readers.THREAD_LOCAL, readers.VARIABLE)
        and _is_unset(old)
        and _is_unset(new)
    ):
        return True
    is_lazy_import = place.reader is readers.NAMESPACE and is_a(new, ModuleType) and name[:1] == "_"
    is_note = place.is_tested and first_use.is_once(name)
    if type(old) is int and old == 0 and is_note:
        return True
    if _is_unset(old) and (is_lazy_import or (is_note and not holding.tensors)):
        return True
    evidence = Evidence(change, vocabulary)
    if place.bookkeeping or where in first_use.SIDE_EFFECTS:
        return not (evidence.asked_for or (place.bookkeeping and evidence.is_setting))
    if not _is_unset(old) or holding.tensors:
        return False
    if assigned or is_a(place.obj, (list, deque)):
        return False
    if evidence.asked_for or evidence.is_purpose_of_a_call:
        return False
    if any(map(first_use.is_shared, names)) and not (place.reader.named and type(new) in VALUES):
        return False
    if not place.reader.named:
        return True
    is_public = is_a(place.obj, ModuleType) and not name.startswith("_")
    return evidence.is_lazily_made or not (is_public or evidence.is_setting)
