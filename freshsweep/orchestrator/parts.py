"""The parts of an attempt: starting them in turn, stopping them, and seeing their files home."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from freshsweep.orchestrator.pool.interface import Pool
from freshsweep.orchestrator.state import ActiveTrial, Part
from freshsweep.orchestrator.transfer.mailed_logs import MailedLogs
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.folding import fold_parts
from freshsweep.wire.messages import Down, Ended, Meeting, Output, Stop, Task
from freshsweep.wire.plan import Command, Plan
from freshsweep.wire.transfers import Abandon, BringHome, SendOut, Transferred


class Parts:
    """An attempt is over when none of its parts is open."""

    def __init__(
        self, plan: Plan, pool: Pool, runs_again: Callable[[ActiveTrial, Ended, Part], bool]
    ) -> None:
        self._runs_again = runs_again
        self.logs = MailedLogs(plan.dir)
        self._pool, self._ranks_a_part = pool, plan.ranks or 1
        self._is_command = isinstance(plan.objective, Command)

    def start(self, trial: ActiveTrial, task: Task, widths: Sequence[int]) -> None:
        """If one part cannot see the folder, none uses it, so that their files stay in step."""
        trial.is_away = not all(part.supervisor.sight.sweep for part in trial.parts)
        task = replace(task, is_away=trial.is_away, mails_output=trial.is_away or len(widths) > 1)
        for index, (part, width) in enumerate(zip(trial.parts, widths, strict=True)):
            part.unsent = replace(task, width=width, rank=index * self._ranks_a_part)
        if task.mails_output:
            self.logs.begin(trial.key)
        if trial.is_away:
            supervisors = tuple(part.supervisor.id for part in trial.parts)
            self._pool.transfer(SendOut(trial.key, supervisors, trial.descent))
        else:
            self._send(trial.parts[:1])

    def meet(self, trial: ActiveTrial, meeting: Meeting | None) -> None:
        self._send(trial.parts, meeting)

    def _send(self, parts: Sequence[Part], meeting: Meeting | None = None) -> None:
        for part in parts:
            if (task := part.unsent) and not part.end:
                part.unsent = None
                self._pool.send(part.supervisor.id, replace(task, meeting=meeting))

    def stop(self, trial: ActiveTrial, result: Result) -> None:
        running = [part for part in trial.parts if not part.end]
        for part in running:
            if part.unsent:
                part.end = Ended(trial.key, result, follows=True)
            else:
                self._pool.send(part.supervisor.id, Stop(trial.key, result))
        if running:
            self._wind_up(trial)

    def ended(self, trial: ActiveTrial, part: Part, end: Ended | Down) -> None:
        """A part that fails stops the others."""
        before = (other.end.result for other in trial.parts if isinstance(other.end, Ended))
        if isinstance(end, Ended) and any(one.outcome != "complete" for one in before):
            end = replace(end, follows=True)
        part.end, trial.withheld = end, []
        result = end.result if isinstance(end, Ended) else lost(end.reason)
        if result.outcome != "complete" and not all(other.end for other in trial.parts):
            self.stop(trial, result)
        else:
            self._wind_up(trial)

    def transferred(self, trial: ActiveTrial, news: Transferred) -> None:
        first = trial.parts[0]
        if news.remark:
            self.logs.take(Output(trial.key, f"freshsweep: {news.remark}\n".encode()))
        if not first.is_sending:
            if news.failure:
                self.ended(trial, first, news.failure)
            else:
                self._send([first])
            return
        if (failure := news.failure) and isinstance(own := first.end, Ended):
            if isinstance(failure, Down):
                first.end = failure
            elif failure.is_blocked or own.result.failure is None:
                result = replace(failure.result, measured=own.result.measured)
                first.end = replace(failure, result=result)
        self._close(trial)

    def _wind_up(self, trial: ActiveTrial) -> None:
        if not all(part.end for part in trial.parts):
            return
        ends = [part.end for part in trial.parts if isinstance(part.end, Ended)]
        has_run = len(ends) == len(trial.parts) and not trial.parts[0].unsent
        if not (trial.is_away and has_run):
            self._close(trial)
            return
        for part in trial.parts:
            part.is_sending = True
        ended, cause = fold_parts(ends)
        self._pool.transfer(self._way_home(trial, ended, trial.parts[cause]))

    def _way_home(self, trial: ActiveTrial, ended: Ended, cause: Part) -> BringHome:
        outcome = ended.result.outcome
        was_killed = ended.void or outcome in ("crashed", "oom", "timeout", "stopped")
        was_cut_short = outcome == "error" or (outcome == "pruned" and self._is_command)
        has_reported = bool(trial.responder and trial.responder.has_reports)
        return BringHome(
            trial.key,
            has_failed=was_killed or was_cut_short,
            is_doubted=ended.is_blocked or (was_killed and has_reported),
            runs_again=ended.is_blocked or self._runs_again(trial, ended, cause),
        )

    def _close(self, trial: ActiveTrial) -> None:
        for part in trial.parts:
            part.is_sending = False
        if trial.is_away:
            self._pool.transfer(Abandon(trial.key))
        self.logs.end(trial.key)


def lost(reason: str) -> Result:
    return Result("crashed", failure=Failure("Lost", reason))
