"""A full disk, and the key that would have spared it."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from freshsweep.errors import Halted, Refused
from freshsweep.model.record import TrialRecord
from freshsweep.model.units import format_bytes
from freshsweep.orchestrator.run import Run
from freshsweep.system.file_trees import NEARLY_NOTHING

_ADVICE = "The key keep limits how many trials keep their files, as in keep=3."
_SAYS_FULL = re.compile(
    r"No space left|quota exceeded|disk (is|may be) full|disk I/O error"
    r"|PytorchStreamWriter failed writing"
)


def say_if_full(run: Run, record: TrialRecord) -> None:
    """A trial's error need not name the cause, and its half-written file may be gone."""
    if record.state != "FAIL":
        return
    with suppress(OSError):
        free = shutil.disk_usage(run.folder).free
        if free < NEARLY_NOTHING or _SAYS_FULL.search(record.error or ""):
            run.warn_once(
                f"Trial {record.number} seems to have failed for a full disk or quota. The disk of"
                f" {run.folder} has {format_bytes(free)} free. {_ADVICE}",
                topic="full disk",
            )


@contextmanager
def advising_keep() -> Iterator[None]:
    """Around a whole run, whichever of its writes is the first to be refused."""
    try:
        yield
    except (Halted, Refused) as error:
        if _SAYS_FULL.search(text := str(error)):
            error.args = (f"{text.removesuffix('.')}. {_ADVICE}",)
        raise
