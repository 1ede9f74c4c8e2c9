"""An admitted trial's attempts: how one starts, and what its end leads to."""

from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from freshsweep.errors import FreshsweepError, Halted, Refused
from freshsweep.orchestrator.decide import retry
from freshsweep.orchestrator.decide.bad_gpus import STRIKES, SecondOpinions, is_set_aside
from freshsweep.orchestrator.decide.hints import Usage
from freshsweep.orchestrator.decide.packing import Packer
from freshsweep.orchestrator.folder.rewrites import Rewrites
from freshsweep.orchestrator.foresight import Foresight, as_skipped
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.missing_files import MissingFiles
from freshsweep.orchestrator.parts import Parts, lost
from freshsweep.orchestrator.pool.interface import Pool
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.run_code import RunCode
from freshsweep.orchestrator.state import (
    ActiveTrial,
    Part,
    Phase,
    Skip,
    SupervisorState,
    TrialTable,
)
from freshsweep.orchestrator.study.ledger import Ledger
from freshsweep.storage.format import record_of
from freshsweep.storage.outside import OUTCOMES
from freshsweep.trials import wandb_runs
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.folding import fold_parts
from freshsweep.wire.messages import Assigned, Down, Ended, Task
from freshsweep.wire.plan import Plan
from freshsweep.wire.transfers import Transferred


