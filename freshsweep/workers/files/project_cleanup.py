"""Removing a node's copy of the project after its supervisor has been killed.

A keeper does that too, but there is none before the template has started or after it has died.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import IO

from freshsweep.system import node_store

# In the background, since Ray kills an actor's children with it.
_AT_THE_END_OF_INPUT = 'exec 3<&0; (read _ <&3; exec "$@") &'
_REMOVE = "import os, runpy, sys; runpy.run_path(sys.argv[1])['remove_unheld'](os.environ)"


def remove_stores_later(env: Mapping[str, str]) -> IO[bytes]:
    """Those that nobody holds once the result is closed, or this process has died."""
    reading, writing = os.pipe()
    with open(reading, "rb") as waited_for:
        remove = [sys.executable, "-I", "-S", "-c", _REMOVE, node_store.__file__]
        subprocess.run(
            ["/bin/sh", "-c", _AT_THE_END_OF_INPUT, "sh", *remove],
            env=env,
            stdin=waited_for,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return open(writing, "wb")
