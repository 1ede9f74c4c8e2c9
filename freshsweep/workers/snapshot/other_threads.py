"""Whose the caller's other threads are. A fork has none of them, and may wait for one for ever."""

import os
import sys
import threading
from pathlib import Path

from freshsweep.audit.names import code_name
from freshsweep.system import processes, procfs

# These serve the caller alone, or their library starts new ones in a fork.
_DISPENSABLE_MODULES = (
    *("ipykernel", "IPython", "zmq", "google.colab", "debugpy", "pydevd", "_pydev"),
    *("tqdm", "loguru", "wandb", "sentry_sdk", "mlflow.telemetry", "pytest_timeout"),
    *("multiprocessing.queues", "joblib.externals.loky", "loky"),
)
_DISPENSABLE_LIBRARIES = (
    *("libarrow", "libzmq", "libtorch_cpu", "libopenblas", "libscipy_openblas", "interpreter."),
    "libcuda.",  # NVML starts one. A driver that has been started is an obstacle of its own.
)
_RUNTIMES = ("libc.", "libc-", "libpthread", "libstdc++", "libgcc", "ld-", "[")


def needed_thread() -> str | None:
    """The first that a trial might rely on, as in 'a thread of polars'."""
    if threading.current_thread() is not threading.main_thread():
        return "optimize outside its main thread"
    lost = processes.threads_lost_in_a_fork() - {threading.get_native_id()}
    for thread in threading.enumerate():
        if thread.native_id in lost and type(thread).__name__ != "_DummyThread":
            lost.remove(thread.native_id)
            if not code_name(_work_of(thread)).startswith(_DISPENSABLE_MODULES):
                return f'a thread ("{thread.name}")'
    names = procfs.threads()
    for task in lost & names.keys():
        library = _library_of(task)
        if not (_is_dispensable(library.name) or names[task].startswith("ZMQbg")):
            return f"a thread of {_package_of(library) or repr(names[task])}"
    return None


def _work_of(thread: threading.Thread) -> object:
    attributes = vars(thread)
    return attributes.get("_target") or attributes.get("function") or thread


def _library_of(task: int) -> Path:
    files = map(Path, procfs.files_on_stack(task))
    return next((file for file in files if not file.name.startswith(_RUNTIMES)), Path())


def _is_dispensable(library: str) -> bool:
    if library.startswith("tokenizers"):  # In a fork it does without, unless told not to.
        return os.environ.get("TOKENIZERS_PARALLELISM", "0").lower() in ("0", "false", "off", "no")
    return library.startswith(_DISPENSABLE_LIBRARIES)


def _package_of(library: Path) -> str:
    folders = [folder for folder in sys.path if folder and library.is_relative_to(folder)]
    return library.relative_to(max(folders, key=len)).parts[0] if folders else library.name
