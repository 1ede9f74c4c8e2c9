"""What a run is to do, and carrying it out."""

import math
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from optuna.trial import FrozenTrial

from freshsweep.config import Config, Parameter, Settings
from freshsweep.config.launchers import torchrun_options
from freshsweep.errors import FreshsweepError, Halted, Interrupted
from freshsweep.model.paths import SweepPaths
from freshsweep.model.record import TrialRecord
from freshsweep.orchestrator.control.changes import Changes, with_settings
from freshsweep.orchestrator.control.desk import Desk
from freshsweep.orchestrator.control.early_end import EarlyEnd
from freshsweep.orchestrator.control.quota import Quota
from freshsweep.orchestrator.driver import Driver, proposable
from freshsweep.orchestrator.folder.cleanup import cleaning
from freshsweep.orchestrator.folder.full_disk import advising_keep, say_if_full
from freshsweep.orchestrator.foresight import Foresight
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.lost_values import warnings_for
from freshsweep.orchestrator.pool.concurrency import at_once
from freshsweep.orchestrator.pool.interface import Pool
from freshsweep.orchestrator.population.breeding import Breeding
from freshsweep.orchestrator.population.symptoms import Symptoms
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.run_code import RunCode
from freshsweep.orchestrator.skipping.gate import Gate
from freshsweep.orchestrator.study import other_sweeps
from freshsweep.orchestrator.study.grid_points import Grid
from freshsweep.orchestrator.study.proposals import Proposals
from freshsweep.orchestrator.tracking.session import tracking
from freshsweep.storage import lookup, pointer
from freshsweep.storage.format import COPY_OF
from freshsweep.wire.plan import Command, FromCaller, Plan

_BRUTE_FORCE = "BruteForceSampler learns the space as trials run, so they run one at a time."


@dataclass(frozen=True)
class Work:
    objective: str | FromCaller | Command
    settings: Settings
    root: Path
    goal: Goal
    space: dict[str, Parameter] = field(default_factory=dict)
    grid: Grid | None = None
    config: Config | None = None
    resume_command: str | None = None
    checking: bool = False
    is_in_all: bool = False
    """Whether the goal's `trials` count those of earlier runs too."""

    @property
    def source(self) -> Path | None:
        return self.settings.source if isinstance(self.settings, Config) else None


def carry_out(work: Work, run: Run, pool: Pool) -> None:
    """The pool starts only if there is a trial to run, and is closed either way."""
    try:
        with (
            advising_keep(),
            tracking(run, work.settings),
            _minding_files(work, run) as breeding,
            closing(pool),
        ):
            _run(work, run, pool, breeding)
        run.inbox.raise_if_signalled()
    except BaseException as error:
        is_explained = isinstance(error, FreshsweepError | Interrupted)
        run.log.write(f"Run stopped: {error if is_explained else traceback.format_exc()}")
        raise
    run.log.write("Run done")


@contextmanager
def _minding_files(work: Work, run: Run) -> Iterator[Breeding | None]:
    """The two keys that say whose a trial's folder is."""
    settings, followers = work.settings, work.goal.followers
    followers.append(partial(say_if_full, run))
    breeding = None
    if settings.population:
        breeding = Breeding(run, settings.population)
        followers.append(Symptoms(run, settings.population).finished)
    with ExitStack() as stack:
        if settings.keep:
            needed = set if breeding is None else breeding.needed
            followers.append(stack.enter_context(cleaning(run, settings.keep, needed)).review)
        yield breeding


def _run(work: Work, run: Run, pool: Pool, breeding: Breeding | None) -> None:
    run.source, goal = work.source, work.goal
    asked = {"trials": goal.trials if goal.trials < math.inf else None}
    changes = Changes(run, work.settings, **({} if goal.is_for_retries else asked))
    supply = work.grid if breeding is None else breeding
    quota = Quota(run.mirror.trials, goal, supply, is_in_all=work.is_in_all)
    desk = Desk(run, quota, changes)
    desk.open()
    if work.settings.warm_start:
        room = goal.trials if breeding is None else breeding.vacancies()
        other_sweeps.warm_start(run, work.settings.warm_start, work.space, room)
    if breeding is not None:
        breeding.begin()
        desk.recount()
    plan = with_settings(_plan(work, run), changes.settings, run.study)
    foresight = _begin(work, run, plan, quota, is_cluster=pool.is_cluster)
    if plan.settings.parallel != changes.settings.parallel:
        run.note(_BRUTE_FORCE)
    proposals = Proposals(run.study, run.mirror, plan, work.space, work.grid, foresight, breeding)
    if proposable(goal, proposals, run):
        if isinstance(work.objective, Command):
            for warning in warnings_for(work.objective.argv, work.space, work.root):
                run.warn_once(warning)
            _warn_of_idle_gpus(run, work.objective, work.settings)
        with closing(RunCode(plan, run.note)) as code, closing(pool):
            code.make_copy()
            run.compare_code()
            pool.start(plan)
            try:
                Driver(run, plan, goal, proposals, pool, code, foresight, desk).loop()
            except Halted as halt:
                if breeding is not None and halt is goal.ending:
                    breeding.retry_failures()
                raise
            finally:
                foresight.conclude()
    if goal.is_for_retries:
        return
    if goal.early_end and (reason := goal.early_end.reason):
        run.observer.remark(reason)
        run.lower_target()
    elif goal.trials_to_start(run.study) > 0:
        _explain_early_end(run, proposals, foresight.gate)
    if run.finished >= (run.target or 0):
        changes.clear()


