"""What a run is to do, from a config or from a study and a function; and carrying it out."""

import math
import os
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from freshsweep.config import Config, Parameter, Settings, grid_points
from freshsweep.config.keys import DEFAULT_TRIALS
from freshsweep.errors import FreshsweepError, Halted, Interrupted, Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.blank_folder import removed_if_blank
from freshsweep.orchestrator.caller import offered
from freshsweep.orchestrator.control.changes import Changes, with_settings
from freshsweep.orchestrator.control.desk import Desk
from freshsweep.orchestrator.control.early_end import EarlyEnd
from freshsweep.orchestrator.control.quota import Quota, finished_in, retries_in
from freshsweep.orchestrator.driver import Driver, proposable
from freshsweep.orchestrator.foresight import Foresight
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.lost_values import warnings_for
from freshsweep.orchestrator.opening import open_study
from freshsweep.orchestrator.pool.concurrency import at_once
from freshsweep.orchestrator.pool.environment import cluster_of
from freshsweep.orchestrator.pool.interface import Pool
from freshsweep.orchestrator.pool.ray.client import RayPool
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.run_code import RunCode
from freshsweep.orchestrator.skipping import forbidden
from freshsweep.orchestrator.skipping.gate import Gate
from freshsweep.orchestrator.study import other_sweeps, resume
from freshsweep.orchestrator.study.extending import extend, how_to_extend
from freshsweep.orchestrator.study.grid_points import Grid
from freshsweep.orchestrator.study.proposals import Proposals
from freshsweep.orchestrator.tracking.session import tracking
from freshsweep.storage import backends, lookup, pointer
from freshsweep.storage.format import COPY_OF, skipper_of, study_header
from freshsweep.storage.optuna_compat import storage_of
from freshsweep.storage.optuna_compat.containers import teach_samplers
from freshsweep.storage.requests import SweepRequest, post
from freshsweep.system import user_code
from freshsweep.trials import wandb_runs
from freshsweep.trials.function.importing import Objective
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
    parts: int = 1
    is_in_all: bool = False
    """Whether the goal's `trials` count those of earlier runs too."""

    @property
    def source(self) -> Path | None:
        return self.settings.source if isinstance(self.settings, Config) else None


def carry_out(work: Work, run: Run, pool: Pool) -> None:
    """The pool starts only if there is a trial to run, and is closed either way."""
    try:
        with tracking(run, work.settings), closing(pool):
            _run(work, run, pool)
        run.inbox.raise_if_signalled()
    except BaseException as error:
        is_explained = isinstance(error, FreshsweepError | Interrupted)
        run.log.write(f"Run stopped: {error if is_explained else traceback.format_exc()}")
        raise
    run.log.write("Run done")


def _run(work: Work, run: Run, pool: Pool) -> None:
    run.source, goal = work.source, work.goal
    asked = {"trials": goal.trials if goal.trials < math.inf else None}
    changes = Changes(run, work.settings, **({} if goal.is_for_retries else asked))
    quota = Quota(run.mirror.trials, goal, work.grid, is_in_all=work.is_in_all)
    desk = Desk(run, quota, changes)
    desk.open()
    if work.settings.warm_start:
        other_sweeps.warm_start(run, work.settings.warm_start, work.space, goal.trials)
    plan = with_settings(_plan(work, run), changes.settings, run.study)
    foresight = _begin(work, run, plan, quota, is_cluster=pool.is_cluster)
    if plan.settings.parallel != changes.settings.parallel:
        run.note(_BRUTE_FORCE)
    proposals = Proposals(run.study, run.mirror, plan, work.space, work.grid, foresight)
    if proposable(goal, proposals, run):
        if isinstance(work.objective, Command):
            for warning in warnings_for(work.objective.argv, work.space, work.root):
                run.warn_once(warning)
        with closing(RunCode(plan, run.note)) as code, closing(pool):
            code.make_copy()
            run.compare_code()
            pool.start(plan)
            try:
                Driver(run, plan, goal, proposals, pool, code, foresight, desk).loop()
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


def _begin(work: Work, run: Run, plan: Plan, quota: Quota, *, is_cluster: bool) -> Foresight:
    """The earlier trials' records are large, and are let go after this."""
    goal, trials = work.goal, run.mirror.trials
    to_run = len(goal.requested) + (0 if goal.is_for_retries else max(goal.trials, 0))
    width = at_once(plan.settings, plan.ranks, to_run, is_cluster=is_cluster)
    left = quota.target - run.finished
    found = goal.is_for_retries and pointer.name_in(SweepPaths(run.folder)) is not None
    sweep = run.begin(left, work.config, work.resume_command, width, was_found_by_pointer=found)
    goal.early_end = EarlyEnd(plan.settings, plan.directions)
    ends = {trial.number: trial.datetime_complete for trial in trials if trial.datetime_complete}
    for number in sorted(ends, key=ends.__getitem__):
        is_own = COPY_OF not in trials[number].system_attrs
        goal.early_end.add(sweep.records[number], tries_patience=is_own)
    return Foresight(run, plan, sweep.records)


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
        parts=work.parts,
        has_space=bool(work.space),
    )


