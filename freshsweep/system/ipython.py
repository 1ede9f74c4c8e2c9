"""IPython's shell, in a notebook or a terminal."""

import sys
from typing import Any


def running_shell() -> Any:
    """None outside IPython, which is never imported for this."""
    module = sys.modules.get("IPython")
    return module and module.get_ipython()


def cell_numbers() -> dict[str, int]:
    """By the names of the cells' files, which do not exist."""
    return getattr(getattr(running_shell(), "compile", None), "_filename_map", {})
