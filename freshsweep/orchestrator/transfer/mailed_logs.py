"""The logs that the driver writes: of attempts whose output comes by mail."""

from contextlib import suppress
from pathlib import Path

from freshsweep.model.paths import SweepPaths
from freshsweep.system.trial_files import AttemptLog, TrialFiles
from freshsweep.wire.messages import Key, Output


class MailedLogs:
    def __init__(self, sweep_folder: Path) -> None:
        self._folder = sweep_folder
        self._open: dict[Key, AttemptLog] = {}

    def begin(self, key: Key) -> None:
        self._open[key] = TrialFiles(self._folder, key[0]).open_log(key[1])

    def take(self, output: Output) -> None:
        """What comes after an attempt's end is dropped."""
        if output.key is None:
            with suppress(OSError), SweepPaths(self._folder).import_log.open("ab") as file:
                file.write(output.data)
        elif log := self._open.get(output.key):
            log.leave_out(output.left_out)
            log.write(output.data)
            log.save_tail()

    def end(self, key: Key) -> None:
        if log := self._open.pop(key, None):
            log.close()

    def close(self) -> None:
        for key in list(self._open):
            self.end(key)
