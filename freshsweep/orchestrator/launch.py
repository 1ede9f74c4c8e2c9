"""Launching a run: from a config, or from a study and a function."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from freshsweep.config import Config, Settings, grid_points
from freshsweep.config.keys import DEFAULT_TRIALS
from freshsweep.errors import Refused
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator.caller import offered
from freshsweep.orchestrator.control.quota import finished_in, retries_in
from freshsweep.orchestrator.folder.blank_folder import removed_if_blank
from freshsweep.orchestrator.folder.naming import folder_for
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.opening import open_study
from freshsweep.orchestrator.pool.environment import cluster_of
from freshsweep.orchestrator.pool.interface import Pool
from freshsweep.orchestrator.pool.ray.client import RayPool
from freshsweep.orchestrator.population.breeding import check_population
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.skipping import forbidden
from freshsweep.orchestrator.study import resume
from freshsweep.orchestrator.study.extending import extend
from freshsweep.orchestrator.study.extension_advice import how_to_extend
from freshsweep.orchestrator.study.grid_points import Grid
from freshsweep.orchestrator.work import Work, carry_out
from freshsweep.storage import lookup
from freshsweep.storage.format import skipper_of, study_header
from freshsweep.storage.notices.requests import SweepRequest, post
from freshsweep.storage.optuna_compat.containers import teach_samplers
from freshsweep.system import user_code
from freshsweep.trials import wandb_runs
from freshsweep.trials.function.importing import Objective
from freshsweep.wire.plan import Command


def objective_of(config: Config) -> str | Command:
    if config.command is not None:
        return Command(tuple(config.command), tuple(config.metric), config.result, (*config.space,))
    assert config.objective is not None
    return config.objective


def run_config(run: Run, config: Config, pool: Pool, resume_command: str | None = None) -> None:
    """Start, resume or extend the sweep, up to `trials` in all."""
    _check(run, config, lambda: how_to_extend(config, resume_command, run.finished))
    if config.extends:
        extend(run, config.extends, config.space, config.population)
    resume.enqueue_once(run.study, run.mirror, config.enqueue)
    total: float = config.trials or DEFAULT_TRIALS
    grid = None
    if (points := grid_points(config)) is not None:
        grid = Grid(points, (one for one in run.mirror.trials if _still_stands(one, config)))
        total = config.population.size if config.population else config.trials or math.inf
        if total - finished_in(run.mirror.trials) < len(grid) + resume.unfinished(run.mirror):
            grid.shuffle(run.seed)
    goal = Goal(math.inf if config.population else total, config.timeout, config.halt_after)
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
    check_population(run, config.population)
    if config.population and config.pruner.name not in ("median", "none"):
        run.note("A population replaces its worst members and prunes none, so pruner is not used.")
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
        check_population(run, keys := settings.population)
        if keys and keys.trials < goal.trials < math.inf:
            run.note(f"A population ends after size times generations trials, here {keys.trials}.")
        carry_out(Work(offer, settings, Path.cwd(), goal, config=config), run, pool)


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