def _warn_of_idle_gpus(run: Run, command: Command, settings: Settings) -> None:
    """A script that is written for torchrun would use one GPU of each node, and say nothing."""
    gpus = 1 if settings.gpus == "auto" else settings.gpus
    is_one_copy = settings.nodes > 1 and gpus > 1 and settings.ranks is None
    if is_one_copy and torchrun_options(command.argv) is None:
        run.warn_once(
            f"The command runs once on each node, with {gpus} GPUs. For a process on each GPU, as"
            f" Lightning and DDP scripts expect, set ranks: {gpus}. Otherwise set ranks: 1."
        )


def _begin(work: Work, run: Run, plan: Plan, quota: Quota, *, is_cluster: bool) -> Foresight:
    """The earlier trials' records are large, and are let go after this."""
    goal = work.goal
    to_run = len(goal.requested) + (0 if goal.is_for_retries else max(goal.trials, 0))
    if plan.settings.population:
        to_run = min(to_run, plan.settings.population.size)
    width = at_once(plan.settings, plan.ranks, to_run, is_cluster=is_cluster)
    left = quota.target - run.finished
    found = goal.is_for_retries and pointer.name_in(SweepPaths(run.folder)) is not None
    sweep = run.begin(left, work.config, work.resume_command, width, was_found_by_pointer=found)
    if plan.settings.target is not None or plan.settings.patience:
        goal.early_end = _early_end_after(run.mirror.trials, sweep.records, plan)
        goal.followers.append(goal.early_end.add)
    return Foresight(run, plan, sweep.records)


def _early_end_after(
    trials: Sequence[FrozenTrial], records: Sequence[TrialRecord], plan: Plan
) -> EarlyEnd:
    early_end = EarlyEnd(plan.settings, plan.directions)
    ends = {trial.number: trial.datetime_complete for trial in trials if trial.datetime_complete}
    for number in sorted(ends, key=ends.__getitem__):
        early_end.add(records[number], tries_patience=COPY_OF not in trials[number].system_attrs)
    return early_end


def _explain_early_end(run: Run, proposals: Proposals, gate: Gate) -> None:
    """More trials were asked for, and there is none to propose."""
    if gate.has_run_all:
        run.observer.remark("Every parameter set has run or is skipped, so the sweep ends here.")
    elif reason := proposals.dead_end():
        raise Halted(f"Nothing more can run: {reason}. Change the space, or what rules trials out.")
    elif gate.in_a_row and not gate.ran:
        raise Halted("Nothing can run: every point of the grid is skipped.")
    run.lower_target()


def _plan(work: Work, run: Run) -> Plan:
    settings = work.settings
    run_keys = {name: getattr(settings, name) for name in Settings.model_fields}
    run_keys["env"] = {}  # Its values travel in the pool's environment alone.
    python_path = settings.trial_variables().get("PYTHONPATH") or ""
    return Plan(
        objective=work.objective,
        settings=Settings.model_construct(**run_keys),  # Workers never see the storage's URL.
        root=settings.cwd or work.root,
        home=work.root if settings.cwd else None,
        python_path=tuple(Path(entry) for entry in python_path.split(os.pathsep) if entry),
        dir=run.folder,
        seed=run.seed,
        study_name=run.study.study_name,
        study_id=run.mirror.held.study_id,
        directions=tuple(lookup.directions_of(run.study)),
        ranks=settings.rank_count,
        checking=work.checking,
        parts=settings.nodes,
        has_space=bool(work.space),
    )