class TrialLife:
    """It asks `decide`, and carries the answer out in the table, the study and the pool."""

    def __init__(
        self,
        run: Run,
        plan: Plan,
        goal: Goal,
        pool: Pool,
        table: TrialTable,
        supervisors: Collection[SupervisorState],
        code: RunCode,
        foresight: Foresight,
    ) -> None:
        self._foresight = foresight
        self.missing = MissingFiles(run, plan)
        self.packer = Packer() if plan.settings.per_gpu == "auto" else None
        self.usage = Usage()
        self.parts = Parts(plan, pool, self._runs_again)
        self._run, self._plan, self._goal, self._code = run, plan, goal, code
        self._table, self._supervisors = table, supervisors
        self._ledger = Ledger(run, plan)
        self._rewrites = Rewrites(plan)
        self._opinions = SecondOpinions()
        self._objective_has_started = False

    def retune(self, plan: Plan) -> None:
        self._plan = plan
        self._foresight.retune(plan.settings)
        self.packer = (self.packer or Packer()) if plan.settings.per_gpu == "auto" else None

    def stop(self, trial: ActiveTrial, stopped: Result) -> None:
        """For good. A result that it has of its own by now stands, but no other attempt follows."""
        if trial.stopped:
            return
        trial.stopped = stopped
        if trial.phase is Phase.QUEUED:
            self._finish(trial, stopped)
        else:
            self.parts.stop(trial, stopped)
            self._go_on_if_over(trial)

    def take_on(self, trial: ActiveTrial) -> None:
        """Queue a proposed trial, unless it is skipped, or seems to have killed earlier drivers."""
        deaths = trial.entry.driver_deaths
        died = f"The driver has died {deaths} times in a row while trial {trial.number} ran"
        if deaths >= retry.MOST_DRIVER_DEATHS:
            advice = "If the trial used up the container's memory, set host_memory below its limit."
            self._finish(trial, lost(f"{died}. {advice}"))
            return
        if self._review(trial) is not None:
            self._finish(trial, as_skipped(trial, Result("skipped")))
            return
        if deaths >= retry.ALONE_AFTER_DEATHS:
            trial.alone = "node"
            self._run.note(f"{died}, so that trial runs alone.")
        self._table.move(trial, Phase.QUEUED)

    def start(self, trial: ActiveTrial, parts: list[Part], widths: list[int]) -> None:
        pickled = self._ledger.attempt_started(trial)
        if self._ledger.is_finished(trial):
            self._yield_to_the_study(trial)
            return
        nodes = {part.supervisor.node for part in parts}
        neighbours = [part for part in self._table.open_parts() if part.supervisor.node in nodes]
        shared = {part.supervisor.node for part in neighbours}
        for part in (*neighbours, *parts):
            part.shared_node = part.supervisor.node in shared
        trial.parts, trial.withheld, trial.waited_s = parts, [], 0.0
        trial.screening.has_started = True
        trial.responder = self._ledger.responder_for(trial, partial(self._review, trial))
        places = ", ".join(f"supervisor {part.supervisor.id}" for part in parts)
        self._table.move(trial, Phase.RUNNING, f"attempt {trial.key[1]} on {places}")
        at_once = len(self._table.having(Phase.RUNNING))
        self.usage.most_at_once = max(self.usage.most_at_once, at_once)
        task = Task(trial.key, trial.entry.seed, pickled, bool(trial.alone), descent=trial.descent)
        most = self._plan.limit if self._goal.trials > 0 else 0
        self.parts.start(trial, task, [int(min(width, most)) for width in widths])

    def assigned(self, trial: ActiveTrial, part: Part, news: Assigned) -> None:
        worker = news.worker
        self.parts.meet(trial, news.meeting)
        self._run.log.write(f"Trial {trial.number} has worker {worker.id}, pid {worker.pid}")
        if part is trial.parts[0]:
            self._ledger.assigned(trial, worker)

    def _review(self, trial: ActiveTrial, own_reason: str | None = None) -> str | None:
        screening = trial.screening
        if own_reason is None:
            self._foresight.review(trial, self._table, self._supervisors)
        else:
            screening.skip = screening.skip or Skip("skip", own_reason)
        return screening.skip.reason if screening.skip else None

    def supervisor_lost(self, supervisor: SupervisorState, down: Down) -> None:
        hit = [(trial, part) for trial in self._table if (part := trial.open_part(supervisor))]
        again = f" Running again: trial {', '.join(str(trial.number) for trial, _ in hit)}."
        self._run.note(f"Lost the supervisor on {supervisor}. {down.reason}{again if hit else ''}")
        for trial, part in hit:
            self.part_ended(trial, part, down)

    def part_ended(self, trial: ActiveTrial, part: Part, end: Ended | Down) -> None:
        self.parts.ended(trial, part, end)
        self._go_on_if_over(trial)

    def transferred(self, trial: ActiveTrial, news: Transferred) -> None:
        self.parts.transferred(trial, news)
        self._go_on_if_over(trial)

    def _go_on_if_over(self, trial: ActiveTrial) -> None:
        if self._ledger.is_finished(trial):
            self._yield_to_the_study(trial)
        elif trial.has_open_parts:
            return
        elif down := next((p.end for p in trial.parts if isinstance(p.end, Down)), None):
            self._lose(trial, down)
        else:
            ends = [p.end for p in trial.parts if isinstance(p.end, Ended)]
            ended, cause = fold_parts(ends)
            self._conclude(trial, self._with_rewritten_files(trial, ended), trial.parts[cause])

    def _with_rewritten_files(self, trial: ActiveTrial, ended: Ended) -> Ended:
        is_last = len(self._table) == 1 and self._goal.trials <= 0
        others = self._running()
        found = self._rewrites.attempt_ended(trial.number, ended.writes, others, is_last=is_last)
        findings = [*ended.result.measured.findings, *found]
        return replace(ended, result=ended.result.measuring(findings=findings))

    def _running(self) -> set[int]:
        return {trial.number for trial in self._table if not all(p.end for p in trial.parts)}

    def look_at_files(self) -> None:
        self._rewrites.look_meanwhile(self._running())

    def save(self) -> None:
        self._ledger.save_progress(self._table.having(Phase.RUNNING))
        self._run.mirror.flush()
        self._run.mirror.look_outside()
        for trial in self._table:
            if self._ledger.is_finished(trial):
                self._yield_to_the_study(trial)

    def close(self) -> None:
        """Put the unfinished trials back in the study."""
        self.parts.logs.close()
        try:
            with suppress(FreshsweepError):  # If they stay RUNNING, the next run finds them too.
                for trial in self._table:
                    if not self._ledger.is_finished(trial):
                        self._ledger.put_back(trial)
                        self._table.move(trial, Phase.PUT_BACK)
                self._run.mirror.flush()
        except KeyboardInterrupt:
            self._run.mirror.forget_unsaved()
            raise
        self._ledger.conclude()

    def _yield_to_the_study(self, trial: ActiveTrial) -> None:
        """Somebody else has finished the trial. That stands, whatever its attempt comes to."""
        state = self._ledger.stored(trial).state.name
        result = Result(OUTCOMES[state])
        if not trial.is_yielding:
            trial.is_yielding = True
            stopped = ", so it is stopped" if trial.has_open_parts else ", and that stands"
            self._run.note(f"Trial {trial.number} was set to {state} from outside{stopped}.")
            self.parts.stop(trial, result)
        if not trial.has_open_parts:
            self._run.mirror.flush()
            self._table.drop(trial, f"set to {state} from outside")
            self._announce(trial, result)

    def _conclude(self, trial: ActiveTrial, ended: Ended, part: Part) -> None:
        """`part` is the one whose result stands."""
        result = self.missing.explained(as_skipped(trial, ended.result), part.supervisor)
        if trial.waited_s and (duration := result.measured.duration_s):
            result = result.measuring(duration_s=max(duration - trial.waited_s, 0.0))
        ended = replace(ended, result=result, void=ended.void and not trial.screening.skip)
        if obstacle := self._obstacle(ended):
            self._ledger.attempt_ended(trial, "interrupted")
            self._table.move(trial, Phase.QUEUED, "the objective cannot be started")
            self._goal.end_with(obstacle)
            return
        self._objective_has_started = True
        self._learn(trial, ended, part)
        step = self._next_step(trial, ended, part)
        may_be_doubted = step in ("finish", "retry") and not trial.stopped
        if may_be_doubted and self._doubts(trial, result, part.supervisor):
            step = "again"
        end = "interrupted" if ended.void else result.outcome
        self._ledger.attempt_ended(trial, end, spends_retry=step == "retry")
        if step == "finish":
            self._finish(trial, result)
            return
        if trial.stopped:
            self._finish(trial, replace(trial.stopped, measured=result.measured))
            return
        trial.alone = step if step in ("gpu", "node") else trial.alone
        ahead = "preloaded a library" if ended.clashed else "started CUDA, or the GPU to itself"
        why = f"it needs a worker that has not {ahead}" if ended.void else result.summary
        self._table.move(trial, Phase.QUEUED, why)
        if not ended.void:
            self._run.note(retry.explain(trial.number, result, step))

    def _next_step(self, trial: ActiveTrial, ended: Ended, part: Part) -> retry.Step:
        worker = trial.entry.history[-1].worker
        was = retry.Circumstances(
            retries_left=self._plan.settings.retries - trial.entry.crashes,
            alone=trial.alone,
            reused_worker=bool(worker and worker.trials_before),
            shared_node=part.shared_node,
        )
        return retry.next_step(ended, was)

    def _runs_again(self, trial: ActiveTrial, ended: Ended, part: Part) -> bool:
        return not trial.stopped and self._next_step(trial, ended, part) != "finish"

    def _obstacle(self, ended: Ended) -> FreshsweepError | None:
        """What would keep every trial from starting, and so must cost none."""
        failure = ended.result.failure
        if ended.is_blocked and failure:
            return Halted(failure.message)
        if ended.result.in_import and not self._objective_has_started:
            return Refused(self.missing.with_advice(f"The objective cannot be started. {failure}"))
        return None

    def _learn(self, trial: ActiveTrial, ended: Ended, part: Part) -> None:
        if ended.result.outcome != "skipped":
            self.usage.add_attempt(ended)
        for doubt in ended.result.doubts:
            self._run.warn_once(doubt)
        if self.packer:
            most = int(min(part.supervisor.slots, self._plan.limit))
            self.packer.learn(ended, 0 if trial.alone else part.width, most)

    def _doubts(self, trial: ActiveTrial, result: Result, here: SupervisorState) -> bool:
        suspect = trial.suspect if trial.suspect and not is_set_aside(trial.suspect) else None
        doubts = self._opinions.is_wanted(trial, result, here, self._supervisors)
        if suspect and is_set_aside(suspect):
            self._run.note(
                f"{suspect} is set aside: {STRIKES} trials failed there and ran elsewhere."
            )
        return doubts

    def _lose(self, trial: ActiveTrial, down: Down) -> None:
        trial.losses += 1
        self._ledger.attempt_ended(trial, "lost")
        if trial.screening.skip:
            self._finish(trial, as_skipped(trial, Result("skipped")))
        elif trial.stopped:
            self._finish(trial, trial.stopped)
        elif trial.losses < retry.MOST_LOSSES:
            self._table.move(trial, Phase.QUEUED, "its supervisor was lost")
        else:
            died = f"{trial.losses} supervisors died while they ran this trial."
            self._finish(trial, lost(f"{died} {down.reason}"))

    def _finish(self, trial: ActiveTrial, result: Result) -> None:
        self._code.check_copy()
        if suspect := trial.suspect:  # It was stopped before it could give its second opinion.
            suspect.doubts, trial.suspect = suspect.doubts - 1, None
        result = result.measuring(code=self._code.hash_for(result.files))
        if self._ledger.finish(trial, result, self._foresight.foreseen(trial, result)):
            self._table.move(trial, Phase.FINISHED, result.summary)
            self._announce(trial, result)
        else:
            self._yield_to_the_study(trial)

    def _announce(self, trial: ActiveTrial, result: Result) -> None:
        stored = self._ledger.stored(trial)
        self._run.observer.finished(record := record_of(stored))
        self._foresight.finished(trial, stored, record)
        if result.outcome != "skipped":
            self._goal.pace.finished()
        self.missing.finished(result)
        is_wanted, warn = self._goal.callbacks_log_to_wandb, self._run.warn_once
        with (
            self._rewrites.callbacks() if self._goal.callbacks else nullcontext(),
            wandb_runs.taken_over(result.wandb_run, is_wanted=is_wanted, warn=warn),
        ):
            self._goal.finished(self._run.study, stored, result)
        self._run.mirror.flush()  # What the callbacks wrote.
        for follow in self._goal.followers:
            follow(record)
