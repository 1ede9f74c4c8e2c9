"""A change to an object of a loaded module, in a form that can be undone and done again."""

from collections import OrderedDict
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from freshsweep.audit import first_use
from freshsweep.audit.heap import readers
from freshsweep.audit.heap.readers import ABSENT, Reader, identical, same
from freshsweep.audit.names import is_a, namespace

_OF_THE_OBJECT = ("__class__", "__dict__")


@dataclass(eq=False, slots=True, repr=False)
class Site:
    """One reader of one object."""

    obj: Any
    reader: Reader
    package: str
    names: tuple[str, ...]
    """Of the attributes that lead to it from a module or a class."""
    depth: int
    is_private: bool
    """A cache or the like: no import's result depends on what it finds there."""
    before: Any = None
    maker: Any = None
    since: int = 0
    """These two are the journal's `maker` and `clock` when the object was first seen."""


@dataclass(eq=False, slots=True, repr=False)
class Edit:
    """A change of one entry, or of all the members of a list or a set."""

    site: Site
    key: Any
    old: Any
    new: Any

    @property
    def is_of_members(self) -> bool:
        return isinstance(self.site.reader, readers.Members)

    @property
    def is_private(self) -> bool:
        """Whether it fills a cache, or makes a private object that is made on first use."""
        if self.site.is_private or not (self.site.reader.named and type(self.key) is str):
            return self.site.is_private
        is_made = self.old is None and not (type(self.new) in readers.VALUES or callable(self.new))
        return first_use.is_cache(self.key) or (is_made and self.key.startswith("_"))

    @property
    def is_idle(self) -> bool:
        if is_a(self.site.obj, set) and self.is_of_members:
            return set(map(id, self.old)) == set(map(id, self.new))
        return same(self.old, self.new)

    @property
    def place(self) -> str:
        key = [str(self.key)] if self.site.reader.named else []
        return ".".join((self.site.package, *self.site.names, *key))

    def get(self) -> Any:
        obj, reader = self.site.obj, self.site.reader
        if reader is readers.ITEMS:
            return dict.get(obj, self.key, ABSENT)
        if reader in (readers.NAMESPACE, readers.ATTRIBUTES) and self.key not in _OF_THE_OBJECT:
            return namespace(obj).get(self.key, ABSENT)
        reading = reader.read(obj)
        return reading if self.is_of_members else reading.get(self.key, ABSENT)

    def put(self, value: Any) -> None:
        obj, reader, key = self.site.obj, self.site.reader, self.key
        if is_a(obj, list) and self.is_of_members:
            list.__setitem__(obj, slice(None), value)
        elif self.is_of_members:
            set.__init__(obj, value)
        elif reader is readers.SETTING and type(obj.user_override) is not ContextVar:
            obj.user_override = value
        elif reader in (readers.SETTING, readers.VARIABLE):
            if value is not ABSENT:  # Only the end of its context unsets a variable.
                getattr(obj, "user_override", obj).set(value)
        elif reader is readers.NAMESPACE:
            _put_attribute(type, obj, key, value)
        elif isinstance(reader, readers.Slots) or (reader.named and key in _OF_THE_OBJECT):
            _put_attribute(object, obj, key, value)
        elif reader is readers.ATTRIBUTES:
            _put_item(namespace(obj), key, value)
        else:
            _put_item(
                reader.table(obj) if isinstance(reader, readers.Namespace) else obj, key, value
            )


def _put_attribute(base: Any, obj: Any, name: str, value: Any) -> None:
    """Without running a `__setattr__` that was written in Python."""
    native: Any = next(
        (cls for cls in type(obj).__mro__ if cls.__module__ == "pybind11_builtins"), base
    )
    if value is ABSENT:
        native.__delattr__(obj, name)
    else:
        native.__setattr__(obj, name, value)


def _put_item(table: Any, key: Any, value: Any) -> None:
    base: Any = OrderedDict if is_a(table, OrderedDict) else dict
    if value is ABSENT:
        base.__delitem__(table, key)
    else:
        base.__setitem__(table, key, value)


def merged(current: list[Any], old: list[Any], new: list[Any]) -> list[Any]:
    """`current`, changed as `old` was to give `new`: what came in front does so again."""
    if identical(current, old):
        return new
    had, has = set(map(id, old)), set(map(id, new))
    front = next((index for index, member in enumerate(new) if id(member) in had), 0)
    kept = [member for member in current if id(member) in has or id(member) not in had]
    return [*new[:front], *kept, *(member for member in new[front:] if id(member) not in had)]
