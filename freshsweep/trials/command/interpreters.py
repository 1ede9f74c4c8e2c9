"""Which interpreter runs a command's Python program, such as torchrun, accelerate or deepspeed.

Such a program names the interpreter that installed it, and starts the user's script with that one.
Where a venv is laid over a base, the base's torchrun would not see the venv's packages.
"""

import os
import re
import shutil
import sys
from pathlib import Path

_KNOWN = ("torchrun", "accelerate", "deepspeed", "fabric", "horovodrun")
# pip writes the second form for a path that is long, or has a space.
_FIRST_LINES = re.compile(
    rb"""#!\s*(/\S+python\S*)[ \t]*\n|#!/bin/sh\n'''exec' ["']?(/.+?)["']? "\$0" """
)


def own_launcher(name: str) -> Path | None:
    """The program's file, if it came with packages that this interpreter sees.

    A program that is named by its path, or that PATH finds in another environment, is the user's
    choice.
    """
    if os.sep in name:
        return None
    files = [folder / name for folder in _program_folders()]
    ours = [file.resolve() for file in files if _is_for_this_python(file)]
    found = shutil.which(name)
    return ours[0] if ours and (found is None or Path(found).resolve() in ours) else None


def launcher_warnings(name: str) -> list[str]:
    """For a launcher that PATH finds in another environment, which may be an oversight."""
    found = shutil.which(name) if name in _KNOWN and not own_launcher(name) else None
    python = _interpreter_of(Path(found)) if found else None
    if python is None or python.parent == Path(sys.executable).parent:
        return []
    return [
        f"{name} is {found}, which runs {python} and not the sweep's {sys.executable}, so the"
        " trials may see other packages. Activate the sweep's environment, or, if that is meant,"
        f" write {found} in the command."
    ]


def _program_folders() -> list[Path]:
    """PREFIX/bin for each PREFIX/lib/python3.X/site-packages, in the order of imports."""
    sites = (Path(one) for one in sys.path if one.endswith(("site-packages", "dist-packages")))
    return [site.parent.parent.parent / "bin" for site in sites]


def _interpreter_of(file: Path) -> Path | None:
    try:
        with file.open("rb") as program:
            match = _FIRST_LINES.match(program.read(4096))
    except (OSError, ValueError):
        return None
    return Path(os.fsdecode(match[1] or match[2])) if match else None


def _is_for_this_python(file: Path) -> bool:
    """A folder such as ~/.local/bin also holds programs of other versions, and of other venvs."""
    if (python := _interpreter_of(file)) is None:
        return False
    own = [Path(sys.executable), Path(vars(sys)["_base_executable"])]
    folders = [*_program_folders(), *(one.parent for one in own)]
    is_same_binary = python.resolve() in map(Path.resolve, own)
    return is_same_binary and python.parent.resolve() in map(Path.resolve, folders)
