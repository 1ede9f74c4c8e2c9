"""Giving a population's trial its parent's files, while the supervisor's loop goes on.

It is done anew for every attempt. One that found the last attempt's checkpoint would train the
same segment twice.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.messages import Descent, Ended, Key, Stop, Task
from freshsweep.workers.files.failures import copy_failure


@dataclass
class _FolderCopy:
    task: Task
    end: Ended | None = None
    """Set if the attempt is not to start."""
    is_over: bool = False


class FolderCopies:
    def __init__(self, sweep_folder: Path, wake: Callable[[], None]) -> None:
        self._folder, self._wake = sweep_folder, wake
        self._copies: dict[Key, _FolderCopy] = {}
        self._is_closed = False

    def begin(self, task: Task, descent: Descent) -> None:
        copy = self._copies[task.key] = _FolderCopy(task)
        threading.Thread(target=self._work, args=(copy, descent), daemon=True).start()

    def stop(self, order: Stop) -> None:
        if copy := self._copies.get(order.key):
            copy.end = Ended(order.key, order.result)

    def take_finished(self) -> Iterator[Task | Ended]:
        for key in [key for key, copy in self._copies.items() if copy.is_over]:
            copy = self._copies.pop(key)
            yield copy.end or copy.task

    def close(self) -> None:
        self._is_closed = True

    def _work(self, copy: _FolderCopy, descent: Descent) -> None:
        files = TrialFiles(self._folder, copy.task.key[0])
        parent = None if descent.source is None else TrialFiles(self._folder, descent.source)
        try:
            for _ in files.starting_from(parent):
                if copy.end or self._is_closed:
                    break
        except Exception as error:  # Whatever it is, the trial must not start on half a copy.
            copy.end = copy.end or copy_failure(copy.task.key, descent, error)
        finally:
            copy.is_over = True
            self._wake()
