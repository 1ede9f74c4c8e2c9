"""`keep`: removing the files of trials that better ones have overtaken."""

import threading
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from freshsweep.model.record import TrialRecord
from freshsweep.model.standings import best_trials, ranked
from freshsweep.model.sweep import TrialOutline
from freshsweep.model.units import format_bytes
from freshsweep.orchestrator.run import Run
from freshsweep.storage import lookup
from freshsweep.storage.format import trial_entry
from freshsweep.storage.trial_sources import outline_of
from freshsweep.system.trial_files import TrialFiles

_SIGNAL_CHECK_S = 0.1


class Cleanup:
    """It decides in the driver's loop, and removes on a thread, since that can take long."""

    def __init__(self, run: Run, keep: int, needed: Callable[[], Container[int]]) -> None:
        """`needed` gives the trials that a population cannot do without."""
        self._run, self._keep, self._needed = run, keep, needed
        self._directions = lookup.directions_of(run.study)
        self._unfinished: list[int] = []
        self._seen = 0
        self._holders: dict[int, TrialOutline] = {}
        """The finished trials whose files have not been given up."""
        self._remover = ThreadPoolExecutor(1, "freshsweep-keep")
        self._removals: dict[int, Future[None]] = {}
        self._is_stopping = threading.Event()
        self._freed: dict[int, int] = {}
        self._spared = 0

    def review(self, _latest: TrialRecord | None = None) -> None:
        """As one of a goal's `followers`. It reads all that has finished from the study itself."""
        self._run.mirror.flush()  # What is decided here must rest on the database alone.
        self._take_finished()
        overtaken, needed = self._overtaken(), self._needed()
        self._spared = sum(number in needed for number in overtaken)
        for number in (number for number in overtaken if number not in needed):
            del self._holders[number]
            self._remove(number)
        self._collect()

    def finish(self) -> None:
        """Wait for all that has been decided."""
        while wait(self._removals.values(), _SIGNAL_CHECK_S).not_done:
            self._run.inbox.raise_if_signalled()
        self._collect()

    def close(self) -> None:
        """What is not done by now is left to the next run."""
        self._is_stopping.set()
        self._remover.shutdown()
        self._collect()
        if self._freed:
            text = f"keep freed {format_bytes(sum(self._freed.values()))}"
            text += f", the files of {len(self._freed):,} trial(s)."
            if self._spared:
                text += f" Beside the best, the population needs those of {self._spared:,}."
            self._run.remark(text)

    def _take_finished(self) -> None:
        trials = self._run.mirror.trials
        unseen, self._seen = [*self._unfinished, *range(self._seen, len(trials))], len(trials)
        self._unfinished = [n for n in unseen if not trials[n].state.is_finished()]
        for trial in (trials[n] for n in unseen if trials[n].state.is_finished()):
            files = TrialFiles(self._run.folder, trial.number)
            # A result from elsewhere has no files here to stand in for those that it would cost.
            if (entry := trial_entry(trial)) and entry.history and files.is_here():
                self._holders[trial.number] = outline_of(trial)
                if files.is_half_removed():
                    self._remove(trial.number)

    def _overtaken(self) -> list[int]:
        """Even a failed trial keeps its files until enough better results are there."""
        directions, holders = self._directions, self._holders.values()
        if len(directions) > 1:
            best, enough = best_trials(holders, directions), 1
        else:
            best, enough = ranked(holders, directions)[: self._keep], self._keep
        kept = {one.number for one in best}
        return sorted(self._holders.keys() - kept) if len(kept) >= enough else []

    def _remove(self, number: int) -> None:
        def remove() -> None:
            steps = TrialFiles(self._run.folder, number).removing()
            while not self._is_stopping.is_set() and (size := next(steps, None)) is not None:
                self._freed[number] = self._freed.get(number, 0) + size

        if number not in self._removals:
            self._removals[number] = self._remover.submit(remove)

    def _collect(self) -> None:
        for number in [number for number, removal in self._removals.items() if removal.done()]:
            if error := self._removals.pop(number).exception():
                text = f"keep cannot remove all the files of trial {number}: {error}"
                self._run.log.write(text)
                self._run.warn_once(text, topic="keep")
            elif number in self._freed:
                self._run.log.write(f"Trial {number} has lost its files to keep")


@contextmanager
def cleaning(run: Run, keep: int, needed: Callable[[], Container[int]]) -> Iterator[Cleanup]:
    """It begins with the trials of earlier runs, so that a full disk has room again."""
    cleanup = Cleanup(run, keep, needed)
    try:
        cleanup.review()
        cleanup.finish()
        yield cleanup
        cleanup.review()
        cleanup.finish()
    finally:
        cleanup.close()
