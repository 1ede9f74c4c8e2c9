"""Carries out the driver's transfers, each attempt's in turn on a thread of its own."""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from freshsweep.orchestrator.transfer.away_folder import AwayFolder, NotWhole, Throughput
from freshsweep.wire.calls import Rest
from freshsweep.wire.messages import Call, Down, Key, Note, Reply
from freshsweep.wire.transfers import (
    Abandon,
    BringCheckpoint,
    BringHome,
    SendOut,
    Transfer,
    Transferred,
)
from freshsweep.workers.files.failures import copy_failure, folder_failure
from freshsweep.workers.files.trial_folders import TrialFolders

_NEVER_WHOLE_S = 60.0


@dataclass
class _Carried:
    folder: AwayFolder
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    failing_since: float | None = None
    """Of its checkpoints."""


class Carrier:
    def __init__(
        self, sweep_folder: Path, tell: Callable[[Transferred | Reply | Note], None]
    ) -> None:
        self._sweep_folder, self._tell = sweep_folder, tell
        self._attempts: dict[Key, _Carried] = {}
        self._speeds: dict[int, Throughput] = defaultdict(Throughput)

    def take(self, order: Transfer, nodes: Mapping[int, TrialFolders]) -> None:
        """`nodes` are those of the living supervisors."""
        if isinstance(order, SendOut):
            if not nodes.keys() >= set(order.supervisors):
                self._tell(Transferred(order.key, Down("It or its node has died.")))
                return
            parts, speed = [nodes[n] for n in order.supervisors], self._speeds[order.supervisors[0]]
            folder = AwayFolder(self._sweep_folder, order.key, parts, speed)
            self._attempts[order.key] = _Carried(folder)
        if (carried := self._attempts.get(order.key)) is None:
            return
        match order:
            case SendOut():
                carried.thread.submit(lambda: self._tell(_send_out(carried.folder, order)))
            case BringCheckpoint():
                carried.thread.submit(self._bring_checkpoint, carried, order.call)
            case BringHome():
                carried.thread.submit(lambda: self._tell(_bring_home(carried.folder, order)))
            case Abandon():
                del self._attempts[order.key]
                carried.folder.abandon()
                carried.thread.submit(carried.folder.drop)
                carried.thread.shutdown(wait=False)

    def _bring_checkpoint(self, carried: _Carried, call: Call) -> None:
        rest: Rest = pickle.loads(call.payload)
        is_held, began = True, time.monotonic()

        def release(needed_s: float = 0.0) -> None:
            nonlocal is_held
            if is_held:
                is_held = False
                self._tell(call.reply(pickle.dumps((needed_s, None))))

        try:
            release(carried.folder.bring_checkpoint(rest.allowed_s, release))
            carried.failing_since = None
        except Exception as error:
            release(2 * (time.monotonic() - began))
            carried.failing_since = since = carried.failing_since or time.monotonic()
            if time.monotonic() > since + _NEVER_WHOLE_S:
                self._tell(Note(_no_checkpoint(call.key[0], error), topic="no checkpoint"))


def _send_out(folder: AwayFolder, order: SendOut) -> Transferred:
    if descent := order.descent:
        try:
            folder.start_from(descent.source)
        except Exception as error:
            return Transferred(order.key, copy_failure(order.key, descent, error))
    try:
        folder.send_out()
    except Exception as error:
        return _failed(order.key, "Its folder cannot be sent to TMPDIR on its node", error)
    return Transferred(order.key)


def _bring_home(folder: AwayFolder, order: BringHome) -> Transferred:
    try:
        remark = folder.bring_last(order)
    except Exception as error:
        return _failed(order.key, "Its folder cannot be brought home from its node", error)
    return Transferred(order.key, remark=remark)


def _failed(key: Key, what: str, error: Exception) -> Transferred:
    if isinstance(error, ConnectionError):
        return Transferred(key, Down(f"{what}. {error}"))
    return Transferred(key, folder_failure(key, what, error))


def _no_checkpoint(number: int, error: Exception) -> str:
    why = str(error)
    if isinstance(error, NotWhole):
        why = "it goes on writing files. Finish each save before the report"
    if isinstance(error, NotWhole) and error.args:
        why = f"{error} is open for writing. Close it before the report, or open it to append"
    return (
        f"The folder of trial {number} does not come home at its reports, so a lost node would cost"
        f" its progress: {why}."
    )
