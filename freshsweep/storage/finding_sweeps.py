"""The sweeps below a folder, and the room that each takes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from freshsweep.model.paths import SweepPaths

_BLOCK_BYTES = 512


def sweeps_below(top: Path) -> Iterator[Path]:
    """Hidden folders, environments, links and the trials' own folders are not searched."""
    for place, folders, files in os.walk(top):
        paths = SweepPaths(Path(place))
        if is_sweep := paths.pointer.name in files:
            yield paths.root
        skipped = {
            "node_modules",
            "site-packages",
            *[paths.trials.name, paths.confirmations.name] * is_sweep,
        }
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in skipped)


def bytes_on_disk(folder: Path) -> int:
    """As `du` counts them."""
    blocks: dict[int, int] = {}
    for place, _, files in os.walk(folder):
        for name in files:
            with suppress(OSError):  # A running trial has removed it.
                status = os.lstat(os.path.join(place, name))
                blocks[status.st_ino] = status.st_blocks
    return sum(blocks.values()) * _BLOCK_BYTES
