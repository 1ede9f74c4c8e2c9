"""A worker leaves through `os._exit`, and still does what Python does as it exits."""

PROGRAM = """
import atexit, os, threading, weakref
from concurrent.futures import ThreadPoolExecutor
from freshsweep.workers.forked import exiting

class Thing: ...

def say(word):
    os.write(1, f"{word}\\n".encode())

imported = Thing()
atexit.register(say, "template's handler")
weakref.finalize(imported, say, "template's finalizer")
if os.fork() == 0:
    exiting.disown_exit_handlers()
    own, pool, unflushed = Thing(), ThreadPoolExecutor(1), open("out.txt", "w")
    unflushed.write("kept")
    weakref.finalize(own, say, "worker's finalizer")
    atexit.register(say, "worker's handler")
    pool.submit(int).result()
    (idle,) = pool._threads
    threading.Thread(target=lambda: (idle.join(), say("thread"))).start()
    exiting.run_exit_handlers()
    os._exit(0)
os.wait()
exiting.run_exit_handlers()
os._exit(0)
"""


def test_each_process_runs_its_own_handlers_after_its_threads(cli):
    done = cli.python("-c", PROGRAM)
    assert done.stdout.splitlines() == [
        "thread",
        "worker's handler",
        "worker's finalizer",
        "template's finalizer",
        "template's handler",
    ], done.stderr
    assert (cli.folder / "out.txt").read_text() == "kept"
