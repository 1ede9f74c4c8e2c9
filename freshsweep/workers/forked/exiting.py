"""What Python does as it exits, for a process that leaves through `os._exit`."""

import atexit
import logging
import multiprocessing.util
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from freshsweep.system.open_files import flush_files

_THREAD_PATIENCE_S = 3.0


def disown_exit_handlers() -> None:
    """The import's handlers are the template's to run: they may delete what all workers use."""
    atexit._clear()
    finalize = weakref.finalize
    for finalizer in list(finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    finalize._registered_with_atexit = False  # type: ignore[attr-defined]


def exit_as_python_does() -> None:
    """For a whole program, whose threads and children may still be saving its work."""
    threading._shutdown()  # type: ignore[attr-defined]
    _kill_compile_workers()
    atexit._run_exitfuncs()
    multiprocessing.util._exit_function()  # type: ignore[attr-defined]
    logging.shutdown()
    flush_files()


def run_exit_handlers() -> None:
    """After a function. A thread that it has left is a leak, and may never end."""
    if len(threading.enumerate()) > 1:
        _without_hanging(_finish_threads)
        for thread in _unfinished_threads():
            print(f'freshsweep: The thread "{thread.name}" is cut off.', file=sys.__stderr__)
    _kill_compile_workers()
    atexit._run_exitfuncs()
    # multiprocessing's own handler is the template's. This part removes semaphores and folders.
    _without_hanging(multiprocessing.util._run_finalizers)  # type: ignore[attr-defined]
    logging.shutdown()
    flush_files()


def _kill_compile_workers() -> None:
    """Inductor's handler would wait seconds for a pool that is still importing torch."""
    for pool in getattr(sys.modules.get("torch._inductor.async_compile"), "_pool_set", ()):
        with suppress(AttributeError):
            pool.process.kill()


def _without_hanging(step: Callable[[], object]) -> None:
    if len(threading.enumerate()) == 1:  # There is no thread that it could wait for.
        step()
        return
    waiter = threading.Thread(target=step, daemon=True)
    waiter.start()
    waiter.join(_THREAD_PATIENCE_S)


def _finish_threads() -> None:
    for callback in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        callback()
    while threads := _unfinished_threads():  # One may start another.
        threads[0].join()


def _unfinished_threads() -> list[threading.Thread]:
    main = threading.main_thread()
    return [one for one in threading.enumerate() if not one.daemon and one is not main]
