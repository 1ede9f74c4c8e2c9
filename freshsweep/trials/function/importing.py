"""Importing the user's objective."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

import optuna

from freshsweep.config.named_code import Origin
from freshsweep.errors import Refused
from freshsweep.system.user_code import is_user_file
from freshsweep.trials.caching import scope

Objective = Callable[[optuna.Trial], Any]

_importing = False


def load(target: str, root: Path) -> Objective:
    """`target` is `/path/to/file.py:function` or `package.module:function`."""
    source, _, name = target.rpartition(":")
    found: Any = Origin(source, root).module()
    for part in name.split("."):
        if not hasattr(found, part):
            close = get_close_matches(part, dir(found), n=1)
            hint = f'; did you mean "{close[0]}"?' if close else "."
            raise Refused(f'{source} has no "{name}"{hint}')
        found = getattr(found, part)
    if not callable(found):
        raise Refused(f'"{name}" in {source} is not a function.')
    _check_signature(found, f'"{name}" in {source}')
    objective: Objective = found
    return objective


def _check_signature(objective: Objective, label: str) -> None:
    try:
        inspect.signature(objective, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise Refused(f"{label} must take one argument, the trial ({error}).") from None
    except ValueError:  # It has no signature to check.
        pass


def refuse_if_importing() -> None:
    """A sweep that starts as its own objective is imported would start again for ever."""
    if _importing:
        _refuse()


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    stack = inspect.stack()
    frame = next((frame for frame in stack if is_user_file(frame.filename)), stack[1])
    line = "".join(frame.code_context or []).strip()
    raise Refused(
        f"{frame.filename}:{frame.lineno} starts a sweep when it is imported: {line}\n"
        'Put that line, and the one that creates the study, under `if __name__ == "__main__":`.'
    )


@contextmanager
def sweeps_forbidden() -> Iterator[None]:
    global _importing
    original = optuna.Study.optimize
    _importing, optuna.Study.optimize = True, _refuse  # type: ignore[method-assign]
    try:
        with scope.user_import():
            yield
    finally:
        _importing, optuna.Study.optimize = False, original  # type: ignore[method-assign]