def objective_of(config: Config) -> str | Command:
    if config.command is not None:
        return Command(tuple(config.command), tuple(config.metric), config.result, (*config.space,))
    assert config.objective is not None
    return config.objective


def run_config(run: Run, config: Config, pool: Pool, resume_command: str | None = None) -> None:
    """Start, resume or extend the sweep, up to `trials` in all."""
    _check(run, config, lambda: how_to_extend(config, resume_command, run.finished))
    if config.extends:
        extend(run, config.extends, config.space)
    resume.enqueue_once(run.study, run.mirror, config.enqueue)
    total: float = config.trials or DEFAULT_TRIALS
    grid = None
    if (points := grid_points(config)) is not None:
        grid = Grid(points, (one for one in run.mirror.trials if _still_stands(one, config)))
        total = config.trials or math.inf
        if total - finished_in(run.mirror.trials) < len(grid) + resume.unfinished(run.mirror):
            grid.shuffle(run.seed)
    goal = Goal(total, config.timeout, config.halt_after)
    carry_out(_work_of(config, goal, grid, resume_command), run, pool)


def run_retries(run: Run, config: Config, pool: Pool, numbers: list[int]) -> None:
    """Those, and what else has been requested. The rest of the sweep stays for `run`."""
    _check(run, config, lambda: resume.NEW_STUDY)
    if numbers:
        post(run.study, SweepRequest(action="retry", numbers=numbers))
    total = (run.target or run.finished) - retries_in(run.mirror.trials)
    goal = Goal(total, config.timeout, config.halt_after, is_for_retries=True)
    header = study_header(run.study)
    carry_out(_work_of(config, goal, None, header.resume_command if header else None), run, pool)


def _check(run: Run, config: Config, remedy: Callable[[], str]) -> None:
    run.check_whose(config, name_is_chosen="name" in config.model_fields_set)
    if any(parameter.has_containers for parameter in config.space.values()):
        teach_samplers()
    for name, parameter in config.space.items():
        run.space_check(name, parameter.distribution(), fixed=True, remedy=remedy)


def _work_of(config: Config, goal: Goal, grid: Grid | None, command: str | None) -> Work:
    objective, space = objective_of(config), config.space
    return Work(objective, config, config.root, goal, space, grid, config, command, is_in_all=True)


def _still_stands(trial: FrozenTrial, config: Config) -> bool:
    """A grid's point gets its turn after all, once the key that skipped it is gone."""
    match skipper_of(trial):
        case "skip_oom":
            return config.skip_oom
        case "forbid":
            return forbidden.first_met(config.forbid, trial.params) is not None
    return True


def run_function(
    study: optuna.Study,
    objective: Objective,
    settings: Settings,
    goal: Goal,
    observer: Observer,
    *,
    inherit: bool,
) -> None:
    folder = folder_for(study, settings, observer)
    goal.callbacks_log_to_wandb = wandb_runs.log_to_wandb(goal.callbacks)
    if goal.callbacks_log_to_wandb:  # Then a run that a trial leaves open is no mistake.
        settings = settings.model_copy(update={"ignore": [*settings.ignore, "wandb.run"]})
        if cluster_of(settings)[0] is None:
            wandb_runs.share_service()
    pool = RayPool(settings, folder)
    config = _replayable(objective, settings, study, folder)
    with (
        removed_if_blank(study, folder, settings),
        offered(objective, study, settings, folder, observer.note, inherit=inherit) as offer,
        open_study(study, folder, observer, settings.seed) as run,
    ):
        run.check_whose(config, name_is_chosen=True)
        carry_out(Work(offer, settings, Path.cwd(), goal, config=config), run, pool)


def folder_for(study: optuna.Study, settings: Settings, observer: Observer) -> Path:
    """A program may well give several studies one name, or one `dir`."""
    name, url = study.study_name, backends.url_of(storage_of(study))
    usual = settings.dir or Path.cwd() / "sweeps" / _folder_name(name)
    mark = user_code.digest(repr((name, url and backends.shown(url))).encode())[:6]
    own = (settings.dir or usual.parent) / f"{_folder_name(name)}-{mark}"
    if SweepPaths(own).pointer.exists():
        return own
    with backends.refusing(url or "of the study"):
        owner = pointer.other_owner(SweepPaths(usual), name, url, study_header(study), None)
    if owner:
        observer.note(f"The folder {usual} belongs to {owner}, so this study's files go to {own}.")
    return own if owner else usual


def _folder_name(name: str) -> str:
    plain = "".join(c if c.isprintable() and c != "/" else "_" for c in name)[:60]
    return plain if plain.strip(". ") else "sweep"


def _replayable(
    objective: Callable[..., Any], settings: Settings, study: optuna.Study, folder: Path
) -> Config | None:
    """The same sweep as a config, if the objective is a top-level function of the user's."""
    name, namespace = getattr(objective, "__name__", ""), getattr(objective, "__globals__", {})
    file = namespace.get("__file__")
    if namespace.get(name) is not objective or not (file and user_code.is_user_file(file)):
        return None
    keys = settings.model_dump(exclude_unset=True) | {"dir": folder, "objective": f"{file}:{name}"}
    with suppress(Refused):
        return Config.restore(keys | {"direction": lookup.directions_of(study)})
    return None
