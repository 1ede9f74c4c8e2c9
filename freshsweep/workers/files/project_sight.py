"""Telling whether two machines have the same at one path, where no witness file can."""

import hashlib
import itertools
import os
from contextlib import suppress

WITNESS = ".freshsweep-witness-"
"""How the name begins of a file that the driver makes for a moment, for a node to look for."""
_MOST_ENTRIES = 1000
_FIRST_BYTES = 1 << 16


def fingerprint(path: str) -> str | None:
    """Of the names, sizes and first bytes of the nearest files. None if there is no such path."""
    if not os.path.exists(path):
        return None
    digest, paths = hashlib.sha256(), [path]
    for one in itertools.islice(paths, _MOST_ENTRIES):
        digest.update(os.fsencode(one) + b"\0")
        with suppress(OSError):
            if os.path.isfile(one):
                with open(one, "rb") as file:
                    digest.update(b"%d\0" % os.path.getsize(one) + file.read(_FIRST_BYTES))
            elif len(paths) < _MOST_ENTRIES and (one == path or not os.path.islink(one)):
                names = sorted(filter(_counts, os.listdir(one)))
                paths += (os.path.join(one, name) for name in names[:_MOST_ENTRIES])
    return digest.hexdigest()


def _counts(name: str) -> bool:
    return not name.startswith(WITNESS) and name not in ("__pycache__", ".git")
