"""The accelerator rules out no place in which a reader finds a difference."""

import random
import threading
import types
from collections import OrderedDict, defaultdict

import pytest

from freshsweep.audit.heap import by_type, raw, readers


class Slotted:
    __slots__ = ("__dict__", "a", "b", "value")


def closure():
    count = 0

    def step(by=1, *, scale=1):
        nonlocal count
        count += by * scale

    return step


def instance(size):
    """Of a class of its own, so that its attributes start out stored in the object itself."""
    obj = type("Plain", (), {})()
    obj.value = 0
    for number in range(size):
        setattr(obj, f"n{number}", number)
    return obj


def raise_often(obj):
    for _ in range(100):  # Often enough for the interpreter to specialise the store.
        obj.value += 1


def specialised(size):
    raise_often(obj := instance(size))
    return obj


def module(size):
    made = types.ModuleType("made")
    exec("value = 0\ndef bump():\n    global value\n    value += 1", vars(made))
    vars(made).update(table(size))
    return made


def table(size, key=lambda number: f"n{number}"):
    return {key(number): object() for number in range(size)}


def rename(mapping):
    key, value = mapping.popitem()
    mapping[f"{key}!"] = value


def refill(mapping):
    entries = list(mapping.items())
    mapping.clear()
    mapping.update(reversed(entries))


OF_DICTS = [
    lambda d, pick: d.__setitem__(pick(list(d)), object()),
    lambda d, pick: d.pop(pick(list(d))),
    lambda d, pick: d.update(table(pick([1, 50]), lambda number: f"new{number}")),
    lambda d, pick: d.__setitem__(1.5, None),
    lambda d, pick: d.__setitem__(key := pick(list(d)), d.pop(key)),
    lambda d, pick: rename(d),
    lambda d, pick: refill(d),
    lambda d, pick: d.clear(),
]
OF_ATTRIBUTES = [
    lambda obj, pick: raise_often(obj),
    lambda obj, pick: setattr(obj, pick(["a", "b", "n0", "n7", "value"]), object()),
    lambda obj, pick: delattr(obj, "value"),
    lambda obj, pick: (delattr(obj, "value"), setattr(obj, "other", 0)),
]
OF_INSTANCES = [
    *OF_ATTRIBUTES,
    *(lambda obj, pick, change=change: change(vars(obj), pick) for change in OF_DICTS),
    lambda obj, pick: setattr(obj, "__dict__", {"value": 5}),
    lambda obj, pick: setattr(obj, "__class__", type("Other", (), {})),
]
OF_LISTS = [
    lambda items, pick: items.__setitem__(pick(range(len(items))), object()),
    lambda items, pick: items.append(items.pop(0)),
    lambda items, pick: items.append(None),
    lambda items, pick: items.reverse(),
    lambda items, pick: items.clear(),
]
OF_SETS = [
    lambda members, pick: (members.pop(), members.add(object())),
    lambda members, pick: (members.discard(0), members.add(0.0)),
    lambda members, pick: members.update(range(-99, 0)),
    lambda members, pick: members.clear(),
]
OF_FUNCTIONS = [
    lambda function, pick: function(),
    lambda function, pick: setattr(function, "__defaults__", (2,)),
    lambda function, pick: setattr(function, "__kwdefaults__", {"scale": 2}),
    lambda function, pick: setattr(function, "__code__", function.__code__.replace()),
]


def with_value(obj):
    obj.value = 0
    return obj


KINDS = {
    "dict": (table, OF_DICTS),
    "dict by numbers": (lambda size: table(size, int), OF_DICTS),
    "defaultdict": (lambda size: defaultdict(list, table(size)), [*OF_DICTS, lambda d, _: d[0]]),
    "OrderedDict": (
        lambda size: OrderedDict(table(size)),
        [*OF_DICTS, lambda d, _: d.move_to_end(next(iter(d)))],
    ),
    "attributes as a dict": (lambda size: vars(instance(size)), OF_DICTS),
    "instance": (instance, OF_INSTANCES),
    "specialised instance": (specialised, OF_INSTANCES),
    "slots": (lambda size: with_value(Slotted()), OF_ATTRIBUTES),
    "thread-local": (lambda size: with_value(threading.local()), OF_ATTRIBUTES),
    "class": (lambda size: type("Made", (), {"value": 0, **table(size)}), OF_ATTRIBUTES),
    "module": (module, [*OF_ATTRIBUTES, lambda made, _: [made.bump() for _ in range(100)]]),
    "list": (lambda size: list(table(size)), OF_LISTS),
    "set": (lambda size: set(range(size)), OF_SETS),
    "function": (lambda size: closure(), OF_FUNCTIONS),
}


def readers_of(obj):
    if isinstance(obj, type | types.ModuleType):
        return [readers.NAMESPACE]
    return [readers.FUNCTION] if type(obj) is types.FunctionType else by_type.readers_of(type(obj))


def differs(reader, before, obj):
    reordered = reader is readers.ITEMS and list(before) != list(reader.read(obj))
    return reordered or any(True for _ in reader.differences(before, obj))


@pytest.mark.parametrize("knows_layout", {raw.KNOWS_LAYOUT, False})
@pytest.mark.parametrize("kind", KINDS)
def test_every_difference_is_among_the_suspects(kind, knows_layout, monkeypatch):
    monkeypatch.setattr(raw, "KNOWS_LAYOUT", knows_layout)
    make, changes = KINDS[kind]
    pick, watch, places = random.Random(0).choice, raw.Watch(), []
    subjects = [(make(size), change) for size in (2, 9, 40, 4200) for change in [*changes, None]]
    for obj, _ in subjects:
        for reader in readers_of(obj):
            places.append((reader, reader.read(obj), obj))
            watch.add(len(places) - 1, reader, obj)
    assert len(watch.suspects()) == (0 if knows_layout else len(places))
    for obj, change in subjects:
        if change:
            change(obj, pick)
            differing = {n for n, place in enumerate(places) if place[2] is obj and differs(*place)}
            assert differing <= watch.suspects()
    assert sum(differs(*place) for place in places) >= 3 * len(changes)
    if knows_layout:
        assert len(watch.suspects()) < len(places)
