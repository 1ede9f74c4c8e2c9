"""`freshsweep logs`: a trial's output, byte for byte."""

import sys
import time
from contextlib import suppress

from freshsweep.errors import Refused
from freshsweep.storage.lookup import StoredSweep
from freshsweep.system.trial_files import LogReader, TrialFiles
from freshsweep.views import digest

_READ_S = 0.1
_READS_A_LOOK = 10


def print_log(stored: StoredSweep, name: str, *, follow: bool) -> None:
    facts = stored.facts()
    record = digest.pick(stored.trials, facts.directions, name)
    log = TrialFiles(stored.folder, record.number).log
    reader, is_over = LogReader(log), digest.is_finished(record)
    if not log.exists() and (is_over or not follow):
        why = f"{log} is not on this machine" if record.history else "freshsweep has not started it"
        raise Refused(f"Trial {record.number} has no log: {why}.")
    while follow and not is_over:
        if not stored.facts().driver_alive:
            print(
                f"No driver is running, and trial {record.number} is unfinished.", file=sys.stderr
            )
            break
        for _ in range(_READS_A_LOOK):
            _copy(reader)
            time.sleep(_READ_S)
        now = stored.trials.record(record.number)
        is_over = now is None or digest.is_finished(now)
    _copy(reader)


def _copy(reader: LogReader) -> None:
    with suppress(FileNotFoundError):  # The trial has yet to start.
        sys.stdout.buffer.write(reader.read_new())
        sys.stdout.flush()
