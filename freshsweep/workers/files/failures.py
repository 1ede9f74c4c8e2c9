"""How an attempt ends whose folder cannot be copied or sent."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from freshsweep.system.file_trees import NEARLY_NOTHING, is_out_of_space
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.messages import Descent, Ended, Key


def copy_failure(key: Key, descent: Descent, error: Exception) -> Ended:
    what = "Its folder cannot be emptied"
    if descent.has_files:
        what = f"The files of trial {descent.parent} cannot be copied for it"
    return folder_failure(key, what, error)


def folder_failure(key: Key, what: str, error: Exception) -> Ended:
    if isinstance(error, OSError) and is_out_of_space(error):
        text = f"Trial {key[0]} cannot go on. {what}: {error.strerror}. Make room, and resume."
        return Ended(key, Result("error", failure=Failure("DiskFull", text)), is_blocked=True)
    return Ended(key, Result("error", failure=Failure("NoCheckpoint", f"{what}: {error}")))


def blamed_on_a_full_disk(ended: Ended, folder: Path, node: str) -> Ended:
    """The trial's own error need not name the cause, and the user has not chosen that disk."""
    with suppress(OSError):
        if ended.result.failure and shutil.disk_usage(folder).free < NEARLY_NOTHING:
            what = f"Its folder on {node} lies in {folder.parents[1]}, which TMPDIR chooses"
            return folder_failure(ended.key, what, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    return ended
