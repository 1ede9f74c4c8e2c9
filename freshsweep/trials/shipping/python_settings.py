"""Carrying what the caller has set in Python itself: logging, warnings and the start method."""

import logging
import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from freshsweep.system import user_code

_OF_THE_PROCESS = ("torch", "ray", "IPKernelApp")


def python_settings() -> Iterator[tuple[str, Callable[[], object]]]:
    """Each by its name, as a call that makes it again."""
    yield "sys.setrecursionlimit", partial(sys.setrecursionlimit, sys.getrecursionlimit())
    if method := multiprocessing.get_start_method(allow_none=True):
        yield "the start method", partial(_set_start_method, method)
    for entry in reversed(warnings.filters):
        if entry[2].__module__.partition(".")[0] in ("builtins", "optuna", "numpy", "torch"):
            yield "a filter of warnings", partial(_add_filter, entry)
    if absl := sys.modules.get("absl.flags"):
        yield "absl's flags", partial(id, absl.FLAGS)  # Unpickling them sets them.
    yield "logging.disable", partial(logging.disable, logging.root.manager.disable)
    libraries = sys.modules.keys() - {"__main__", *user_code.user_modules()}
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        if isinstance(logger, logging.Logger) and not logger.name.startswith(_OF_THE_PROCESS):
            yield from _of_logger(logger, libraries)


def _of_logger(
    logger: logging.Logger, libraries: set[str]
) -> Iterator[tuple[str, Callable[[], object]]]:
    name = f'the logger "{logger.name}"'
    if logger.level:
        yield name, partial(logger.setLevel, logger.level)
    if logger.handlers and logger.name.partition(".")[0] not in libraries:  # They add their own.
        yield f"the handlers of {name}", partial(_set, logger, logger.handlers, logger.propagate)


def _set(logger: logging.Logger, handlers: list[logging.Handler], propagate: bool) -> None:
    logger.handlers[:], logger.propagate = handlers, propagate


def _set_start_method(method: str) -> None:
    if method != multiprocessing.get_all_start_methods()[0]:  # Any use settles on the default.
        multiprocessing.set_start_method(method, force=True)


def _add_filter(entry: Any) -> None:
    filters: Any = warnings.filters
    filters[:] = [entry, *(other for other in filters if other != entry)]
