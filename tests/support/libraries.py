"""Installed libraries that a test writes itself."""

import textwrap

SLOW = "import time; time.sleep(0.15)\n"
"""Enough for a supervisor to learn what a trial has imported."""
THREAD = """\
import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()"""
_HEADER = "import os; LOADED_IN = os.getpid()\n"


def install(folder, **sources):
    """Gives the variables under which a worker finds them."""
    site = folder / "site-packages"
    site.mkdir(exist_ok=True)
    for name, source in sources.items():
        (site / f"{name}.py").write_text(_HEADER + textwrap.dedent(source))
    return {"PYTHONPATH": str(site)}


def is_preloaded(bench, name, before=""):
    """Whether a trial gets the library without running it."""
    code = f"{before}\nimport os, {name}; print({name}.LOADED_IN != os.getpid())"
    return bench.run(code).lines[-1] == "True"
