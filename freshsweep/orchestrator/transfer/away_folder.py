"""The folder of one attempt that runs away from it: its way out, and its versions' way home."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from freshsweep.orchestrator.transfer import differences
from freshsweep.orchestrator.transfer.differences import Difference
from freshsweep.system.folder_entries import Entries, entries_of, looks_like_a_stream
from freshsweep.system.trial_files import LOG_NAME, TrialFiles
from freshsweep.wire.messages import Key
from freshsweep.wire.transfers import BringHome
from freshsweep.workers.files import spans
from freshsweep.workers.files.spans import FileSpan
from freshsweep.workers.files.staging import FolderChanges, Staging
from freshsweep.workers.files.trial_folders import FolderLook, TrialFolders

_BATCHES_AT_ONCE = 3
_A_FILE_S = 0.0002
_LOOK_AGAIN_S = 0.02
_LONGEST_WAIT_S = 10.0
_OPEN_AS_A_LOG_S = 5.0
_FIRST_REPORT_S = 0.5
"""A rank that has not reported this long after rank 0 is taken not to report at all."""


class GivenUp(Exception):
    pass


class NotWhole(Exception):
    """The trial was writing. The argument names a file that it had open, if it had one."""


@dataclass
class Throughput:
    """From one node, as last seen."""

    bytes_a_second: float = 100e6


class AwayFolder:
    """One thread at a time works on it. Any may call `abandon`."""

    def __init__(
        self, sweep_folder: Path, key: Key, parts: Sequence[TrialFolders], speed: Throughput
    ) -> None:
        self._sweep_folder, self._key, self._parts, self._speed = sweep_folder, key, parts, speed
        self._files = TrialFiles(sweep_folder, key[0])
        self._agreed: list[Entries] = [{} for _ in parts]
        """Each part's entries when they were last the same as at home."""
        self._streams: set[str] = set()
        self._open_since: dict[str, float] = {}
        self._first_look: float | None = None
        self._changing_home = threading.Lock()
        self._is_abandoned = False

    def abandon(self) -> None:
        """Once this returns, the folder at home is the next attempt's."""
        self._is_abandoned = True
        with self._changing_home:
            pass

    def start_from(self, parent: int | None) -> None:
        source = None if parent is None else TrialFiles(self._sweep_folder, parent)
        with self._changing_home:
            self._go_on()
            for _ in self._files.starting_from(source):
                self._go_on()

    def send_out(self) -> None:
        for index, part in enumerate(self._parts):
            part.claim(self._key, may_wait=not index or self._key[1] > 1)
        entries = entries_of(self._files.folder)
        entries.pop(LOG_NAME, None)
        if not entries:
            return

        def send(part: TrialFolders, batch: list[FileSpan]) -> None:
            part.write(self._key, spans.read(self._files.folder, batch))

        self._copy(send, product(self._parts, spans.batches(entries, entries)))
        self._agreed = [part.commit(self._key, entries) for part in self._parts]

    def bring_checkpoint(self, allowed_s: float, release: Callable[[], None]) -> float:
        """Gives 0, or else the time that it would need. `release` lets the trial go on."""
        began = time.monotonic()
        looks = self._looks_at_rest(began + min(allowed_s, _LONGEST_WAIT_S))
        self._streams = self._streams.union(*(look.streams for look in looks))
        found = differences.difference(self._agreed, [look.entries for look in looks])
        size, count = found.changes.size, len(found.changes.entries)
        if (needed_s := size / self._speed.bytes_a_second + count * _A_FILE_S) > allowed_s:
            return needed_s
        if count or found.changes.removed:
            with self._fetched(found) as staging:
                if list(map(self._settled, looks)) != list(map(self._settled, self._looks())):
                    raise NotWhole
                release()
                self._commit(staging, found.changes)
            self._agreed = [look.entries for look in looks]
        return 0.0

    def bring_last(self, order: BringHome) -> str:
        """Gives a remark if the folder keeps files that the attempt may have left half written."""
        looks = self._looks()
        found = differences.difference(self._agreed, [look.entries for look in looks])
        self._streams |= set(filter(looks_like_a_stream, found.changes.entries))
        changes, remark = found.changes, ""
        is_torn = order.has_failed and differences.has_shrunk(self._agreed, found, self._streams)
        if (is_torn or order.is_doubted) and not all(look.is_as_reported for look in looks):
            found, changes, remark = self._sparing(found, may_run_again=order.runs_again)
        if changes.entries or changes.removed:
            with self._fetched(found) as staging:
                self._commit(staging, changes)
        return remark

    def drop(self) -> None:
        for part in self._parts:
            part.drop(self._key)

    def _sparing(
        self, found: Difference, may_run_again: bool
    ) -> tuple[Difference, FolderChanges, str]:
        at_home = {n for agreed in self._agreed for n, e in agreed.items() if e.kind != "folder"}
        doubted = found.changes.entries.keys() - self._streams
        if may_run_again:
            found = found._replace(changes=differences.only(found.changes, self._streams))
            changes, fate = found.changes, "its later changes are dropped"
        else:
            changes = differences.set_beside(found.changes, doubted := doubted & at_home)
            fate = f"their later versions end in {differences.UNFINISHED}"
        remark = f"It may have been writing, so its folder keeps the last whole files, and {fate}."
        return found, changes, remark if doubted else ""

    def _looks(self) -> list[FolderLook]:
        self._go_on()
        return [part.look(self._key) for part in self._parts]

    def _looks_at_rest(self, deadline: float) -> list[FolderLook]:
        """Once no file is being written, and the other ranks have reached rank 0's report."""
        self._first_look = self._first_look or time.monotonic()
        while True:
            looks, now = self._looks(), time.monotonic()
            reports = [count for look in looks for count in look.reports]
            is_early = now < self._first_look + _FIRST_REPORT_S
            is_lagging = any(count < reports[0] for count in reports if count or is_early)
            unfinished = self._unfinished(looks, now)
            if not (unfinished or is_lagging):
                return looks
            if now > deadline and (unfinished or not is_early):
                raise NotWhole(*sorted(unfinished)[:1])
            time.sleep(_LOOK_AGAIN_S)

    def _unfinished(self, looks: Sequence[FolderLook], now: float) -> set[str]:
        """A text file that stays open is a log, whatever its name."""
        names = {name for look in looks for name in look.unfinished}
        self._open_since = {name: self._open_since.get(name, now) for name in names}
        for name, since in self._open_since.items():
            if name.endswith(".txt") and now > since + _OPEN_AS_A_LOG_S:
                self._streams.add(name)
        return names - self._streams

    def _settled(self, look: FolderLook) -> tuple[Entries, set[str]]:
        return {n: e for n, e in look.entries.items() if n not in self._streams}, look.unfinished

    @contextmanager
    def _fetched(self, found: Difference) -> Iterator[Staging]:
        batches = [
            (part, batch)
            for index, part in enumerate(self._parts)
            for batch in spans.batches(found.changes.entries, found.names_from(index))
        ]
        staging, began = Staging(self._files.folder), time.monotonic()
        try:
            self._copy(lambda part, batch: staging.write(part.read(self._key, batch)), batches)
            if found.changes.size >= spans.BATCH_BYTES:
                self._speed.bytes_a_second = found.changes.size / (time.monotonic() - began)
            yield staging
        finally:
            staging.discard()

    def _copy(
        self,
        copy: Callable[[TrialFolders, list[FileSpan]], None],
        batches: Iterable[tuple[TrialFolders, list[FileSpan]]],
    ) -> None:
        """A few at once, so that neither a disk nor the network waits for the other."""

        def step(job: tuple[TrialFolders, list[FileSpan]]) -> None:
            self._go_on()
            copy(*job)

        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as threads:
            list(threads.map(step, batches))

    def _commit(self, staging: Staging, changes: FolderChanges) -> None:
        staging.seal(changes, is_at_home=True)
        with self._changing_home:
            self._go_on()
            staging.commit()

    def _go_on(self) -> None:
        if self._is_abandoned:
            raise GivenUp
