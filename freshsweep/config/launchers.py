"""A command that starts its own ranks with torchrun, on several nodes."""

import re
from collections.abc import Sequence

from freshsweep.config.mistakes import Mistake

_TORCHRUN = re.compile(
    r"\b(?:torchrun|torch\.distributed\.(?:run|launch))(?![\w./-])(.*?)(?:\s-m\s|\.(?:py|sh)\b|$)",
    re.DOTALL,
)
_NODE_COUNT = re.compile(r"--nnodes[= ](\d+)(?!\S)")
_ONE_NODE = re.compile(
    r"--standalone\b|--node[-_]rank[= ]\d+|--rdzv[-_]endpoint[= ](localhost|127\.0\.0\.1)\S*"
)


def torchrun_options(command: Sequence[str]) -> str | None:
    """What stands between torchrun and its script, also inside `sh -c`. None without torchrun."""
    found = _TORCHRUN.search(" ".join(command))
    return found[1] if found else None


def check_torchrun(command: Sequence[str], nodes: int) -> None:
    """Its options would override the variables through which it finds the other nodes."""
    options = torchrun_options(command) or ""
    count = _NODE_COUNT.search(options)
    if found := _ONE_NODE.search(options) or (count and int(count[1]) != nodes and count):
        raise Mistake(
            f"{found[0]} would keep torchrun from joining the trial's {nodes} nodes; remove it,"
            " since freshsweep tells torchrun where they are",
            "command",
        )
