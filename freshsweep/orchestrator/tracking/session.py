"""A run's dealings with its trackers.

Each has a sender of its own. A tracker itself says which trials it has, so nothing is lost or
repeated when a driver dies.
"""

import hashlib
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from freshsweep.config import Settings
from freshsweep.errors import Refused
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Observer, Progress, Sweep
from freshsweep.orchestrator.pool.environment import TrialEnvironment
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.tracking.deliveries import Assignment, TrackedTrial
from freshsweep.orchestrator.tracking.last_round import Allowance, wait_for
from freshsweep.orchestrator.tracking.outbox import Outbox
from freshsweep.orchestrator.tracking.run_contents import tracked
from freshsweep.orchestrator.tracking.sender_line import SenderLine
from freshsweep.passwords import redact
from freshsweep.storage.format import study_header

TITLES = {"mlflow": "MLflow", "wandb": "W&B", "tensorboard": "TensorBoard"}
AT_THE_END = Allowance(idle_s=8.0, total_s=60.0)
AFTER_A_SIGNAL = Allowance(idle_s=2.0, total_s=2.0)
WITH_NOTHING_TO_RUN = Allowance(idle_s=20.0, total_s=float("inf"), is_for_each_trial=True)
_LONGEST_CAUSE = 500


@contextmanager
def tracking(run: Run, settings: Settings) -> Iterator[None]:
    if not settings.track:
        yield
        return
    for tracker in settings.track:
        _check_library(tracker)
    before = run.observer
    with ExitStack() as cleanup:
        run.observer = trackers = Trackers(run, settings, cleanup)
        cleanup.callback(setattr, run, "observer", before)
        try:
            yield
        except Exception:
            trackers.conclude(AT_THE_END, run.inbox.raise_if_signalled)
            raise
        except BaseException:
            trackers.conclude(AFTER_A_SIGNAL, lambda: None)  # A second one raises by itself.
            raise
        allowance = AT_THE_END if trackers.has_seen_a_trial else WITH_NOTHING_TO_RUN
        trackers.conclude(allowance, run.inbox.raise_if_signalled)


def _check_library(name: str) -> None:
    """Without importing it. A folder of its results, such as ./wandb, has no origin."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise Refused(f"track: {TITLES[name]} is not installed; run: pip install {name}")


class Trackers(Observer):
    """It stands before the run's own observer, which hears all that it does."""

    def __init__(self, run: Run, settings: Settings, cleanup: ExitStack) -> None:
        self._run, self._settings, self._cleanup = run, settings, cleanup
        self._next = run.observer
        self._outboxes: dict[str, Outbox] = {}
        self.has_seen_a_trial = False

    def note(self, text: str) -> None:
        self._next.note(text)

    def remark(self, text: str) -> None:
        self._next.remark(text)

    def hint(self, text: str) -> None:
        self._next.hint(text)

    def begin(self, sweep: Sweep) -> None:
        self._next.begin(sweep)
        header, settings = study_header(self._run.study), self._settings
        key = hashlib.sha256(repr((header and header.id, sweep.name)).encode()).hexdigest()[:16]
        variables = TrialEnvironment.of_driver(settings, None, local=True).on_node({})
        places = self._run.folder.absolute(), settings.working_folder
        for tracker in settings.track:
            assignment = Assignment(tracker, redact(sweep.name), key, *places)
            start = partial(SenderLine, assignment, variables)
            outbox = Outbox(start, self._pack, partial(self._complain, tracker))
            self._outboxes[tracker] = outbox
            self._cleanup.callback(outbox.close)
            outbox.warm_up()
        self._add_all_finished()

    def tick(self, progress: Progress) -> None:
        self._next.tick(progress)
        for outbox in self._outboxes.values():
            outbox.advance()

    def finished(self, record: TrialRecord) -> None:
        self._next.finished(record)
        self.has_seen_a_trial = True
        for outbox in self._outboxes.values():
            outbox.add(record.number)
            outbox.advance()

    def conclude(self, allowance: Allowance, raise_if_signalled: Callable[[], None]) -> None:
        self._add_all_finished()
        try:
            wait_for(self._outboxes, allowance, raise_if_signalled, self._waiting)
        finally:
            for tracker, outbox in self._outboxes.items():
                if outbox.missing:
                    self._run.remark(_shortfall(tracker, len(outbox.missing)))

    def _add_all_finished(self) -> None:
        """Those of earlier runs, and those that another program or a callback has finished."""
        for trial in self._run.mirror.trials:
            if trial.state.is_finished():
                for outbox in self._outboxes.values():
                    outbox.add(trial.number)

    def _pack(self, number: int) -> TrackedTrial:
        study = self._run.study
        return tracked(self._run.mirror.trials[number], study.study_name, study.metric_names)

    def _waiting(self, tracker: str) -> None:
        self._run.note(f"Sending the remaining trials to {TITLES[tracker]}.")

    def _complain(self, tracker: str, cause: str) -> None:
        cause = redact(cause).strip().partition("\n")[0][:_LONGEST_CAUSE].rstrip(".")
        self._run.warn_once(
            f"{TITLES[tracker]} is not taking trials. {cause}. The sweep goes on, and sends them"
            " when it can.",
            topic=f"track {tracker}",
        )


def _shortfall(tracker: str, count: int) -> str:
    return (
        f"{TITLES[tracker]} may lack {count:,} trial(s). The next run of this sweep sends them,"
        " also if it has no trial left to run."
    )
