"""Wrappers that tell what an import asks of the process: modules, variables, files, handlers."""

import atexit
import builtins
import importlib.util
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import Any, Protocol

from freshsweep.workers.preloading import effects

_CODE = (".py", ".pyc")
_CHANGING_BY_ITSELF = ("/proc/", "/sys/", "/dev/")


class Listener(Protocol):
    def asked_for(self, name: str) -> None: ...
    def note(self, effect: effects.Effect) -> None: ...
    def read_all_variables(self) -> None: ...
    def wrote_a_file(self) -> None: ...


class Taps:
    """A library may keep one of the wrappers, which then only passes its calls on."""

    def __init__(self) -> None:
        self.listener: Listener | None = None

    @contextmanager
    def installed(self) -> Iterator[None]:
        environ, machinery = type(os.environ), sys.modules["_frozen_importlib"]
        with ExitStack() as stack:
            for owner, name, tell in (
                (builtins, "__import__", _imported),
                (machinery, "_find_and_load", _looked_for),
                (builtins, "open", _opened),
                (io, "open", _opened),
                (atexit, "register", _registered),
                (environ, "__getitem__", _variable_read),
                (environ, "__setitem__", _variable_set),
                (environ, "__delitem__", _variable_set),
                (environ, "setdefault", _variable_defaulted),
                (environ, "__iter__", lambda listener, _: listener.read_all_variables()),
            ):
                original = getattr(owner, name)
                stack.callback(_restore, owner, name, original, tap := self._tap(original, tell))
                setattr(owner, name, tap)
            yield

    def _tap(self, original: Callable[..., Any], tell: Callable[..., None]) -> Callable[..., Any]:
        is_one_step = tell is _variable_defaulted  # It reads and sets through the other taps.

        @wraps(original)
        def tap(*args: Any, **kwargs: Any) -> Any:
            listener = self.listener
            self.listener = None if is_one_step else listener
            try:
                return original(*args, **kwargs)
            finally:
                self.listener = None
                if listener:
                    with suppress(TypeError, ValueError, ImportError):  # The call has raised too.
                        tell(listener, *args, **kwargs)
                self.listener = listener

        return tap


def _restore(owner: object, name: str, original: object, tap: object) -> None:
    if getattr(owner, name) is tap:
        setattr(owner, name, original)


def _imported(
    listener: Listener,
    name: str,
    globals: dict[str, Any] | None = None,
    locals: object = None,
    fromlist: tuple[str, ...] | None = (),
    level: int = 0,
) -> None:
    name = importlib.util.resolve_name("." * level + name, (globals or {}).get("__package__"))
    for module in (name, *(f"{name}.{item}" for item in fromlist or ())):
        listener.asked_for(module)


def _looked_for(listener: Listener, name: str, _: object) -> None:
    listener.asked_for(name)


def _opened(listener: Listener, file: Any, mode: str = "r", *_: object, **__: object) -> None:
    path = os.fsdecode(file)
    if "r" not in mode:
        listener.wrote_a_file()
    elif not (
        (path.endswith(_CODE) and os.path.isabs(path)) or path.startswith(_CHANGING_BY_ITSELF)
    ):
        listener.note(effects.FileRead(path, effects.file_state(path)))


def _registered(listener: Listener, handler: Any, /, *args: object, **kwargs: object) -> None:
    listener.note(effects.ExitHandler(partial(handler, *args, **kwargs)))


def _variable_read(listener: Listener, _: object, key: str | bytes) -> None:
    name = os.fsdecode(key)
    listener.note(effects.VariableRead(name, os.environ.get(name)))


def _variable_set(listener: Listener, _: object, key: str | bytes, value: object = None) -> None:
    name = os.fsdecode(key)
    listener.note(effects.VariableSet(name, os.environ.get(name)))


def _variable_defaulted(listener: Listener, _: object, key: str | bytes, value: Any) -> None:
    name = os.fsdecode(key)
    if (result := os.environ.get(name)) == os.fsdecode(value):
        listener.note(effects.VariableSet(name, result, is_default=True))
    else:
        listener.note(effects.VariableRead(name, result))
